"""The base class of writers, and their lookup by format name."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.columnar.inference.from_text import SPACE_SEPARATED_DATETIME_FORMAT
from streamdag.errors import DataError
from streamdag.model.descriptor import FORMAT_PROPERTIES, INFERRED, PRESERVES_EMPTY_STRINGS, SPACE_SEPARATED, Descriptor
from streamdag.registry import ExtensionType, find_extension, list_extension_names
from streamdag.storage.staging import StagedFile

# The pattern and the text length of a value that has neither a fraction of a second nor an offset.
_WHOLE_SECOND_FORMATS = {"datetime": ("%Y-%m-%dT%H:%M:%S", 19), "time": ("%H:%M:%S", 8)}
_VALUE_CONSTRAINTS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "enum")


class WriterSettings(NamedTuple):
    options: Mapping[str, Any]  # the step's parameters
    temporary_directory: Path
    has_spaced_datetimes: bool = False  # whether a space, rather than T, separates a datetime's date and time


class Writer:
    """Writes one resource to a file, and updates the resource's descriptor in place to describe that file.

    The caller invokes `start` once, `write` for each batch, and `finish` once.
    """

    format: str  # the resource's `format`, and the file's suffix
    mediatype: str
    type_properties: Mapping[str, Descriptor] = {}  # by field type, the properties that describe its encoding
    distinguishes_null = False  # whether the format stores null and '' differently
    stores_json_values = False  # whether the format keeps the JSON type of a value in a field of type `any`
    supports_compression = False  # whether the step's `compression` parameter applies

    def __init__(self, resource: Descriptor, settings: WriterSettings) -> None:
        self.resource = resource
        self.settings = settings
        self._schema = resource["schema"]
        self.field_names_by_title: dict[str, str] = {}  # for lineage; empty unless the headers are titles
        if not self._schema["fields"]:
            message = f"Resource {resource['name']!r} has no fields, so there is nothing to write."
            raise DataError(message, code="no-fields")
        self.fields = list(map(self._get_output_field, parse_schema_fields(self._schema).values()))
        # A field is removed from this set at its first value that has a fraction of a second or an offset.
        self._whole_second_names = {
            field.name
            for field in self.fields
            if field.type in _WHOLE_SECOND_FORMATS and not _has_value_constraints(field)
        }
        self._spaced_names = {
            field.name
            for field in self.fields
            if field.type == "datetime" and (settings.has_spaced_datetimes or _is_inferred_as_spaced(field))
        }
        format_property = settings.options.get("temporal_format_property")
        self._custom_patterns = {
            field.name: field.descriptor[format_property]
            for field in self.fields
            if format_property in field.descriptor and field.type in ("date", "datetime", "time")
        }
        self._update_descriptor()

    def _update_descriptor(self) -> None:
        """Replace the properties that described the resource's source file."""
        if self.resource.get("mediatype") != self.mediatype:
            self.resource.pop("mediatype", None)
        for key in ("compression", "data", "dialect", "sheet"):
            self.resource.pop(key, None)
        self.resource.update(format=self.format, encoding="utf-8")
        self._schema["missingValues"] = [""]
        for descriptor, field in zip(self._schema["fields"], self.fields, strict=True):
            canonicalize_field_descriptor(descriptor, field, self.type_properties)

    def _get_output_field(self, field: Field) -> Field:
        """Return `field` with the missing values that apply in the output format.

        If the format stores '' as null, '' is a missing value, and must satisfy the constraints as a null.
        """
        preserves_empty_strings = field.preserves_empty_strings and self.distinguishes_null
        missing_values = field.missing_values if preserves_empty_strings else [*field.missing_values, ""]
        return Field({**field.descriptor, "missingValues": missing_values})

    @property
    def headers(self) -> list[str]:
        """The column headers: the fields' titles under `use_titles`, and otherwise their names."""
        names = [field.name for field in self.fields]
        if not self.settings.options.get("use_titles"):
            return names
        titles = [str(field.descriptor.get("title", field.name)) for field in self.fields]
        self.field_names_by_title = dict(zip(titles, names, strict=True))
        return titles

    def start(self, file: StagedFile) -> None:
        self.file = file

    def write(self, batch: Batch) -> None:
        """Write `batch`, which has been cast to `fields`."""
        raise NotImplementedError

    def finish(self) -> None:
        """Set the `format` of temporal fields. Older readers need dpp's pattern, so it is used if all values match."""
        for descriptor in self._schema["fields"]:
            name = descriptor["name"]
            if name in self._custom_patterns:
                descriptor["format"] = descriptor.pop(self.settings.options["temporal_format_property"])
            elif name in self._whole_second_names:
                pattern, _ = _WHOLE_SECOND_FORMATS[descriptor["type"]]
                descriptor["format"] = SPACE_SEPARATED_DATETIME_FORMAT if name in self._spaced_names else pattern

    def describe_native_nulls(self) -> None:
        """Finalize the schema of a format that has its own null, so that every reader preserves an empty string."""
        for descriptor in self._schema["fields"]:
            if descriptor.pop(PRESERVES_EMPTY_STRINGS, False):
                self._schema["missingValues"] = []

    def text(self, batch: Batch, field: Field) -> pl.Series:
        """Return the cells of `field` as strings for a text format. A null stays null."""
        column = batch.columns[field.name]
        if pattern := self._custom_patterns.get(field.name):
            return pl.Series(
                values=[value and value.strftime(pattern) for value in column.to_python()], dtype=pl.String
            )
        text = to_canonical_text(column, field)
        if field.type == "number" and text.str.ends_with("y").any():
            return text.str.replace("Infinity", "INF", literal=True)
        if field.name in self._whole_second_names:
            _, length = _WHOLE_SECOND_FORMATS[field.type]
            if (text.str.len_bytes() != length).any():
                self._whole_second_names.remove(field.name)
        return text.str.replace("T", " ", literal=True) if field.name in self._spaced_names else text

    def create_temporary_path(self) -> Path:
        """Return a path for a library that must create the file itself. Copy that file to `file` in `finish`."""
        return Path(tempfile.mkdtemp(dir=self.settings.temporary_directory)) / "file"


