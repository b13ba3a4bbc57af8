"""The targets, which are read and changed without streamdag.

A target has `create_dump_step`, `read_rows`, `empty`, `drop`, `back_up` and `restore`. To add one, list its class in
TARGET_CLASSES. `history_share` is its relative number of histories in the campaign, which is lower if it is slow.
"""

import shutil
import sqlite3
from contextlib import closing
from itertools import count

lazy import psycopg
lazy import pyarrow
lazy from deltalake import DeltaTable
lazy from pyiceberg.catalog.sql import SqlCatalog

from support.project import step

TABLE = "t"
QUARANTINE_TABLE = "t_rejected"


def read_directory(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def replace_directory(directory, files):
    shutil.rmtree(directory, ignore_errors=True)
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


class LocalTarget:
    """A target in a directory that moves with the project."""

    def __init__(self, project, services):
        self.project = project

    @property
    def directory(self):
        return self.project / "target"

    def back_up(self):
        return read_directory(self.directory)

    def restore(self, backup):
        replace_directory(self.directory, backup)


class SqlTarget:
    """Subclasses define `url`, `connect` and `list_tables`."""

    def create_dump_step(self, options):
        return step("dump_to_sql", engine=self.url, tables={TABLE: {"resource-name": "t", **options}})

    def execute(self, statement):
        with closing(self.connect()) as connection:
            cursor = connection.execute(statement)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor] if names else None

    def read_rows(self, table):
        return self.execute(f"select * from {table}") if table in self.list_tables() else []

    def empty(self, table):
        if table in self.list_tables():
            self.execute(f"delete from {table}")

    def drop(self, table):
        if table in self.list_tables():
            self.execute(f"drop table {table}")


class SqliteTarget(SqlTarget, LocalTarget):
    history_share = 10
    url = "sqlite:///target/data.db"

    def connect(self):
        return sqlite3.connect(self.directory / "data.db", autocommit=True)

    def list_tables(self):
        if not (self.directory / "data.db").exists():
            return []
        return [row["name"] for row in self.execute("select name from sqlite_schema")]


class PostgresqlTarget(SqlTarget):
    history_share = 4

    def __init__(self, project, services):
        """Empty the database that all histories of this process share. A backup is another schema in it."""
        self.url = project.environment["DPP_DB_ENGINE"] = services.postgresql_url
        self._backup_numbers = count()
        for row in self.execute("select nspname from pg_namespace where nspname ~ '^(public|backup_)'"):
            self.execute(f"drop schema {row['nspname']} cascade")
        self.execute("create schema public")

    def create_dump_step(self, options):
        return step("dump_to_sql", tables={TABLE: {"resource-name": "t", **options}})

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def list_tables(self, schema="public"):
        return [row["tablename"] for row in self.execute(f"select * from pg_tables where schemaname = '{schema}'")]

    def back_up(self):
        schema = f"backup_{next(self._backup_numbers)}"
        self._copy_schema("public", schema)
        return schema

    def restore(self, backup):
        self._copy_schema(backup, "public")

    def _copy_schema(self, source, destination):
        statements = [f"drop schema if exists {destination} cascade", f"create schema {destination}"]
        for table in self.list_tables(source):
            statements.append(f"create table {destination}.{table} (like {source}.{table} including all)")
            statements.append(f"insert into {destination}.{table} select * from {source}.{table}")
        self.execute("; ".join(statements))


class DeltaTarget(LocalTarget):
    history_share = 4

    def create_dump_step(self, options):
        return step("dump_to_delta", resource="t", path=f"target/{TABLE}", **options)

    def open_table(self, table):
        return DeltaTable(self.directory / table) if any(self.directory.glob(f"{table}/_delta_log/*.json")) else None

    def read_rows(self, table):
        return pyarrow.table(opened.scan()).to_pylist() if (opened := self.open_table(table)) else []

    def empty(self, table):
        if opened := self.open_table(table):
            opened.delete()

    def drop(self, table):
        shutil.rmtree(self.directory / table, ignore_errors=True)


class IcebergTarget(DeltaTarget):
    history_share = 2

    @property
    def directory(self):
        """The warehouse, which is outside the project because Iceberg's metadata has absolute paths."""
        return self.project.root.parent / "warehouse"

    def create_dump_step(self, options):
        return step("dump_to_iceberg", resource="t", path=str(self.directory), table=TABLE, **options)

    def open_table(self, table):
        if not (self.directory / "catalog.db").exists():
            return None
        with SqlCatalog("default", uri=f"sqlite:///{self.directory}/catalog.db") as catalog:
            return catalog.load_table(("default", table)) if catalog.table_exists(("default", table)) else None

    def read_rows(self, table):
        return opened.scan().to_arrow().to_pylist() if (opened := self.open_table(table)) else []

    def empty(self, table):
        if self.read_rows(table):
            self.open_table(table).delete()

    def drop(self, table):
        if opened := self.open_table(table):
            opened.catalog.drop_table(opened.name())


TARGET_CLASSES = frozendict(sqlite=SqliteTarget, postgresql=PostgresqlTarget, delta=DeltaTarget, iceberg=IcebergTarget)
