from streamdag.checks.tables import Tables
from streamdag.errors import CheckFailed, SpecError, format_count
from streamdag.model.row_limits import Limit, format_percentage


def check(
    new: Tables,
    old: Tables,
    *,
    min: int | None = None,
    max: int | None = None,
    max_drop: Limit | None = None,
    max_rise: Limit | None = None,
) -> None:
    if all(limit is None for limit in (min, max, max_drop, max_rise)):
        message = "At least one of `min`, `max`, `max_drop` and `max_rise` is required."
        raise SpecError(message, code="invalid-parameter")
    failures = []
    for name in dict.fromkeys([*new, *old]):
        new_count = new.row_count(name) if name in new else 0
        status = f"{name} has {format_count(new_count, 'row')}" if name in new else f"{name} is missing"
        if min is not None and new_count < min:
            failures.append(f"{status}, and `min` is {min:,}.")
        if max is not None and new_count > max:
            failures.append(f"{status}, and `max` is {max:,}.")
        for limit, direction, sign in ((max_drop, "drop", -1), (max_rise, "rise", 1)):
            if not limit or name not in old:
                continue
            old_count = old.row_count(name)
            change = sign * (new_count - old_count)
            if not limit.allows(change, old_count):
                amount = format_percentage(change, old_count) if limit.is_percent and old_count else f"{change:,}"
                failures.append(
                    f"{status}, and had {old_count:,}: a {direction} of {amount}, and `max_{direction}` is {limit}."
                )
    CheckFailed.if_any(failures)
