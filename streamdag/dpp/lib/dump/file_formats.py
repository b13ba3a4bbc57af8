"""`datapackage_pipelines.lib.dump.file_formats`: the row-wise base classes of `file-formatters`."""

import csv
import json
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

from streamdag.columnar.field import Field
from streamdag.columnar.types import FIELD_TYPES
from streamdag.dpp.utilities.resources import get_path
from streamdag.formats.writers.csv import DIALECT
from streamdag.model.descriptor import Descriptor, to_json


def identity(value: Any) -> Any:
    return value


def json_dumps(value: Any) -> str:
    return to_json(value)


def _build_serializers(*field_types: str) -> dict[str, Callable[[Any], Any]]:
    def build_serializer(field_type: str) -> Callable[[Any], Any]:
        field = Field({"name": "value", "type": field_type})
        # Uncast text is written unchanged.
        return lambda value: value if isinstance(value, str) else FIELD_TYPES[field_type].serialize(value, field)

    return {field_type: build_serializer(field_type) for field_type in field_types} | {"datetime": str}


class FileFormat:
    SERIALIZERS: Mapping[str, Callable[[Any], Any]] = {}
    DEFAULT_SERIALIZER: Any = str
    NULL_VALUE: Any = None
    PYTHON_DIALECT: Mapping[str, Descriptor] = {}

    def prepare_resource(self, resource: Descriptor) -> None:
        for field in resource.get("schema", {}).get("fields", []):
            field.update(self.PYTHON_DIALECT.get(field["type"], {}))

    def initialize_file(self, file: IO[str], headers: list[str]) -> Any:
        raise NotImplementedError

    def write_row(self, writer: Any, row: Mapping[str, Any], fields: Mapping[str, Descriptor]) -> None:
        def serialize_cell(name: str, value: Any) -> Any:
            serialize = self.SERIALIZERS.get(fields[name]["type"], type(self).DEFAULT_SERIALIZER)
            return self.NULL_VALUE if value is None else serialize(value)

        self.write_transformed_row(writer, {name: serialize_cell(name, value) for name, value in row.items()}, fields)

    def write_transformed_row(self, writer: Any, row: dict[str, Any], fields: Mapping[str, Descriptor]) -> None:
        raise NotImplementedError

    def finalize_file(self, writer: Any) -> None:
        """Finish the file of `writer`. This hook runs after the last row is written."""

    @staticmethod
    def _set_format(resource: Descriptor, file_format: str) -> None:
        stem, _ = os.path.splitext(str(get_path(resource)))
        resource.update(encoding="utf-8", format=file_format, path=f"{stem}.{file_format}")


class CSVFormat(FileFormat):
    SERIALIZERS = _build_serializers(
        "array", "object", "date", "time", "duration", "geopoint", "geojson", "year", "yearmonth"
    )
    NULL_VALUE = ""

    def prepare_resource(self, resource: Descriptor) -> None:
        self._set_format(resource, "csv")
        resource["dialect"] = dict(DIALECT)
        super().prepare_resource(resource)

    def initialize_file(self, file: IO[str], headers: list[str]) -> Any:
        writer = csv.DictWriter(file, headers)
        writer.writeheader()
        return writer

    def write_transformed_row(self, writer: Any, row: dict[str, Any], fields: Mapping[str, Descriptor]) -> None:
        writer.writerow(row)


class JSONFormat(FileFormat):
    SERIALIZERS = _build_serializers("date", "time", "duration", "yearmonth") | {
        "number": float,
        "geopoint": lambda point: list(map(float, point)),
    }
    DEFAULT_SERIALIZER = identity

    def prepare_resource(self, resource: Descriptor) -> None:
        self._set_format(resource, "json")
        super().prepare_resource(resource)

    def initialize_file(self, file: IO[str], headers: list[str]) -> Any:
        self._separator = ""
        file.write("[")
        return file

    def write_transformed_row(self, writer: Any, row: dict[str, Any], fields: Mapping[str, Descriptor]) -> None:
        writer.write(self._separator + json.dumps(row, sort_keys=True))
        self._separator = ","

    def finalize_file(self, writer: Any) -> None:
        writer.write("]")
