"""Reading from a database whose driver has no portable type codes."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from streamdag.connectors.sql.results import FETCH_ROW_COUNT, ColumnReader, QueryResult
from streamdag.formats.table import ReadRequest
from streamdag.model.descriptor import Descriptor
from streamdag.model.storage_types import STORAGE_TYPE

_JSON_TYPES = (str, int, float, bool, dict, type(None))
_FIELDS_BY_PYTHON_TYPE: dict[str, Descriptor] = {
    "str": {"type": "string"},
    "bytes": {"type": "string", "format": "binary"},
    "int": {"type": "integer"},
    "float": {"type": "number", STORAGE_TYPE: "float64"},
    "Decimal": {"type": "number"},
}


class _GenericReader(ColumnReader):
    """Takes the field type from the table's column if that is known, and otherwise from the values."""

    def __init__(self, field_type: str | None) -> None:
        self._field_type = field_type
        self._type_names: set[str] = set()

    def convert_cells(self, cells: Sequence[Any]) -> Sequence[Any]:
        self._type_names |= {python_type.__name__ for python_type in set(map(type, cells))} - {"NoneType"}
        return convert_driver_values(cells)

    def get_field(self) -> Descriptor | None:
        field = _FIELDS_BY_PYTHON_TYPE.get(next(iter(self._type_names))) if len(self._type_names) == 1 else None
        if self._field_type and (not field or field["type"] != self._field_type):
            return {"type": self._field_type}
        return field and dict(field)


def read_statement(
    connection: Any, statement: Any, source_name: str, request: ReadRequest, field_types: Mapping[str, str]
) -> QueryResult:
    """Run `statement` on a SQLAlchemy `connection`, with a server-side cursor."""
    connection = connection.execution_options(stream_results=True, max_row_buffer=FETCH_ROW_COUNT)
    if isinstance(statement, str):
        rows = connection.exec_driver_sql(statement, None, {"no_parameters": True})
    else:
        rows = connection.execute(statement)
    names = list(map(str, rows.keys()))
    return QueryResult(source_name, names, [_GenericReader(field_types.get(name)) for name in names], rows, request)


def convert_driver_values(cells: Sequence[Any]) -> Sequence[Any]:
    """Convert bytes to base64, and driver types such as UUIDs and ranges to text, inside arrays too."""
    driver_types = {
        python_type
        for python_type in set(map(type, cells))
        if python_type not in _JSON_TYPES and python_type.__module__ not in ("datetime", "decimal")
    }
    if not driver_types:
        return cells
    return [_convert_driver_value(cell) if type(cell) in driver_types else cell for cell in cells]


def _convert_driver_value(cell: Any) -> Any:
    if isinstance(cell, list):
        return convert_driver_values(cell)
    return b64encode(cell).decode() if isinstance(cell, bytes | memoryview) else str(cell)
