"""Random typed tables round-trip through every pair of source and destination, or the error names the field."""

import csv
import json
import os
import pickle
import random
import sqlite3
from contextlib import closing
from decimal import Decimal
from functools import partial

import openpyxl
import psycopg
import pyarrow.parquet
import pytest
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from support.project import dump, step
from support.targets import create_target
from support.typed_tables import COLUMN_TYPES, generate_columns, normalize_cells

SEEDS = range(int(os.environ.get("STREAMDAG_TEST_SEEDS", 1)))
# The only columns that a destination may reject; any other error fails the test. Each set contains those above it.
UNSUPPORTED = {
    "csv": set(),
    "json": set(),
    "jsonl": set(),
    "parquet": set(),
    "xlsx": set(),
    "sqlite": {"nul"},
    "postgresql": {"nul", "mixed_offsets", "nanoseconds"},
    "delta": {"nul", "mixed_offsets", "nanoseconds", "extreme_decimal"},
    "iceberg": {"nul", "mixed_offsets", "nanoseconds", "extreme_decimal"},
}
EMIT_ROWS = """
    import pickle
    from datapackage_pipelines.wrapper import ingest, spew

    parameters, package, _ = ingest()
    with open("origin.pickle", "rb") as file:
        fields, rows = pickle.load(file)
    resource = {"name": "origin", "path": "origin.csv", "dpp:streaming": True, "schema": {"fields": fields}}
    spew({**package, "resources": [resource]}, [rows])
"""
parse_json = partial(json.loads, parse_float=Decimal)


class PackageStore:
    def __init__(self, project, file_format):
        self.project = project
        self.format = file_format

    def create_dump_steps(self, names):
        return [dump(f"{self.format}/{'origin' if names == ['origin'] else 'copies'}", format=self.format)]

    def create_load_step(self):
        return step("load", from_=f"{self.format}/origin/datapackage.json")

    def read_rows(self, name):
        directory = f"{self.format}/{'origin' if name == 'origin' else 'copies'}"
        [resource] = [entry for entry in self.project.read_descriptor(directory)["resources"] if entry["name"] == name]
        return self.read_file(self.project / directory / resource["path"])

    def read_file(self, path):
        if self.format == "csv":
            with path.open(newline="", encoding="utf-8") as file:
                return list(csv.DictReader(file, quoting=csv.QUOTE_NOTNULL))
        if self.format == "json":
            return parse_json(path.read_bytes())
        if self.format == "jsonl":
            return list(map(parse_json, path.read_bytes().splitlines()))
        if self.format == "parquet":
            return pyarrow.parquet.read_table(path).to_pylist()
        header, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(header, map(decode_xlsx_cell, row), strict=True)) for row in rows]


def decode_xlsx_cell(cell):
    """openpyxl leaves the escapes of control characters in the text."""
    return openpyxl.utils.escape.unescape(cell) if isinstance(cell, str) else cell


class DatabaseStore:
    """The copies have their own database, so that writing them does not make the readers of the origin dirty."""

    def __init__(self, origin_url, copies_url):
        self.origin_url = origin_url
        self.copies_url = copies_url

    def create_dump_steps(self, names):
        url = self.origin_url if names == ["origin"] else self.copies_url
        return [step("dump_to_sql", engine=url, tables={name: {"resource-name": name} for name in names})]

    def create_load_step(self):
        return step("load", from_=self.origin_url, table="origin")

    def read_rows(self, name):
        url = self.origin_url if name == "origin" else self.copies_url
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
                connection.row_factory = sqlite3.Row
                return list(map(dict, connection.execute(f"select * from {name}")))
        with psycopg.connect(url, row_factory=dict_row, options="-c timezone=UTC") as connection:
            set_json_loads(parse_json, connection)
            return connection.execute(f"select * from {name}").fetchall()


class LakeStore:
    def __init__(self, lake, table_format):
        self.read_rows = lake.read_rows
        self.format = table_format

    def create_dump_steps(self, names):
        if self.format == "delta":
            return [step("dump_to_delta", resource=name, path=f"lake/{name}") for name in names]
        return [step("dump_to_iceberg", resource=name, path="lake", table=name) for name in names]

    def create_load_step(self):
        if self.format == "delta":
            return step("load", from_="lake/origin")
        return step("load", from_="lake", table="origin")


