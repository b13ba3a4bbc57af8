"""The writers of dpp's legacy dumpers, which write text that no step has cast exactly as it was read."""

import copy
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_column
from streamdag.columnar.column import PICKLED, Column
from streamdag.columnar.field import Field
from streamdag.formats.writing import Writer, WriterSettings
from streamdag.model.descriptor import FORMAT_PROPERTIES, Descriptor
from streamdag.storage.staging import StagedFile

_SCALAR_TYPES = ("string", "integer", "number", "boolean", "date", "datetime", "time", "year")
_DPP_FORMATS = ("csv", "json", "")  # the last is that of a dpp file formatter
_UNTYPED_CONSTRAINTS = ("required", "unique")
_STANDARD_BOOLEANS = {"trueValues": "True", "falseValues": "False"}


@dataclass
class _FieldState:
    field: Field
    # Of the source's encoding properties and the default encoding, those that parse every cell written so far.
    encodings: list[Descriptor]
    has_noncanonical_text: bool = False


class UncastTextWriter(Writer):
    """A mixin for any writer. Rows go to the next step uncast, so the schema changes only after it was sent."""

    def __init__(self, resource: Descriptor, settings: WriterSettings) -> None:
        schema = resource["schema"]
        self._source_schema = copy.deepcopy(schema)
        super().__init__(resource, settings)
        self._output_schema = copy.deepcopy(schema)
        _apply_schema_changes(schema, self._output_schema, self._source_schema)
        self._states = [_FieldState(field, _list_encodings(field)) for field in self.fields if self._is_verbatim(field)]
        self._overriding_text: dict[str, pl.Series] = {}
        self._has_missing_markers = False

    @staticmethod
    def mix_into(writer_class: type[Writer]) -> type[UncastTextWriter]:
        return type(writer_class.__name__, (UncastTextWriter, writer_class), {})

    def start(self, file: StagedFile) -> None:
        self.apply_output_schema()
        super().start(file)

    def apply_output_schema(self) -> None:
        _apply_schema_changes(self._schema, self._source_schema, self._output_schema)

    def write_uncast(self, batch: Batch, cast_batch: Batch) -> None:
        """Write `cast_batch`, with the text of `batch` in the cells that were text."""
        merged = self.merge_uncast_text(batch, cast_batch)
        self._overriding_text = {name: text for name, (_, text) in merged.items()}
        columns = {name: column for name, (column, _) in merged.items()}
        declared_fields = self.fields
        self.fields = [
            Field({"name": field.name, "type": "string" if columns[field.name].is_text else "any"})
            if field.name in columns
            else field
            for field in declared_fields
        ]
        self.write(cast_batch.replace_columns(columns))
        self.fields = declared_fields
        self._overriding_text = {}

    def text(self, batch: Batch, field: Field) -> pl.Series:
        text = self._overriding_text.get(field.name)
        return super().text(batch, field) if text is None else text

    def merge_uncast_text(self, batch: Batch, cast_batch: Batch) -> dict[str, tuple[Column, pl.Series]]:
        """Return the values and the text of each column that is not to be written from its cast values."""
        merged = {}
        for state in self._states:
            field = state.field
            column = batch.get_column(field.name)
            text = canonical_text = self.text(cast_batch, field)
            raw_text = _extract_text_cells(column)
            is_canonical = raw_text is None or not (raw_text != canonical_text).any()
            if raw_text is not None:
                has_markers = any(field.missing_values) and (canonical_text.is_null() & (raw_text != "")).any()
                self._has_missing_markers |= bool(has_markers)
                if has_markers or not is_canonical or self.format != "csv":
                    text = raw_text.fill_null(canonical_text)
                    merged[field.name] = self._build_output_column(column, text)
            state.has_noncanonical_text |= not is_canonical
            state.encodings = [
                encoding
                for encoding in state.encodings
                if (is_canonical and not encoding) or _parses_to(text, cast_batch.columns[field.name], field, encoding)
            ]
        return merged

    def finish(self) -> None:
        super().finish()
        self.describe_uncast_text()

    def describe_uncast_text(self) -> None:
        """Make the schema describe the text that was written in place of canonical values."""
        descriptors = {descriptor["name"]: descriptor for descriptor in self._schema["fields"]}
        for state in self._states:
            if state.has_noncanonical_text and state.field.name in descriptors:
                _describe_encoding(descriptors[state.field.name], state)
        if self._has_missing_markers:
            self._schema["missingValues"] = _add_empty_string(self._source_schema.get("missingValues", []))
            for source, field in zip(self._source_schema["fields"], self.fields, strict=True):
                if "missingValues" in source and not field.preserves_empty_strings and field.name in descriptors:
                    descriptors[field.name]["missingValues"] = _add_empty_string(source["missingValues"])

    def _is_verbatim(self, field: Field) -> bool:
        if self.format not in _DPP_FORMATS or field.type not in _SCALAR_TYPES:
            return False
        if self.settings.options.get("temporal_format_property") in field.descriptor:
            return False
        if self.format == "csv":
            return field.type != "string" or any(field.missing_values)
        # In JSON, dpp converts the text of a number and of no other type.
        return field.type != "number" or bool(_get_source_encoding(field))

    def _build_output_column(self, column: Column, text: pl.Series) -> tuple[Column, pl.Series]:
        if self.format == "csv":
            text = text.set((text == "").fill_null(False), None)
        elif not column.is_text:  # JSON retains the numbers and booleans of a mixed column
            pairs = zip(column.to_python(), text.to_list(), strict=True)
            return Column.from_python([value if isinstance(value, int) else cell for value, cell in pairs]), text
        return Column(text), text


