"""The exact copy of a SQLite table: a database file with its definition and its values, in columns with no affinity."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from streamdag.connectors.sql.bulk import BulkDatabase, quote_names, quote_table_name
from streamdag.model.identifiers import quote_identifier
from streamdag.model.table_loads import TableLoad, TableWrite


def write_backup(database: BulkDatabase, write: TableWrite, path: Path) -> int:
    """Copy the table of `write` to `path`, and return its row count."""
    execute = database.connection.connection.driver_connection.execute
    execute("attach ? as backup", (str(path),))
    execute("begin")
    execute(
        "create table backup.definitions as select type, sql from main.sqlite_master "
        "where tbl_name = ? collate nocase and sql is not null",
        (write.table,),
    )
    names = _list_stored_columns(database, write)
    execute(f"create table backup.rows ({quote_names(names)})")
    query = f"select {quote_names(names)} from {quote_identifier(write.table, 'main')} not indexed"
    row_count: int = execute(f"insert into backup.rows {query}").rowcount
    execute("commit")
    return row_count


def restore_backups(database: BulkDatabase, loads: Sequence[TableLoad]) -> None:
    """Recreate the table of each of `loads`. Its triggers are created last, so that they do not fire."""
    for load in loads:
        # A database that is attached in a transaction cannot be detached, and only ten can be attached.
        with closing(sqlite3.connect(f"{Path(load.rows_path).absolute().as_uri()}?immutable=1", uri=True)) as backup:
            table_definition, *other_definitions = backup.execute(
                "select sql from definitions order by type != 'table'"
            )
            database.execute(f"drop table if exists {quote_table_name(load)}")
            database.execute(table_definition[0])
            _copy_rows(backup, database, load)
            for (statement,) in other_definitions:
                database.execute(statement)


def _copy_rows(backup: sqlite3.Connection, database: BulkDatabase, load: TableLoad) -> None:
    names = _list_stored_columns(database, load)
    backup.text_factory = _decode_text
    cells = ", ".join(f"typeof({column}) = 'text', {column}" for column in map(quote_identifier, names))
    values = ", ".join(
        f"iif(?{index}, cast(?{index + 1} as text), ?{index + 1})" for index in range(1, 2 * len(names), 2)
    )
    database.connection.connection.driver_connection.executemany(
        f"insert into {quote_table_name(load)} ({quote_names(names)}) values ({values})",
        backup.execute(f"select {cells} from rows"),
    )


def _decode_text(content: bytes) -> str | bytes:
    """SQLite stores invalid UTF-8 as text, which Python can bind only as bytes."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _list_stored_columns(database: BulkDatabase, write: TableWrite) -> list[str]:
    """Return the table's columns, other than generated ones."""
    query = "select name from pragma_table_info(?, 'main')"
    return [name for (name,) in database.connection.connection.driver_connection.execute(query, (write.table,))]