def create_store(name, project, request):
    if name == "sqlite":
        return DatabaseStore(f"sqlite:///{project / 'origin.db'}", f"sqlite:///{project / 'copies.db'}")
    if name == "postgresql":
        return DatabaseStore(*(create_target(name, project, request).database.url for _ in range(2)))
    if name in ("delta", "iceberg"):
        return LakeStore(create_target(name, project, request), name)
    return PackageStore(project, name)


def create_dump_steps(stores, table_names, seed):
    """Return a dump for every store, each after a step that removes the columns that the store does not support."""
    names = random.Random(seed).sample(list(stores), len(stores))
    steps = []
    for name in sorted(names, key=lambda name: len(UNSUPPORTED[name])):
        if UNSUPPORTED[name]:
            steps.append(step("set_types", types=dict.fromkeys(sorted(UNSUPPORTED[name])), regex=False))
        steps += stores[name].create_dump_steps(table_names)
    return steps


def write_origin(project, seed):
    columns = generate_columns(seed)
    fields = [{"name": "id", "type": "integer"}, *({"name": name, **COLUMN_TYPES[name].field} for name in columns)]
    cells_by_row = zip(*columns.values(), strict=True)
    rows = [{"id": index, **dict(zip(columns, cells, strict=True))} for index, cells in enumerate(cells_by_row)]
    project.write("origin.pickle", pickle.dumps((fields, rows)))
    return columns, project.write_script("emit_rows", EMIT_ROWS)


def find_differences(rows, columns, expected_names):
    rows = sorted(rows, key=lambda row: int(row["id"]))
    assert set(rows[0]) == {"id", *expected_names}
    for name in expected_names:
        cells = [row[name] for row in rows]
        for expected, cell in zip(columns[name], cells, strict=True):
            if normalize_cells(name, [cell]) != normalize_cells(name, [expected]):
                yield name, expected, cell


@pytest.mark.parametrize("seed", SEEDS)
def test_values_survive_every_pair_of_source_and_destination(project, request, seed):
    stores = {name: create_store(name, project, request) for name in UNSUPPORTED}
    columns, origin_step = write_origin(project, seed)
    project.environment["STREAMDAG_FUSE"] = "1"  # each process would import the libraries of its store
    project.write_pipelines(origin=[origin_step, *create_dump_steps(stores, ["origin"], seed)])
    project.run_command("run", "./origin")

    load_steps = []
    for name, store in stores.items():
        metadata = {"name": f"from_{name}", "path": f"from_{name}.csv"}
        load_steps += [store.create_load_step(), step("update_resource", resources="origin", metadata=metadata)]
    project.run(*load_steps, *create_dump_steps(stores, [f"from_{name}" for name in stores], seed))

    differences = []
    for destination, store in stores.items():
        for source in ("origin", *stores):
            names = columns.keys() - UNSUPPORTED[destination] - UNSUPPORTED.get(source, set())
            copied_rows = store.read_rows(source if source == "origin" else f"from_{source}")
            differences += [(source, destination, *cell) for cell in find_differences(copied_rows, columns, names)]
    assert not differences, "\n".join(map(repr, differences))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_unsupported_column_is_rejected_by_name(project, request, seed):
    _, origin_step = write_origin(project, seed)
    pipelines = {}
    for destination, names in UNSUPPORTED.items():
        store = create_store(destination, project, request)
        for name in names:
            renaming = step("update_resource", resources="origin", metadata={"name": name})  # a table has one writer
            steps = [origin_step, step("select_fields", fields=[name]), renaming, *store.create_dump_steps([name])]
            pipelines[f"{destination}-{name}"] = steps
    project.write_pipelines(**pipelines)
    results = project.run_json("run", "all", "--fuse", status=1)
    assert len(results) == 12
    for result in results:
        assert result["status"] == "failed"
        assert repr(result["id"].partition("-")[2]) in result["error"]
