"""The definition of an existing table, as SQLAlchemy reflects it."""

import warnings
from collections.abc import Callable
from typing import Any

lazy import sqlalchemy as sa

from streamdag.connectors.logical_types import ZONED_DATETIME


def reflect_table(
    connection: Any, name: str, schema: str | None, rename_column: Callable[[str], str] = str
) -> sa.Table:
    listeners: Any = [("column_reflect", lambda _, __, column: column.update(name=rename_column(column["name"])))]
    # SQLAlchemy warns of each column type that it does not know. Such values are exchanged as text.
    with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
        return sa.Table(
            name, sa.MetaData(), schema=schema, autoload_with=connection, resolve_fks=False, listeners=listeners
        )


def get_logical_types(table: sa.Table) -> dict[str, str]:
    return {column.name: get_column_logical_type(column.type) for column in table.columns}


def get_column_logical_type(column_type: Any) -> str:
    match column_type:
        case sa.DateTime():
            return ZONED_DATETIME if column_type.timezone else "datetime"
        case sa.Time():
            return "other" if column_type.timezone else "time"  # times with offsets are staged as text
        case sa.Boolean():
            return "boolean"
        case sa.Integer():
            return "integer"
        case sa.Numeric() | sa.Float():
            return "number"
        case sa.Date():
            return "date"
        case sa.JSON():
            return "json"
        case sa.String():
            return "text"
    return "other"
