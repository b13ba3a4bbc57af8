"""The workloads on TPC-H, with polars, DuckDB and deltalake as peers."""

import json
import os
import shutil
from dataclasses import replace
from itertools import islice

from commands import Command
from harness import (
    BENCHMARKS_DIRECTORY,
    STREAMDAG,
    Benchmark,
    compute_md5,
    create_peer_command,
    run_duckdb_query,
    write_spec,
)
from tpch import PRIMARY_KEYS, create_schema, generate_table
lazy from deltalake import DeltaTable

_DUMP_STEP = ("dump_to_path", {"out-path": "out"})
_TINY_ROW_COUNT = 100


def _prepare_cleaning(directory, source_path, repeat_count):
    types = {
        "l_(orderkey|partkey|suppkey|linenumber|quantity)": {"type": "integer"},
        "l_(extendedprice|discount|tax)": {"type": "number"},
        "l_(ship|commit|receipt)date": {"type": "date"},
    }
    computed_fields = [
        {"operation": "multiply", "target": "saving", "source": ["l_extendedprice", "l_discount"]},
        {"operation": "format", "target": "label", "with": "{l_orderkey}-{l_linenumber}"},
    ]
    steps = [
        ("load", {"from": str(source_path), "name": "lineitem"}),
        ("set_types", {"types": types}),
        ("filter", {"out": [{"l_returnflag": "R"}]}),
        ("add_computed_field", {"fields": computed_fields}),
        ("delete_fields", {"fields": ["l_comment"]}),
        _DUMP_STEP,
    ]
    write_spec(directory, clean=steps)
    command = Command([STREAMDAG, "run", "./clean"], directory)
    peer_command = create_peer_command(directory, "clean.py", source_path, "peer.csv")

    def compare_results():
        return compute_md5(directory / "out" / "lineitem.csv") == peer_command.run().strip()

    return Benchmark(command, peer_command, "polars script", 2, compare_results, repeat_count)


def prepare_clean(directory, scale):
    return _prepare_cleaning(directory, generate_table("lineitem", scale), repeat_count=3)


def prepare_fused(directory, scale):
    benchmark = prepare_clean(directory, scale)
    benchmark.command.arguments.append("--fuse")
    return replace(benchmark, target_ratio=1.2)


def prepare_tiny(directory, scale):
    source_path = directory / "tiny.csv"
    with open(generate_table("lineitem", scale), "rb") as file:
        source_path.write_bytes(b"".join(islice(file, 1 + _TINY_ROW_COUNT)))
    return _prepare_cleaning(directory, source_path, repeat_count=15)


def _prepare_transform(directory, steps, query_name, source_paths, target_ratio):
    """Prepare the benchmark of `steps` and a dump.

    The peer is the query `query_name` of peers/duckdb_queries.py, which writes the same file.
    """
    write_spec(directory, work=[*steps, _DUMP_STEP])
    command = Command([STREAMDAG, "run", "./work"], directory)
    peer_command = create_peer_command(directory, "duckdb_queries.py", query_name, "peer.csv", *source_paths)

    def compare_results():
        peer_command.run()
        return compute_md5(directory / "out" / "lineitem.csv") == compute_md5(directory / "peer.csv")

    return Benchmark(command, peer_command, "DuckDB", target_ratio, compare_results)


def _create_load_step(path):
    return "load", {"from": str(path)}


def prepare_rows(directory, scale):
    """Prepare the benchmark of a Python row processor.

    The timed peer is the script of `clean`. DuckDB only provides the expected result.
    """
    lineitem_path = generate_table("lineitem", scale)
    shutil.copy(BENCHMARKS_DIRECTORY / "add_mode.py", directory)
    steps = [_create_load_step(lineitem_path), ("add_mode", {})]
    benchmark = _prepare_transform(directory, steps, "rows", [lineitem_path], target_ratio=4)
    peer_command = create_peer_command(directory, "clean.py", lineitem_path, "clean.csv")
    return replace(benchmark, peer_command=peer_command, peer_name="`clean` script")


def prepare_sort(directory, scale):
    lineitem_path = generate_table("lineitem", scale)
    steps = [_create_load_step(lineitem_path), ("sort", {"sort-by": "{l_shipdate}{l_partkey}"})]
    return _prepare_transform(directory, steps, "sort", [lineitem_path], target_ratio=1.5)


def prepare_join(directory, scale):
    orders_path = generate_table("orders", scale)
    lineitem_path = generate_table("lineitem", scale)
    parameters = {
        "source": {"name": "orders", "key": ["o_orderkey"], "delete": True},
        "target": {"name": "lineitem", "key": ["l_orderkey"]},
        "fields": dict.fromkeys(["o_custkey", "o_totalprice", "o_orderdate"]),
    }
    steps = [_create_load_step(orders_path), _create_load_step(lineitem_path), ("join", parameters)]
    return _prepare_transform(directory, steps, "join", [lineitem_path, orders_path], target_ratio=2)