def _extract_text_cells(column: Column) -> pl.Series | None:
    """Return the cells that are strings, with null for the others; or None if the column can hold no string."""
    if column.is_text:
        return column.data
    if column.encoding != PICKLED:
        return None
    return pl.Series(values=[cell if isinstance(cell, str) else None for cell in column.to_python()], dtype=pl.String)


def _get_source_encoding(field: Field) -> Descriptor:
    defaults = {"format": "default", "decimalChar": ".", "groupChar": "", "bareNumber": True}
    keys = (key for key in FORMAT_PROPERTIES if key in field.descriptor and field.type != "string")
    return {key: field.descriptor[key] for key in keys if field.descriptor[key] != defaults.get(key)}


def _list_encodings(field: Field) -> list[Descriptor]:
    encoding = _get_source_encoding(field)
    for key in encoding.keys() & _STANDARD_BOOLEANS.keys():
        encoding[key] = list(dict.fromkeys([*encoding[key], _STANDARD_BOOLEANS[key]]))
    return [encoding, {}] if encoding else [{}]


def _parses_to(text: pl.Series, expected: Column, field: Field, encoding: Descriptor) -> bool:
    parser = Field({"name": field.name, "type": field.type, "missingValues": field.missing_values, **encoding})
    result = cast_column(Column(text), parser)
    return result.invalid_mask is None and result.column.data.equals(expected.data)


def _describe_encoding(descriptor: Descriptor, state: _FieldState) -> None:
    for key in FORMAT_PROPERTIES:
        descriptor.pop(key, None)
    descriptor["format"] = "default"
    constraints = state.field.constraints
    if not state.encodings:  # the cells mix encodings, which no typed field can describe
        descriptor["type"] = "string"
        descriptor.pop("categories", None)
        if constraints:
            descriptor["constraints"] = {key: constraints[key] for key in _UNTYPED_CONSTRAINTS if key in constraints}
    elif encoding := state.encodings[0]:
        descriptor.update(encoding)
        if constraints:  # their bounds are parsed as the cells are
            descriptor["constraints"] = constraints


def _add_empty_string(missing_values: list[Any]) -> list[Any]:
    return missing_values if "" in missing_values else ["", *missing_values]


def _apply_schema_changes(schema: Descriptor, before: Descriptor, after: Descriptor) -> None:
    """Apply to `schema` the differences between `before` and `after`. Other changes to `schema` remain."""
    fields_before, fields_after = ({field["name"]: field for field in state["fields"]} for state in (before, after))
    triples = [(schema, before, after)]
    for field in schema["fields"]:
        if field["name"] in fields_before and field["name"] in fields_after:
            triples.append((field, fields_before[field["name"]], fields_after[field["name"]]))
    for target, old, new in triples:
        for key in old.keys() - new.keys():
            target.pop(key, None)
        target.update({key: value for key, value in new.items() if key != "fields" and (key, value) not in old.items()})
