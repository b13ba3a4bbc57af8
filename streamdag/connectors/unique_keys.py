"""The rule that a declared key is unique in the whole table. The sink step has checked it among the staged rows."""

from collections.abc import Sequence

from streamdag.connectors.destination import TransactionContext
from streamdag.errors import DataError, format_value
from streamdag.model.table_loads import TableWrite
from streamdag.model.write_modes import WINDOW_COLUMNS, WriteMode


def list_keys_to_check(write: TableWrite) -> list[tuple[str, ...]]:
    """Return the keys on which a row of `write` can equal a row that the table retains."""
    keys = [] if write.replaces_table else filter(None, (write.primary_key, *write.unique_keys))
    if write.window:  # the load first deletes the rows that have its window and owner
        keys = [key for key in keys if not set(WINDOW_COLUMNS) <= set(key)]
    if write.mode is WriteMode.MERGE_OVERWRITE:
        return [key for key in keys if not set(write.merge_keys) <= set(key)]
    return [key for key in keys if set(write.identity_columns) != set(key)]


def report_duplicate_key(
    write: TableWrite, key: Sequence[str], values: Sequence[object], context: TransactionContext
) -> None:
    """Raise, or under `constraints: warn` log, that the table would have several rows with `values` in `key`."""
    key_type = "primary key" if key == write.primary_key else "unique key"
    cells = ", ".join(f"{name} = {format_value(value)}" for name, value in zip(key, values, strict=True))
    message = (
        f"The {key_type} ({', '.join(key)}) of {write.resource!r} is violated: "
        f"the table {write.qualified_name!r} already has a row with {cells}."
    )
    if context.fails_on_violation:
        raise DataError(
            f"{message}\nTo replace that row, use the mode merge_upsert with these `keys`. "
            "To publish despite the violation, set `constraints: warn` on the pipeline.",
            code="key-violated",
        )
    context.log_notice(message)
