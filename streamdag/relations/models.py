"""The descriptors of resources and dialects as pydantic models, which preserve every property and its order."""

import copy
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, model_validator
from pydantic.alias_generators import to_camel

from streamdag.columnar.batch import Batch
from streamdag.errors import StreamdagError, format_list
from streamdag.formats.datapackage.stored_package import StoredPackage
from streamdag.model.descriptor import Descriptor
from streamdag.sdk.workspace import TemporaryWorkspace

DescriptorSource = Mapping[str, Any] | str | os.PathLike[str]

_POLARS_CSV_PARAMETERS = {
    "delimiter": "separator",
    "header": "has_header",
    "quoteChar": "quote_char",
    "commentChar": "comment_prefix",
    "nullSequence": "null_values",
}
# The dialect properties that `polars.read_csv` has no parameter for, with the values that match its behaviour.
_POLARS_FIXED_VALUES: dict[str, list[Any]] = {
    "doubleQuote": [True],
    "skipInitialSpace": [False],
    "headerRows": [[1]],
    "commentRows": [[]],
    "lineTerminator": ["\n", "\r\n"],
    "escapeChar": [],
}


class DerivedRows(Protocol):
    """The rows of a resource that a relation computes, and that no file has yet."""

    def collect(self) -> pl.LazyFrame: ...

    def read_batches(self, workspace: TemporaryWorkspace) -> Iterator[Batch]: ...

    def list_input_files(self) -> Iterator[str]: ...


class DescriptorModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, extra="forbid", strict=True)

    extras: dict[str, Any] = Field(default_factory=dict)
    _key_order: list[str] = PrivateAttr(default_factory=list)

    @classmethod
    def _from_properties(cls, descriptor: Mapping[str, Any], **parsed_properties: Any) -> Self:
        """Build a model from `descriptor`, in which `parsed_properties` replace the values of the same keys."""
        known_keys = {field.alias for name, field in cls.model_fields.items() if name != "extras"}
        properties = copy.deepcopy(dict(descriptor)) | parsed_properties
        extras = {key: properties.pop(key) for key in list(properties) if key not in known_keys}
        model = cls(**properties, extras=extras)
        model._key_order = list(descriptor)
        return model

    def to_descriptor(self) -> Descriptor:
        """Return the properties that were parsed or assigned, in their original order."""
        properties = {}
        for name, field in type(self).model_fields.items():
            key = str(field.alias)
            value = getattr(self, name)
            preserves_null = key in self._key_order and key not in ("path", "data")
            if name != "extras" and (value is not None or preserves_null):
                properties[key] = _serialize_property(value)
        properties |= copy.deepcopy(self.extras)
        return {key: properties[key] for key in dict.fromkeys([*self._key_order, *properties]) if key in properties}


def _serialize_property(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(item, DescriptorModel) for item in value):
        return list(map(_serialize_property, value))
    return value.to_descriptor() if isinstance(value, DescriptorModel) else copy.deepcopy(value)


class TableDialect(DescriptorModel):
    """The layout of a table in its file. A property that is None has the standard's default."""

    delimiter: str | None = None
    line_terminator: str | None = None
    quote_char: str | None = None
    double_quote: bool | None = None
    escape_char: str | None = None
    null_sequence: str | None = None
    skip_initial_space: bool | None = None
    header: bool | None = None
    header_rows: list[int] | None = None
    header_join: str | None = None
    case_sensitive_header: bool | None = None
    comment_char: str | None = None
    comment_rows: list[int] | None = None
    property: str | None = None
    item_type: str | None = None
    item_keys: list[str] | None = None
    sheet_number: int | None = None
    sheet_name: str | None = None
    table: str | None = None

    @classmethod
    def from_descriptor(cls, descriptor: DescriptorSource) -> Self:
        return cls._from_properties(_read_descriptor(descriptor))

    def to_polars_read_csv_kwargs(self) -> dict[str, Any]:
        """Return the arguments for `polars.read_csv`. A property that polars cannot apply raises ValueError."""
        properties = {key: value for key, value in self.to_descriptor().items() if value is not None}
        arguments = {name: properties[key] for key, name in _POLARS_CSV_PARAMETERS.items() if key in properties}
        if len(properties.get("lineTerminator", "")) == 1:
            arguments["eol_char"] = properties.pop("lineTerminator")
        unsupported_keys = [
            key
            for key, value in properties.items()
            if key in _POLARS_FIXED_VALUES and value not in _POLARS_FIXED_VALUES[key]
        ]
        if unsupported_keys:
            advice = "Read the resource through its DataPackage."
            raise ValueError(f"polars does not support {format_list(unsupported_keys)}. {advice}")
        return arguments


