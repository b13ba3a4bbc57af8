"""The table destinations: the steps that write and load each, and a reader that is independent of streamdag."""

from datetime import datetime

from support.project import step
from support.servers import Database, create_postgresql_database

MODES = ["overwrite", "append", "merge_upsert", "merge_overwrite", "scd2"]


class SqlTarget:
    def __init__(self, project, url):
        self.database = Database(url)
        project.environment["DPP_DB_ENGINE"] = url

    def create_dump_steps(self, **tables):
        sql_tables = {
            name: {"resource-name": "t", **{key: value for key, value in options.items() if key != "partition_by"}}
            for name, options in tables.items()
        }
        return [step("dump_to_sql", tables=sql_tables)]

    def create_load_step(self, table):
        return step("load", from_="env://DPP_DB_ENGINE", table=table, name="t")

    def read_rows(self, table):
        with self.database.engine.connect() as connection:
            rows = list(map(dict, connection.exec_driver_sql(f'select * from "{table}"').mappings()))
        for row in rows if self.database.is_sqlite else ():
            for name in row.keys() & {"at", "__valid_from", "__valid_to", "__window_since"}:
                row[name] = row[name] and datetime.fromisoformat(row[name])
        return rows


class DeltaTarget:
    def __init__(self, project):
        self.directory = project / "lake"

    def create_dump_steps(self, **tables):
        return [step("dump_to_delta", resource="t", path=f"lake/{name}", **options) for name, options in tables.items()]

    def create_load_step(self, table):
        return step("load", from_=f"lake/{table}", name="t")

    def open_table(self, name):
        from deltalake import DeltaTable

        return DeltaTable(self.directory / name)

    def read_rows(self, table):
        import pyarrow

        return pyarrow.table(self.open_table(table).scan()).to_pylist()

    def count_commits(self, table):
        return self.open_table(table).version() + 1


class IcebergTarget(DeltaTarget):
    def create_dump_steps(self, **tables):
        return [
            step("dump_to_iceberg", resource="t", path="lake", table=name, **options)
            for name, options in tables.items()
        ]

    def create_load_step(self, table):
        return step("load", from_="lake", table=table, name="t")

    def open_table(self, name):
        from pyiceberg.catalog.sql import SqlCatalog

        return SqlCatalog("default", uri=f"sqlite:///{self.directory}/catalog.db").load_table(("default", name))

    def read_rows(self, table):
        return self.open_table(table).scan().to_arrow().to_pylist()

    def count_commits(self, table):
        return len(self.open_table(table).snapshots())


def create_target(target_type, project, request):
    if target_type == "postgresql":
        return SqlTarget(project, create_postgresql_database(request.getfixturevalue("postgresql")))
    if target_type == "sqlite":
        return SqlTarget(project, f"sqlite:///{project / 'data.db'}")
    return {"delta": DeltaTarget, "iceberg": IcebergTarget}[target_type](project)
