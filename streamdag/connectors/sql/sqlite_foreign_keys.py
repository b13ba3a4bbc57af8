"""Checking the foreign keys of a SQLite database before the commit.

`pragma foreign_keys` stays off: it would report a violation only in COMMIT, and cascade an overwrite to other tables.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import groupby

from streamdag.connectors.sql.bulk import BulkDatabase, quote_names
from streamdag.connectors.sql.sqlite_names import fold_name
from streamdag.errors import DataError, format_value
from streamdag.model.identifiers import quote_identifier
from streamdag.model.table_loads import ForeignKey, TableLoad

# A key that names no parent columns references the primary key.
_FOREIGN_KEYS = """
select child.name, key.id, key."table", key."from",
    coalesce(key."to", (select name from pragma_table_info(key."table") where pk = key.seq + 1))
from sqlite_master child, pragma_foreign_key_list(child.name) key
where child.type = 'table' and exists (select 1 from pragma_table_info(key."table"))
order by child.name, key.id, key.seq
"""


def validate_foreign_keys(database: BulkDatabase, loads: Sequence[TableLoad]) -> None:
    """Raise if `loads`, which are applied, have added a row with no parent or removed the parent of a row."""
    for child, key in _list_foreign_keys(database):
        parent_loads = [load for load in loads if fold_name(load.table) == fold_name(key.table)]
        if any(_can_remove_parent(load, key) for load in parent_loads):
            _validate_rows(database, child, key, quote_identifier(child))
            continue
        for load in loads:
            if fold_name(load.table) == fold_name(child):
                is_staged = not load.replaces_table and set(load.columns).issuperset(key.columns)
                with database.open_staging_table(load) if is_staged else nullcontext(quote_identifier(child)) as rows:
                    _validate_rows(database, child, key, rows)


def _list_foreign_keys(database: BulkDatabase) -> Iterator[tuple[str, ForeignKey]]:
    for (child, _, parent), rows in groupby(database.execute(_FOREIGN_KEYS).fetchall(), lambda row: row[:3]):
        columns, parent_columns = zip(*(row[3:] for row in rows), strict=True)
        if all(parent_columns):
            yield child, ForeignKey(columns, parent, parent_columns)


def _can_remove_parent(load: TableLoad, key: ForeignKey) -> bool:
    return load.replaces_table or bool(load.window) or set(load.merge_keys) not in (set(), set(key.parent_columns))


def _validate_rows(database: BulkDatabase, child: str, key: ForeignKey, rows_table: str) -> None:
    is_complete = " and ".join(f"{quote_identifier(name)} is not null" for name in key.columns)
    # As in SQLite's own check, the unary plus applies the affinity and the collation of the parent's column.
    is_parent = " and ".join(
        f"parent.{quote_identifier(parent_name)} = +child.{quote_identifier(name)}"
        for name, parent_name in zip(key.columns, key.parent_columns, strict=True)
    )
    query = (
        f"select {quote_names(key.columns)} from {rows_table} child where {is_complete} "
        f"and not exists (select 1 from {quote_identifier(key.table)} parent where {is_parent}) limit 1"
    )
    if orphans := database.execute(query).fetchall():
        cells = ", ".join(f"{name} = {format_value(value)}" for name, value in zip(key.columns, *orphans, strict=True))
        raise DataError(
            f"The foreign key ({', '.join(key.columns)}) of the table {child!r} is violated: {key.table!r} would have "
            f"no row for {cells}. Correct the rows, or recreate {child!r} without the key.",
            code="key-violated",
        )
