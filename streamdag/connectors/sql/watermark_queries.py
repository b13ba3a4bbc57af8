"""Pushing a watermark's lower bounds down into a SQL query."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

lazy import sqlalchemy as sa

from streamdag.connectors.sql.results import QueryResult
from streamdag.model.descriptor import resolve_name_case
from streamdag.model.watermarks import ColumnWatermark, PositionType

type LowerBounds = Mapping[str, ColumnWatermark | None]

_MIN_DATE = date(1900, 1, 1)
_FLOAT_TOLERANCE = 1e-6


def can_filter_in_database(lower_bounds: LowerBounds) -> bool:
    """Return whether the database orders every watermark column as streamdag does."""
    watermarks = list(filter(None, lower_bounds.values()))
    return bool(watermarks) and all(watermark.is_queryable for watermark in watermarks)


def build_watermark_condition(lower_bounds: LowerBounds, column_names: list[str]) -> Any:
    """Return a condition that every new row meets. It may select more rows, as the watermark filter runs afterwards."""
    columns: dict[str, Any] = {
        name: sa.column(sa.quoted_name(resolve_name_case(name, column_names), True)) for name in lower_bounds
    }
    conditions = []
    for name, watermark in lower_bounds.items():
        column = columns[name]
        if watermark is None:
            conditions.append(column.is_not(None))
        elif watermark.position_type is PositionType.TIME:
            # A date literal suits every temporal type, ISO text, and every time zone.
            day = max(watermark.lower_bound_value.date(), _MIN_DATE) - timedelta(days=1)
            # Text that is empty, or starts with a space, sorts before every date.
            conditions += [column >= sa.literal_column(f"'{day}'"), column < sa.literal_column(f"'{_MIN_DATE}'")]
        else:
            bound = watermark.lower_bound
            if not isinstance(bound, int):
                bound -= abs(bound) * _FLOAT_TOLERANCE
            conditions.append(column >= sa.literal_column(repr(bound)))
    return sa.or_(*conditions, sa.and_(*(column.is_(None) for column in columns.values())))


def filter_query(query: str, condition: Any) -> Any:
    """Return a select of the rows of `query` that meet `condition`."""
    subquery = sa.text(query.strip().rstrip(";").replace(":", "\\:") + "\n").columns().subquery("source")
    return sa.select(sa.text("*")).select_from(subquery).where(condition)


def restore_watermark_types(result: QueryResult, lower_bounds: LowerBounds) -> None:
    """Keep reading a text column as times or as numbers, if its stored watermark has that type."""
    fields = dict(result.declared_fields)
    for name, watermark in lower_bounds.items():
        column = resolve_name_case(name, result.column_names)
        if not watermark or fields.get(column, {}).get("type") != "string":
            continue
        if watermark.position_type is PositionType.TIME:
            del fields[column]  # inference distinguishes dates from datetimes
        elif watermark.position_type is PositionType.NUMBER:
            fields[column] = {"type": "number"}
    result.declared_fields = fields
