"""The exact copy of a PostgreSQL table: a line of JSON with its definition, followed by its rows in COPY's text format.

A restored table is altered in place, like an overwritten one, so its views and grants remain.
"""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from psycopg.sql import Literal

from streamdag.connectors.sql.bulk import BulkDatabase, quote_names, quote_table_name
from streamdag.connectors.sql.database import MANAGED_NAME_PREFIX
from streamdag.connectors.sql.postgresql_freezing import (
    COPY_BLOCK_BYTES,
    freeze_rows,
    select_table_tree,
    suspend_dependants,
)
from streamdag.model.codec import decode_record, encode_record
from streamdag.model.identifiers import quote_identifier
from streamdag.model.table_loads import TableLoad, TableWrite

# With these, the text of each value is exact in any session, and a policy that hides rows is an error.
_BACKUP_SETTINGS = """
set transaction isolation level repeatable read; set local client_encoding = 'UTF8'; set local datestyle = 'ISO';
set local intervalstyle = 'iso_8601'; set local extra_float_digits = 3; set local row_security = off
"""
_COLUMNS = """
select attname, format_type(atttypid, atttypmod) || case when attcollation = typcollation then ''
        else ' collate ' || attcollation::regcollation::text end,
    attnotnull, pg_get_expr(adbin, adrelid), attidentity::text, attgenerated::text, col_description(attrelid, attnum),
    sequence_name,
    (select last_value from pg_sequences where format('%I.%I', schemaname, sequencename) = sequence_name),
    exists (select from pg_depend where (refobjid, refobjsubid) = (attrelid, attnum) and deptype = 'n'
        and classid not in ('pg_constraint'::regclass, 'pg_attrdef'::regclass))
from pg_attribute join pg_type on pg_type.oid = atttypid
    left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum),
    pg_get_serial_sequence(attrelid::regclass::text, attname) as sequence_name
where attrelid = {table} and attnum > 0 and not attisdropped order by attnum
"""
_CONSTRAINTS = """
select conname, pg_get_constraintdef(oid) from pg_constraint
where conrelid = {table} and contype in ('c', 'f', 'p', 'u', 'x') and conislocal
"""
_INDEXES = """
select indexrelid::regclass::text, pg_get_indexdef(indexrelid) from pg_index where indrelid = {table}
    and not exists (select from pg_constraint where (conindid, conrelid) = (indexrelid, indrelid) and contype != 'f')
"""


class _Column(NamedTuple):
    name: str
    type: str  # with its collation
    is_required: bool
    expression: str | None  # its default, or the value of a generated column
    identity: str  # pg_attribute's code
    generated: str  # pg_attribute's code
    comment: str | None
    sequence: str | None
    last_value: int | None  # of `sequence`
    has_dependants: bool  # such as a view, which prevents dropping it


class _Definition(NamedTuple):
    columns: list[_Column]
    constraints: dict[str, str]  # by name
    indexes: dict[str, str]  # the statement that creates each, by its quoted name

    @property
    def stored_columns(self) -> str:
        return quote_names(column.name for column in self.columns if not column.generated)


def write_backup(database: BulkDatabase, write: TableWrite, path: Path) -> int:
    """Copy the table of `write` to `path`, and return its row count."""
    database.execute(_BACKUP_SETTINGS)
    definition = _read_definition(database, write)
    cursor = database.connection.connection.driver_connection.cursor()
    statement = f"copy (select {definition.stored_columns} from {quote_table_name(write)}) to stdout"
    with path.open("wb") as file, cursor.copy(statement) as rows:
        file.write(json.dumps(encode_record(definition)).encode() + b"\n")
        file.writelines(rows)
    return int(cursor.rowcount)


def restore_backups(database: BulkDatabase, loads: Sequence[TableLoad]) -> None:
    """Give the table of each of `loads` the definition and the rows of its backup."""
    tables = list(map(quote_table_name, loads))
    with ExitStack() as stack:
        files = [stack.enter_context(open(load.rows_path, "rb")) for load in loads]
        definitions = [decode_record(json.loads(file.readline()), _Definition) for file in files]
        for load in loads:
            if database.find_table(load) is None:
                database.execute(f"create table {quote_table_name(load)} ()")
            for name in _read_definition(database, load).constraints:
                if name.startswith(MANAGED_NAME_PREFIX):
                    database.alter_table(load, f"drop constraint {quote_identifier(name)}")
        with suspend_dependants(database, " union ".join(map(select_table_tree, tables))):
            database.execute(f"truncate {', '.join(tables)}")
            for load, definition, file in zip(loads, definitions, files, strict=True):
                _restore_columns(database, load, definition)
                cursor = database.connection.connection.driver_connection.cursor()
                with cursor.copy(f"copy {quote_table_name(load)} ({definition.stored_columns}) from stdin") as sink:
                    shutil.copyfileobj(file, sink, COPY_BLOCK_BYTES)
                database.execute("set constraints all immediate")  # a pending check would prevent ALTER TABLE
                _add_constraints(database, load, definition, foreign_keys=False)
    for load, definition in zip(loads, definitions, strict=True):
        freeze_rows(database, quote_table_name(load), Path(load.rows_path).parent)
        _add_constraints(database, load, definition, foreign_keys=True)


