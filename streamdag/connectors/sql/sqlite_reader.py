"""A SQLite query's result. A column has its declared type if its values conform, and else their storage class."""

import re
import sqlite3
from base64 import b64encode
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, time
from typing import Any

from streamdag.columnar.casting import cast_column, to_nullable_text, to_text_column
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.json_columns import parse_json_column, parse_json_value
from streamdag.columnar.statistics import NANOSECOND_PATTERN
from streamdag.columnar.types import FIELD_TYPES
from streamdag.columnar.types.base import map_masked_cells
from streamdag.connectors.sql.results import ColumnReader, QueryResult
from streamdag.connectors.sql.sqlite_values import DECIMAL_TEXT
from streamdag.formats.table import ReadRequest
from streamdag.model.descriptor import Descriptor
from streamdag.model.storage_types import STORAGE_TYPE

_VIEW = "streamdag_query"
_BLOB_COLUMNS_QUERY = """
    select columns.name from sqlite_master as tables, pragma_table_info(tables.name) as columns
    where tables.type = 'table' and tables.rootpage > 0 and upper(columns.type) = 'BLOB'
"""
_NUMERIC_CLASSES: dict[str, set[type]] = {"integer": {int}, "number": {int, float}}
_TEMPORAL_TYPES = ("date", "datetime", "time")
_STRING = {"type": "string"}
_BINARY = {"type": "string", "format": "binary"}
_FLOAT = {"type": "number", STORAGE_TYPE: "float64"}
_JSON = {"type": "any", STORAGE_TYPE: "json"}
# The first pattern that matches a declared type applies.
_DECLARED_FIELDS: dict[str, Descriptor] = {
    f"^(?:{DECIMAL_TEXT}|DEC|NUM)": {"type": "number"},
    "^BOOL": {"type": "boolean"},
    "^(?:DATETIME|TIMESTAMP)": {"type": "datetime"},
    "^DATE": {"type": "date"},
    "^TIME": {"type": "time"},
    "^JSON": _JSON,
    "INT": {"type": "integer"},
    "CHAR|CLOB|TEXT": _STRING,
    "BLOB": _BINARY,
    "REAL|FLOA|DOUB": _FLOAT,
}


class _SqliteReader(ColumnReader):
    def __init__(self, declared_type: str) -> None:
        matches = (field for pattern, field in _DECLARED_FIELDS.items() if re.search(pattern, declared_type.upper()))
        self._declared = next(matches, None)  # None once a value does not conform
        self._storage_classes: set[type] = set()

    def convert_cells(self, cells: Sequence[Any]) -> Sequence[Any]:
        storage_classes = set(map(type, cells)) - {type(None)}
        self._storage_classes |= storage_classes
        if bytes in self._storage_classes and len(self._storage_classes) > 1:
            raise ValueError(
                "it mixes blobs with other values, and no field type keeps both. "
                "Cast it to `blob` or `text` in a `query`."
            )
        if self._declared and not _cells_conform(cells, storage_classes, self._declared):
            self._declared = None
        if bytes in storage_classes:
            return [b64encode(cell).decode() if type(cell) is bytes else cell for cell in cells]
        return cells

    def get_field(self) -> Descriptor | None:
        classes = self._storage_classes
        if self._declared:
            return dict(self._declared)
        if not classes:
            return None  # as for an empty column of a file, the target's type is left undetermined
        if classes <= {str}:
            return dict(_STRING)
        if len(classes) == 1:
            return dict({int: {"type": "integer"}, float: _FLOAT, bytes: _BINARY}[next(iter(classes))])
        return {"type": "number" if classes == {int, float} else "any"}

    def finalize_column(self, column: Column) -> Column:
        return _normalize_column(column, self._declared) if self._declared else column


def _cells_conform(cells: Sequence[Any], storage_classes: set[type], field: Descriptor) -> bool:
    if field is _BINARY or bytes in storage_classes:
        return field is _BINARY and storage_classes <= {bytes}
    if field is _STRING:
        return storage_classes <= {str}
    if field["type"] == "boolean":
        return all(cell in (None, "", 0, 1) or str(cell).lower() in ("0", "1", "true", "false") for cell in set(cells))
    if field is _JSON:
        try:
            for cell in cells:
                if isinstance(cell, str):
                    parse_json_value(cell)
        except ValueError:
            return False
        return True
    if storage_classes <= _NUMERIC_CLASSES.get(field["type"], set()):
        return True
    column = Column.from_python(cells)
    if field["type"] in _TEMPORAL_TYPES:
        if not column.is_text:
            return False
        return _normalize_column(column, field).data.null_count() == column.data.replace("", None).null_count()
    return cast_column(column, Field({"name": "cell", **field})).invalid_mask is None


def _normalize_column(column: Column, field: Descriptor) -> Column:
    """Convert SQLite's forms of booleans, times and JSON to values of `field`. An invalid time becomes null."""
    if field is _JSON:
        return parse_json_column(to_nullable_text(column))
    if field["type"] == "boolean":
        text = to_text_column(column).data.str.to_lowercase().replace("", None)
        return Column(text.is_in(["1", "1.0", "true"]))
    if field["type"] not in _TEMPORAL_TYPES:
        return column
    field_type = FIELD_TYPES[field["type"]]
    text = column.data.replace("", None).str.replace(" ", "T", literal=True)
    text = text.str.replace(r"\.000000([+-]|$)", "${1}")
    is_canonical = text.str.contains(f"^(?:{field_type.canonical_pattern})$")
    text = map_masked_cells(text, ~is_canonical.fill_null(True), lambda cell: _parse_temporal(cell, field_type.name))
    return Column(text, field_type.name)


def _parse_temporal(cell: str, field_type: str) -> str | None:
    # Python would drop the digits after a microsecond, and read a time of 24:00 as 00:00.
    if re.search(NANOSECOND_PATTERN, cell) or (field_type == "time" and cell.startswith("24")):
        return None
    try:
        if field_type == "time":
            return time.fromisoformat(cell).isoformat()
        value = datetime.fromisoformat(cell)
    except ValueError:
        return None
    if field_type == "datetime":
        return value.isoformat()
    return value.date().isoformat() if value.timetz() == time() else None


def read_query(connection: sqlite3.Connection, query: str, source_name: str, request: ReadRequest) -> QueryResult:
    declared_types = _get_declared_types(connection, query)
    connection.execute("pragma query_only = on")
    with closing(connection.execute(query)) as cursor:
        names = [column[0] for column in cursor.description or ()]
        readers: list[ColumnReader] = list(map(_SqliteReader, declared_types or [""] * len(names)))
        return QueryResult(source_name, names, readers, cursor, request)


def _get_declared_types(connection: sqlite3.Connection, query: str) -> list[str]:
    """Return the column types of a temporary view of `query`, as the driver reports none. A pragma has none."""
    try:
        connection.execute(f"create temporary view {_VIEW} as {query}")
        columns = connection.execute("select name, type from pragma_table_info(?)", [_VIEW]).fetchall()
    except sqlite3.Error:
        return []
    # A view also reports BLOB for a column that has no declared type.
    blob_columns = connection.execute(_BLOB_COLUMNS_QUERY).fetchall() if "BLOB" in dict(columns).values() else []
    return [
        "" if declared_type == "BLOB" and (name,) not in blob_columns else declared_type
        for name, declared_type in columns
    ]