class DataResource(DescriptorModel):
    name: str
    path: str | list[str] | None = None
    data: Any = None
    table_schema: dict[str, Any] | None = Field(default=None, alias="schema")
    dialect: TableDialect | None = None
    format: str | None = None
    mediatype: str | None = None
    encoding: str | None = None
    title: str | None = None
    description: str | None = None
    bytes: int | None = None
    hash: str | None = None

    _base: str = PrivateAttr(default=".")  # the location that its relative paths are resolved against
    _references: dict[str, tuple[str, Any]] = PrivateAttr(default_factory=dict)  # the path and its content, by key
    _derived_rows: DerivedRows | None = PrivateAttr(default=None)
    _is_published: bool = PrivateAttr(default=False)  # read from a descriptor file, so its data files must exist

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.path is None) == (self.data is None):
            raise ValueError(f"Resource {self.name!r} must have exactly one of `path` and `data`.")
        return self

    @classmethod
    def from_descriptor(cls, descriptor: DescriptorSource, base: str | os.PathLike[str] | None = None) -> Self:
        """Create a resource from `descriptor`, a dict or the path of a descriptor file.

        Relative paths are resolved against `base`: by default the descriptor's directory, or the current one.
        """
        properties = _read_descriptor(descriptor)
        base = os.fspath(base or ("." if isinstance(descriptor, Mapping) else Path(descriptor).parent))
        if "://" not in base:
            base = os.path.abspath(base)
        references = {}
        for key in ("schema", "dialect"):
            if isinstance(path := properties.get(key), str):
                with convert_to_value_errors(), TemporaryWorkspace() as workspace:
                    references[key] = path, StoredPackage(base, workspace.sources, {}).read_reference(path, properties)
        parsed_properties: dict[str, Any] = {key: copy.deepcopy(content) for key, (_, content) in references.items()}
        if isinstance(dialect := (properties | parsed_properties).get("dialect"), Mapping):
            parsed_properties["dialect"] = TableDialect.from_descriptor(dialect)
        resource = cls._from_properties(properties, **parsed_properties)
        resource._base = base
        resource._references = references
        return resource

    def to_descriptor(self) -> Descriptor:
        """Return the descriptor. A schema or a dialect that was a reference remains one, unless it was modified."""
        descriptor = self.to_resolved_descriptor()
        for key, (path, content) in self._references.items():
            if descriptor.get(key) == content:
                descriptor[key] = path
        return descriptor

    def to_resolved_descriptor(self) -> Descriptor:
        """Return the descriptor, with its schema and its dialect inline."""
        return super().to_descriptor()

    def open_package(self, workspace: TemporaryWorkspace) -> StoredPackage:
        """Return a package that contains only this resource, for reading its files."""
        return StoredPackage(self._base, workspace.sources, {"resources": [self.to_resolved_descriptor()]})


def _read_descriptor(source: DescriptorSource) -> Descriptor:
    content = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    if not isinstance(content, Mapping):
        raise ValueError(f"{source} must contain a JSON object.")
    return dict(content)


@contextmanager
def convert_to_value_errors() -> Iterator[None]:
    try:
        yield
    except StreamdagError as error:
        raise ValueError(str(error)) from None