def _read_definition(database: BulkDatabase, write: TableWrite) -> _Definition:
    table = f"{Literal(quote_table_name(write)).as_string()}::regclass"
    columns, constraints, indexes = (
        database.execute(query.format(table=table)).fetchall() for query in (_COLUMNS, _CONSTRAINTS, _INDEXES)
    )
    return _Definition(list(map(_Column._make, columns)), dict(constraints), dict(indexes))


def _restore_columns(database: BulkDatabase, load: TableLoad, saved: _Definition) -> None:
    """Give the empty table the `saved` columns, and drop the key and the indexes that an overwrite added."""
    current = _read_definition(database, load)
    for name, clause in current.constraints.items():
        if clause.startswith("PRIMARY KEY") and saved.constraints.get(name) != clause:
            database.alter_table(load, f"drop constraint {quote_identifier(name)}")
    for name in current.indexes.keys() - saved.indexes.keys():
        if name.rpartition(".")[2].startswith(MANAGED_NAME_PREFIX):
            database.execute(f"drop index {name}")
    saved_names = [column.name for column in saved.columns]
    retained: dict[str, _Column] = {}
    for column in current.columns:
        # A column can only be added last, so one that is out of order is dropped and added again.
        is_in_order = [*retained, column.name] == saved_names[: len(retained) + 1]
        if is_in_order or (column.has_dependants and column.name in saved_names):
            retained[column.name] = column
        else:
            database.alter_table(load, f"drop {quote_identifier(column.name)}")
    for column in saved.columns:
        for statement in _plan_column(quote_table_name(load), column, retained.get(column.name)):
            database.execute(statement)


def _plan_column(table: str, saved: _Column, current: _Column | None) -> Iterator[str]:
    """Yield the statements that turn `current`, which is None for a missing column, into `saved`."""
    name = quote_identifier(saved.name)
    alter = f"alter table {table} alter {name}"
    if current is None:
        storage = "stored" if saved.generated == "s" else "virtual"
        generation = f"generated always as ({saved.expression}) {storage}" if saved.generated else ""
        yield f"alter table {table} add {name} {saved.type} {generation}"
        expression = saved.expression if saved.generated else None
        current = saved._replace(is_required=False, expression=expression, identity="", comment=None, sequence=None)
    elif current.type != saved.type:
        yield f"{alter} type {saved.type} using null"
    if current.is_required != saved.is_required:
        yield f"{alter} {'set' if saved.is_required else 'drop'} not null"
    if saved.sequence and not current.sequence:
        if saved.identity:
            yield f"{alter} add generated {'always' if saved.identity == 'a' else 'by default'} as identity"
        else:
            yield f"create sequence if not exists {saved.sequence} owned by {table}.{name}"
        if saved.last_value is not None:
            arguments = ", ".join(Literal(text).as_string() for text in (table, saved.name))
            yield f"select setval(pg_get_serial_sequence({arguments}), {saved.last_value})"
    if saved.expression and saved.expression != current.expression:
        yield f"{alter} set default {saved.expression}"
    if saved.comment and not current.comment:
        yield f"comment on column {table}.{name} is {Literal(saved.comment).as_string()}"


def _add_constraints(database: BulkDatabase, load: TableLoad, saved: _Definition, *, foreign_keys: bool) -> None:
    """Add the missing indexes, and the missing constraints that are, or that are not, `foreign_keys`."""
    current = _read_definition(database, load)
    for name, clause in saved.constraints.items():
        if name not in current.constraints and _is_foreign_key(clause) == foreign_keys:
            database.alter_table(load, f"add constraint {quote_identifier(name)} {clause}")
    for name, statement in saved.indexes.items():
        if name not in current.indexes:
            database.execute(statement)


def _is_foreign_key(clause: str) -> bool:
    return clause.startswith("FOREIGN KEY")
