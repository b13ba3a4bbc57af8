"""The privileges that a load needs in PostgreSQL, and the replica identity of a published table."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from streamdag.connectors.sql import mark_rows
from streamdag.connectors.sql.bulk import quote_table_name
from streamdag.model.identifiers import quote_identifier
from streamdag.model.table_loads import TableWrite
from streamdag.model.write_modes import WriteMode

_TABLE_STATUS = """
select relkind = 'p', pg_has_role(relowner, 'usage'),
    array(select privilege from unnest(array['SELECT', 'INSERT', 'UPDATE']) privilege
        where has_any_column_privilege(oid, privilege))
    || array(select privilege from unnest(array['DELETE', 'TRUNCATE']) privilege
        where has_table_privilege(oid, privilege)),
    array(select attname::text from pg_attribute where attrelid = pg_class.oid),
    relreplident in ('d', 'n')
    and not exists (select from pg_index where indrelid = pg_class.oid and indisprimary and relreplident = 'd')
    and exists (select from pg_publication_tables join pg_publication using (pubname) where (pubupdate or pubdelete)
        and tablename = relname and to_regnamespace(quote_ident(schemaname)) = relnamespace)
from pg_class where oid = to_regclass(:table)
"""


class TableStatus(NamedTuple):
    is_partitioned: bool
    is_owned: bool  # by the connection's role
    privileges: list[str]
    columns: list[str]
    lacks_replica_identity: bool  # it is in a publication, so UPDATE and DELETE fail


def get_table_status(connection: Any, table: str) -> TableStatus | None:
    """Return the status of `table`, a quoted name, or None if it does not exist."""
    row = connection.execute(sa.text(_TABLE_STATUS), {"table": table}).first()
    return TableStatus(*row) if row else None


def changes_existing_rows(write: TableWrite) -> bool:
    """Return whether `write` runs UPDATE or DELETE statements."""
    return write.mode.is_keyed or bool(write.window)


def list_access_problems(
    connection: Any, write: TableWrite, columns: Iterable[str], *, reads_keys: bool
) -> Iterator[str]:
    """Yield each reason why the connection's role cannot execute `write` with `columns`, and its remedy."""

    def evaluate(expression: str, **parameters: object) -> Any:
        return connection.execute(sa.text(f"select {expression}"), parameters).scalar()

    def check_table(table: str, schema: str | None, required: set[str]) -> Iterator[str]:
        schema = schema or evaluate("current_schema()")
        if not schema:
            yield "The role's search_path has no schema that it may use. Grant it USAGE and CREATE on one."
        elif not evaluate("to_regnamespace(:schema)", schema=quote_identifier(schema)):
            if not evaluate("has_database_privilege(current_database(), 'create')"):
                yield f"The schema {schema!r} does not exist. Create it, or grant the role CREATE on the database."
        elif not evaluate("has_schema_privilege(:schema, 'usage')", schema=schema):
            yield f"Grant the role USAGE on the schema {schema!r}."
        elif status := get_table_status(connection, table):
            if missing := required.difference(status.privileges):
                yield f"Grant the role {', '.join(sorted(missing))} on the table {table}."
        elif not evaluate("has_schema_privilege(:schema, 'create')", schema=schema):
            yield f"The table {table} does not exist. Grant the role CREATE on the schema {schema!r}."

    if evaluate("current_setting('transaction_read_only')") == "on":
        yield "The server or the role is read-only. Use a primary server, without default_transaction_read_only."
        return
    table = quote_table_name(write)
    problems = list(check_table(table, write.schema, _list_required_privileges(write, reads_keys=reads_keys)))
    yield from problems
    yield from check_table(mark_rows.TABLE_NAME, None, {"SELECT", "INSERT", "DELETE"})
    if write.mode.is_keyed and not evaluate("has_database_privilege(current_database(), 'temporary')"):
        yield f"The mode {write.mode} needs a temporary table. Grant the role TEMPORARY on the database."
    if problems or not (status := get_table_status(connection, table)) or status.is_owned:
        return
    if missing_column := next((name for name in columns if name not in status.columns), None):
        yield f"The table {table} has no column {missing_column!r}. Add it, or make the role the table's owner."
    if status.lacks_replica_identity and changes_existing_rows(write):
        yield f"The table {table} is published with no primary key. Run: alter table {table} replica identity full"
    if status.is_partitioned and write.replaces_table and not write.window:
        leaves = sa.text("select relid::text from pg_partition_tree(:table) where isleaf")
        for leaf in connection.execute(leaves, {"table": table}).scalars().all():
            yield from check_table(leaf, write.schema, {"SELECT", "INSERT", "TRUNCATE"})


def _list_required_privileges(write: TableWrite, *, reads_keys: bool) -> set[str]:
    privileges = {"INSERT"}
    if reads_keys or changes_existing_rows(write):
        privileges.add("SELECT")
    if write.mode in (WriteMode.MERGE_UPSERT, WriteMode.SCD2):
        privileges.add("UPDATE")
    if write.window or write.mode is WriteMode.MERGE_OVERWRITE:
        privileges.add("DELETE")
    elif write.replaces_table:
        privileges.add("TRUNCATE")
    return privileges
