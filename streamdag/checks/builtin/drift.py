from fractions import Fraction
from typing import Any, Literal

from streamdag.checks.tables import Tables
from streamdag.compute.sql.staged_tables import add_view
from streamdag.errors import CheckFailed, SpecError
from streamdag.model.descriptor import NUMERIC_TYPES
from streamdag.model.identifiers import quote_identifier
from streamdag.model.row_limits import Share, format_percentage

_ORDERED_TYPES = {*NUMERIC_TYPES, "date", "datetime", "time", "year"}
# For each value, its new frequency minus its old frequency, multiplied by both totals. Integers keep a bound exact.
_FREQUENCY_DIFFERENCES = """
with counts as (
    select value, sum(is_new)::hugeint as new_count, sum(1 - is_new)::hugeint as old_count
    from (select {0} as value, 1 as is_new from new_rows union all select {0}, 0 from old_rows)
    where value is not null group by value
), totals as (select sum(new_count) as new_total, sum(old_count) as old_total from counts),
differences as (select value, new_count * old_total - old_count * new_total as difference from counts, totals)"""
_KOLMOGOROV_SMIRNOV_DISTANCE = """
select max(abs(cumulative)) from (select sum(difference) over (order by value) as cumulative from differences)"""
_TOTAL_VARIATION_DISTANCE = "select sum(abs(difference)) // 2 from differences"


def check(
    new: Tables,
    old: Tables,
    *,
    field: str | list[str],
    max: Share,
    of: Literal["distribution", "mean", "median", "sum", "min", "max"] = "distribution",
) -> None:
    requested_names = [field] if isinstance(field, str) else field
    failures = new.list_missing_fields(requested_names, old)
    for table, field_names in new.select_fields(requested_names, old).items():
        new_table = new.stored[table]
        for name in field_names:
            if of != "distribution" and (field_type := new_table.fields[name].type) not in NUMERIC_TYPES:
                raise SpecError(f"In {table}, {name!r} is {field_type}, which has no {of}.", code="invalid-parameter")
        common_names = [name for name in field_names if table in old and name in old.stored[table].fields]
        if not common_names:
            continue
        views = {"new_rows": new_table, "old_rows": old.stored[table]}
        with new.engine.connect(preserve_insertion_order=False) as database:
            for view, version in views.items():
                fields = {name: version.fields[name] for name in common_names}
                add_view(database, view, fields, version.read_batches(), new.engine.directory)
            for name in common_names:
                types = {version.fields[name].type for version in views.values()}
                if drift := _describe_drift(database, quote_identifier(name), types, of, max):
                    failures.append(f"In {table}, {name!r} {drift}")
    CheckFailed.if_any(failures)


def _describe_drift(database: Any, column: str, types: set[str], statistic: str, limit: Share) -> str | None:
    """Return the end of a failure message, or None if `statistic` of `column` changed by at most `limit`."""

    def aggregate_versions(expression: str) -> Any:
        query = f"select (select {expression} from new_rows), (select {expression} from old_rows)"
        return database.sql(query).fetchall()[0]

    new_count, old_count = aggregate_versions(f"count({column})")
    if not old_count:
        return None
    if not new_count:
        return "is now null in every row."
    if len(types) > 1 and not types <= NUMERIC_TYPES:
        return f"has changed its type, between {' and '.join(sorted(types))}."
    if statistic == "distribution":
        query = _KOLMOGOROV_SMIRNOV_DISTANCE if types <= _ORDERED_TYPES else _TOTAL_VARIATION_DISTANCE
        [(scaled_distance,)] = database.sql(f"{_FREQUENCY_DIFFERENCES.format(column)} {query}").fetchall()
        distance = Fraction(scaled_distance, new_count * old_count)
        return (
            None if limit.allows(distance) else f"has drifted by {format_percentage(distance)}, and `max` is {limit}."
        )
    new_value, old_value = aggregate_versions(f"{statistic}({column})")
    try:
        if limit.allows(abs(Fraction(new_value) - Fraction(old_value)), abs(Fraction(old_value))):
            return None
    except ValueError, OverflowError:  # NaN or an infinity
        if str(new_value) == str(old_value):
            return None
    values = f"{float(new_value):,.10g}, and had {float(old_value):,.10g}"
    return f"has the {statistic} {values}: a change of more than {limit}."
