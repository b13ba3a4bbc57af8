"""Making the rows of a truncated or rewritten PostgreSQL table visible to every snapshot.

TRUNCATE and a table rewrite are not MVCC-safe: a snapshot that is older than their transaction finds the table empty.
COPY FREEZE writes rows that any snapshot sees. This module is for the rows that could not be loaded with it.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from psycopg.sql import Literal

from streamdag.connectors.sql.bulk import BulkDatabase

COPY_BLOCK_BYTES = 1 << 20
# Each row has a statement that suspends a foreign key to the table or a trigger, and one that restores it.
_SUSPENSIONS = """
select format('alter table %s drop constraint %I', conrelid::regclass, conname),
    format('alter table %s add constraint %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
from pg_constraint where confrelid in ({tables}) and conparentid = 0
union all
select format('alter table only %s disable trigger %I', tgrelid::regclass, tgname),
    format('alter table only %s enable %s trigger %I', tgrelid::regclass,
        case tgenabled when 'A' then 'always' end, tgname)
from pg_trigger where tgrelid in ({tables}) and not tgisinternal and tgenabled in ('O', 'A')
"""


def select_table_tree(table: str) -> str:
    """Return a query for the OIDs of `table`, a quoted name, and of its partitions."""
    oid = f"to_regclass({Literal(table).as_string()})"
    return f"select {oid}::oid union select relid from pg_partition_tree({oid})"


def freeze_rows(database: BulkDatabase, table: str, temporary_directory: Path) -> None:
    """Reload `table`, a quoted name, or each of its partitions, with its own rows by COPY FREEZE."""
    tables = select_table_tree(table)
    leaves = database.execute(f"select oid::regclass::text from pg_class where relkind = 'r' and oid in ({tables})")
    cursor = database.connection.connection.driver_connection.cursor()
    with suspend_dependants(database, tables):
        for (leaf,) in leaves.fetchall():
            with tempfile.TemporaryFile(dir=temporary_directory) as file:
                with cursor.copy(f"copy {leaf} to stdout") as source:
                    file.writelines(source)
                database.execute(f"truncate only {leaf}")
                file.seek(0)
                with cursor.copy(f"copy {leaf} from stdin (freeze)") as sink:
                    shutil.copyfileobj(file, sink, COPY_BLOCK_BYTES)


@contextmanager
def suspend_dependants(database: BulkDatabase, tables_query: str) -> Iterator[None]:
    """A foreign key would reject the TRUNCATE, and a trigger would fire again for each row."""
    statements = database.execute(_SUSPENSIONS.format(tables=tables_query)).fetchall()
    for suspend, _ in statements:
        database.execute(suspend)
    yield
    for _, restore in statements:
        database.execute(restore)