def prepare_validate(directory, scale):
    paths = {table: generate_table(table, scale) for table in PRIMARY_KEYS}
    resources = [
        {"name": table, "path": path.name, "schema": create_schema(table, path)} for table, path in paths.items()
    ]
    descriptor_path = paths["region"].with_name("datapackage.json")
    descriptor_path.write_text(json.dumps({"resources": resources}))
    command = Command([STREAMDAG, "validate", descriptor_path, "--json"], directory)
    peer_command = create_peer_command(directory, "validate.py", descriptor_path)

    def compare_results():
        report = json.loads(command.run())
        row_count = sum(table["row_count"] for table in report["table_results"].values())
        return report["passes"] and peer_command.run().split() == [str(row_count), "0"]

    return Benchmark(command, peer_command, "DuckDB", 1.5, compare_results, clears_state=False)


def prepare_diff(directory, scale):
    """Prepare the benchmark of `streamdag diff` on two versions of a table.

    In the second version, about one row in a thousand is removed, one is added and one is changed.
    """
    lineitem_path = generate_table("lineitem", scale)
    source_path = directory / "lineitem.csv"
    keys = {"primaryKey": PRIMARY_KEYS["lineitem"]}
    write_spec(directory, work=[_create_load_step(source_path.name), ("set_keys", keys), _DUMP_STEP])
    for version, quantity in ((1, "l_quantity"), (2, "l_quantity + (l_partkey % 1000 = 0)::integer")):
        condition = f"l_orderkey % 997 != {version}"
        query = f"select * replace ({quantity} as l_quantity) from '{lineitem_path}' where {condition}"
        run_duckdb_query(directory, f"copy ({query}) to '{source_path}'")
        Command([STREAMDAG, "run", "./work"], directory).run()
        (directory / f"{version}.csv").hardlink_to(directory / "out" / "lineitem.csv")
    command = Command([STREAMDAG, "diff", "./work", "--json"], directory)
    peer_command = create_peer_command(directory, "diff.py", "1.csv", "2.csv")

    def compare_results():
        [table] = json.loads(command.run())["tables"]
        return [str(table[key]) for key in ("added", "removed", "changed")] == peer_command.run().split()[-3:]

    return Benchmark(command, peer_command, "DuckDB", 2, compare_results, clears_state=False)


def prepare_upsert(directory, scale):
    """Merge one row in a hundred, spread over the table. A tenth of those rows have new keys."""
    lineitem_path = generate_table("lineitem", scale)
    replacements = "l_quantity + 1 as l_quantity, l_linenumber + 10 * (l_partkey % 1000 = 0)::integer as l_linenumber"
    query = f"select * replace ({replacements}) from '{lineitem_path}' where l_partkey % 100 = 0"
    run_duckdb_query(directory, f"copy ({query}) to 'changes.csv'")
    dump_parameters = {"resource": "lineitem", "path": "initial"}
    merge_parameters = {**dump_parameters, "path": "out", "mode": "merge_upsert", "keys": PRIMARY_KEYS["lineitem"]}
    write_spec(
        directory,
        populate=[_create_load_step(lineitem_path), ("dump_to_delta", dump_parameters)],
        work=[
            ("load", {"from": "changes.csv", "name": "lineitem", "strip": False}),
            ("dump_to_delta", merge_parameters),
        ],
    )
    Command([STREAMDAG, "run", "./populate"], directory).run()

    def reset_outputs():
        """Restore both Delta tables. Otherwise a second merge would find all the changed rows in one file."""
        for name in ("out", "peer"):
            shutil.rmtree(directory / name, ignore_errors=True)
            shutil.copytree(directory / "initial", directory / name, copy_function=os.link)

    reset_outputs()
    command = Command([STREAMDAG, "run", "./work"], directory)
    peer_command = create_peer_command(directory, "upsert.py", "changes.csv", "peer")

    def hash_table(name):
        file_uris = DeltaTable(directory / name).file_uris()
        return run_duckdb_query(directory, f"select count(*), sum(hash(item)) from read_parquet({file_uris}) item")

    def compare_results():
        peer_command.run()
        return hash_table("out") == hash_table("peer")

    return Benchmark(command, peer_command, "deltalake script", 1.5, compare_results, reset_outputs=reset_outputs)


WORKLOADS = {
    "clean": prepare_clean,
    "fused": prepare_fused,
    "rows": prepare_rows,
    "sort": prepare_sort,
    "join": prepare_join,
    "validate": prepare_validate,
    "diff": prepare_diff,
    "upsert": prepare_upsert,
    "tiny": prepare_tiny,
}
