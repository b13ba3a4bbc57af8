from fractions import Fraction

from streamdag.checks.tables import Tables
from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.casting import nullify_missing_values
from streamdag.errors import CheckFailed, SpecError
from streamdag.model.row_limits import Share, format_percentage


def check(
    new: Tables,
    old: Tables,
    *,
    field: str | list[str] | None = None,
    max: Share | None = None,
    max_rise: Share | None = None,
) -> None:
    if not (max or max_rise):
        raise SpecError("At least one of `max` and `max_rise` is required.", code="invalid-parameter")
    requested_names = [field] if isinstance(field, str) else field or []
    failures = new.list_missing_fields(requested_names, old)
    for table, field_names in new.select_fields(requested_names, old).items():
        old_shares = _compute_null_shares(old.stored[table], field_names) if max_rise and table in old else {}
        for name, share in _compute_null_shares(new.stored[table], field_names).items():
            status = f"In {table}, {name!r} is null in {format_percentage(share)} of rows"
            if max and not max.allows(share):
                failures.append(f"{status}, and `max` is {max}.")
            if max_rise and name in old_shares and not max_rise.allows(share - old_shares[name]):
                old_share = format_percentage(old_shares[name])
                failures.append(f"{status}, up from {old_share}, and `max_rise` is {max_rise}.")
    CheckFailed.if_any(failures)


def _compute_null_shares(table: VersionTable, field_names: list[str]) -> dict[str, Fraction]:
    null_counts = {name: 0 for name in field_names if name in table.fields}
    row_count = 0
    for batch in table.read_batches():
        row_count += len(batch)
        for name in null_counts:
            null_counts[name] += int(nullify_missing_values(batch.get_column(name), batch.fields[name]).is_null().sum())
    return {name: Fraction(null_count, row_count) for name, null_count in null_counts.items() if row_count}