def find_writer(format_name: str) -> type[Writer] | None:
    module = find_extension(ExtensionType.WRITER, format_name)
    return module.Writer if module else None


def list_compressed_formats() -> list[str]:
    """Return the names of the formats whose writers accept `compression`."""
    names = list_extension_names(ExtensionType.WRITER)
    return [name for name in names if (writer := find_writer(name)) and writer.supports_compression]


def _is_inferred_as_spaced(field: Field) -> bool:
    return field.is_inferred and (
        field.format == SPACE_SEPARATED_DATETIME_FORMAT or SPACE_SEPARATED in field.descriptor[INFERRED]
    )


def _has_value_constraints(field: Field) -> bool:
    return any(name in field.constraints for name in _VALUE_CONSTRAINTS)


def canonicalize_field_descriptor(
    descriptor: Descriptor, field: Field, type_properties: Mapping[str, Descriptor]
) -> None:
    """Update `descriptor` in place to describe the canonical text of the values of `field`."""
    for key in (INFERRED, PRESERVES_EMPTY_STRINGS, "missingValues", *FORMAT_PROPERTIES):
        # The format of a string or a GeoJSON object is its subtype, and not its encoding.
        if key != "format" or (field.type not in ("string", "geojson") and field.format != "default"):
            descriptor.pop(key, None)
    descriptor.update({"type": field.type, **type_properties.get(field.type, {})})
    descriptor.setdefault("format", "default")
    if field.preserves_empty_strings:
        descriptor[PRESERVES_EMPTY_STRINGS] = True
    if _has_value_constraints(field):
        descriptor["constraints"] = constraints = dict(field.constraints)
        for name, value in field.constraints.items():
            if name == "enum":
                constraints[name] = [_canonicalize_literal(item, field) for item in value]
            elif name in _VALUE_CONSTRAINTS:
                constraints[name] = _canonicalize_literal(value, field)


def _canonicalize_literal(literal: Any, field: Field) -> Any:
    if field.type in ("integer", "number", "boolean", "year", "any") and not isinstance(literal, str):
        return literal
    value = field.parse_literal(literal)
    if value is None or field.type in ("array", "object", "geojson"):
        return value
    return field.field_type.serialize(value, field)
