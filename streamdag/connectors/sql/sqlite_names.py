"""SQLite's comparison of table and column names, which ignores the case of ASCII letters."""

from streamdag.model.table_loads import TableLoad, TableWrite


def fold_name(name: str) -> bytes:
    return name.encode().lower()


def match_column_name(write: TableWrite, column: str) -> str:
    """Return the name that `write` has for `column`, or `column` if it has none."""
    names = write.columns if isinstance(write, TableLoad) else write.merge_keys
    if column in names:
        return column
    return next((name for name in names if fold_name(name) == fold_name(column)), column)
