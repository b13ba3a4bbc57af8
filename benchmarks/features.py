"""Each feature, with the fastest library call for the same task as its peer, on synthetic tables not used for tuning.

`events` has 10 million rows at scale 1. Each peer reads its input as text where that suffices, and writes `peer.csv`.
"""

import json
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from commands import Command
from harness import (
    DATA_DIRECTORY,
    STREAMDAG,
    Benchmark,
    compute_md5,
    create_python_command,
    run_duckdb_query,
    write_spec,
)

_TARGET_RATIO = 3
_RESOURCE_COUNT = 1000
# The definitions that precede the code of each peer and check.
_PRELUDE_CODE = """
import json
import sys
import polars as pl
from polars import col
lazy from python_calamine import load_workbook
source = sys.argv[1]
scan_text = lambda: pl.scan_csv(source, infer_schema=False)
scan_typed = lambda: pl.scan_csv(source, try_parse_dates=True)
amount = col("amount").cast(pl.Decimal(18, 2))
read_cells = lambda path: load_workbook(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
write_csv = lambda frame: frame.lazy().sink_csv("peer.csv", line_terminator="\\r\\n")
"""
_WRITE_SQLITE_CODE = """
import csv, sqlite3
rows = csv.reader(open(source))
database = sqlite3.connect('peer.db')
database.executescript(f"drop table if exists t; create table t ({', '.join(next(rows))})")
database.executemany('insert into t values (?, ?, ?, ?, ?, ?)', rows)
database.commit()"""
_CHECK_SQLITE_CODE = """
import sqlite3
for name in ('out', 'peer'):
    print(*sqlite3.connect(f'{name}.db').execute('select count(*) from t').fetchone())"""
_WRITE_ZIP_CODE = """
import zipfile
with zipfile.ZipFile('peer.zip', 'w', zipfile.ZIP_DEFLATED) as archive, archive.open('t.csv', 'w') as file:
    scan_text().sink_csv(file, line_terminator='\\r\\n')"""
_CHECK_ZIP_CODE = """
import zipfile
print(*(zipfile.ZipFile(f'{name}.zip').getinfo('t.csv').CRC for name in ('out', 'peer')))"""
_COPY_RESOURCES_CODE = f"""
import polars as pl
for index in range({_RESOURCE_COUNT}):
    frame = pl.read_csv(f't{{index}}.csv')
    frame['id'].is_unique()
    frame.write_csv(f'peer{{index}}.csv')"""
_FLOW_MODULE_CODE = """
from dataflows import Flow
def flow(*_):
    return Flow(lambda row: row.update(city=row["city"].upper()))
"""
_RUN_FLOW_CODE = """
import dataflows, uppercase_city
dataflows.Flow(dataflows.load(source), uppercase_city.flow(), dataflows.dump_to_path('peer')).process()"""
_CHECK_FLOW_CODE = """
import glob
print(*(len(pl.read_csv(*glob.glob(f'{name}/*.csv'))) for name in ('out', 'peer')))"""

_CITY_SQL = "['Paris', 'São Paulo', 'Washington, D.C.', 'Tōkyō', 'Oslo'][(hash(i, 1) % 5 + 1)::integer]"
_EVENT_COLUMNS = f"""
    i as id, 'u' || hash(i) % 100000 as person, {_CITY_SQL} as city,
    (hash(i, 2) % 100000 / 100)::decimal(9, 2) as amount,
    date '2020-01-01' + (hash(i, 3) % 1500)::integer as day, hash(i, 4) % 20 as copies"""
# For each table: its columns, as SQL expressions of the row index `i`, and its row count at scale 1.
_TABLES = {
    "events": (_EVENT_COLUMNS, 10_000_000),
    "few": (_EVENT_COLUMNS, 100),
    "sheet": (_EVENT_COLUMNS, 1_000_000),
    "wide": (", ".join(f"hash(i, {n}) % 1000 as c{n}" for n in range(2000)), 50_000),
    "long-text": ("i as id, trim(repeat(md5(i::text) || ' ', 600)) as body", 25_000),
    "nulls": (", ".join(["i as id", *(f"if(hash(i, {n}) % 20 = 0, i, null) as c{n}" for n in range(30))]), 5_000_000),
    "newlines": ("i as id, 'one' || chr(10) || 'two \"' || i || '\"' as note, hash(i) % 20 as copies", 10_000_000),
}


class _Feature(NamedTuple):
    table_name: str = "events"
    input_suffix: str = "csv"
    steps: tuple = ()  # between the load and the dump
    dump_step: tuple = ("dump_to_path", {"out-path": "out"})
    peer_code: str = "write_csv(scan_text())"
    # Prints a count or a digest of streamdag's output and of the peer's. If it is None, the bytes must be equal.
    check_code: str | None = None


def _create_script_command(directory, code, source_path):
    return create_python_command(directory, f"{_PRELUDE_CODE}\n{code}", source_path)


def _generate_table(name, scale, suffix="csv"):
    """Generate the table `name` once, in the format of `suffix`, and return its path."""
    columns, row_count = _TABLES[name]
    if name != "few":
        row_count = int(row_count * scale)
    directory = DATA_DIRECTORY / "features"
    path = directory / f"{name}-{row_count}.{suffix}"
    if path.exists():
        return path
    directory.mkdir(exist_ok=True)
    temporary_path = directory / f"temporary.{suffix}"
    if suffix == "xlsx":
        code = f"scan_typed().collect().write_excel({str(temporary_path)!r})"
        _create_script_command(directory, code, _generate_table(name, scale)).run()
    elif suffix == "db":
        code = _WRITE_SQLITE_CODE.replace("peer.db", temporary_path.name)
        _create_script_command(directory, code, _generate_table(name, scale)).run()
    else:
        query = f"select {columns} from range({row_count}) numbers(i)"
        options = {"json": "(array)", "jsonl": "(format json)"}.get(suffix, "")
        run_duckdb_query(directory, f"copy ({query}) to '{temporary_path}' {options}")
    return temporary_path.rename(path)


def _create_benchmark(directory, peer_command, compare_results):
    command = Command([STREAMDAG, "run", "./work"], directory)
    return Benchmark(command, peer_command, "library", _TARGET_RATIO, compare_results, repeat_count=1)


def prepare_feature(feature, directory, scale):
    path = _generate_table(feature.table_name, scale, feature.input_suffix)
    source = {"from": f"sqlite:///{path}", "table": "t"} if feature.input_suffix == "db" else {"from": str(path)}
    write_spec(directory, work=[("load", {**source, "name": "t"}), *feature.steps, feature.dump_step])

    def compare_results():
        if not feature.check_code:
            return compute_md5(next(directory.glob("out/**/t.csv"))) == compute_md5(directory / "peer.csv")
        actual, expected = _create_script_command(directory, feature.check_code, path).run().split()
        return actual == expected and expected != "0"

    return _create_benchmark(directory, _create_script_command(directory, feature.peer_code, path), compare_results)


def prepare_many_resources(directory, scale):
    contents = {f"t{index}": f"id,value\r\n1,{index}\r\n2,x\r\n".encode() for index in range(_RESOURCE_COUNT)}
    for name, content in contents.items():
        (directory / f"{name}.csv").write_bytes(content)
    schema = {"fields": [{"name": "id", "type": "integer"}, {"name": "value"}], "primaryKey": ["id"]}
    resources = [{"name": name, "path": f"{name}.csv", "schema": schema} for name in contents]
    (directory / "datapackage.json").write_text(json.dumps({"name": "many", "resources": resources}))
    write_spec(directory, work=[("load", {"from": "datapackage.json"}), ("dump_to_path", {"out-path": "out"})])

    def compare_results():
        return all((directory / f"out/{name}.csv").read_bytes() == content for name, content in contents.items())

    return _create_benchmark(directory, create_python_command(directory, _COPY_RESOURCES_CODE), compare_results)


def prepare_python_api(table_name, directory, scale):
    benchmark = prepare_feature(_Feature(table_name), directory, scale)
    code = "import streamdag, sys; sys.stderr = sys.stdout; streamdag.run('./work')"
    return replace(benchmark, command=create_python_command(directory, code))


def prepare_many_steps_fused(directory, scale):
    benchmark = prepare_feature(_FEATURES["36-steps"], directory, scale)
    benchmark.command.arguments.append("--fuse")
    return benchmark


def prepare_cached_load(directory, scale):
    """Prepare the benchmark of a cached `load` step. The first run, which is not timed, populates the cache."""
    benchmark = prepare_feature(_Feature(), directory, scale)
    _replace_in_spec(directory, "- run: load", "- cache: true\n    run: load")
    return benchmark


def prepare_flow(directory, scale):
    """Prepare the benchmark of a `flow` step. The peer runs the same function in dataflows alone."""
    (directory / "uppercase_city.py").write_text(_FLOW_MODULE_CODE)
    feature = _Feature("sheet", steps=(("uppercase_city", {}),), peer_code=_RUN_FLOW_CODE, check_code=_CHECK_FLOW_CODE)
    benchmark = prepare_feature(feature, directory, scale / 10)
    _replace_in_spec(directory, "run: uppercase_city", "flow: uppercase_city")
    return benchmark


def _replace_in_spec(directory, old_text, new_text):
    spec_path = directory / "pipeline-spec.yaml"
    spec_path.write_text(spec_path.read_text().replace(old_text, new_text))


def _create_row_count_check(read_function, suffix):
    return f"print(len({read_function}('out/t.{suffix}')), len({read_function}('peer.{suffix}')))"


def _strip_underscores(parameters):
    """Rename `in_` to `in`, and `with_` to `with`."""
    return {key.rstrip("_"): value for key, value in parameters.items()}


def _define_step(processor, peer_expression, check_code=None, **parameters):
    step = (processor, _strip_underscores(parameters))
    return _Feature(steps=(step,), peer_code=f"write_csv({peer_expression})", check_code=check_code)


def _define_computed_field(column_expression, check_code=None, **field):
    peer_expression = f"scan_text().with_columns(new={column_expression})"
    fields = [{"target": "new", **_strip_underscores(field)}]
    return _define_step("add_computed_field", peer_expression, check_code, fields=fields)


def _define_reader(suffix, peer_expression, table_name="events"):
    return _Feature(table_name, suffix, peer_code=f"write_csv({peer_expression})", check_code=_CHECK_CSV_CODE)


def _define_writer(suffix, write_method, read_function, table_name="events"):
    return _Feature(
        table_name,
        dump_step=("dump_to_path", {"out-path": "out", "format": suffix}),
        peer_code=f"scan_typed().{write_method}('peer.{suffix}')",
        check_code=_create_row_count_check(read_function, suffix),
    )


_CHECK_CSV_CODE = _create_row_count_check("pl.read_csv", "csv")
_TOTALS_EXPRESSION = "scan_text().group_by('person').agg(amount.sum()).sort('person')"
_FEATURES = {
    **{f"copy-{name}": _Feature(name) for name in _TABLES if name != "sheet"},
    "set_types": _define_step(
        "set_types", "scan_text().with_columns(amount, col('day').str.to_date(), col('id').cast(int))"
    ),
    "set_keys": _define_step(
        "set_keys", "(frame := scan_text().collect(), frame['id'].is_unique().all())[0]", primaryKey=["id"]
    ),
    "filter": _define_step("filter", "scan_text().filter(col('city') == 'Oslo')", in_=[{"city": "Oslo"}]),
    "sum": _define_computed_field("amount + col('copies').cast(int)", operation="sum", source=["amount", "copies"]),
    "avg": _define_computed_field(
        "(amount + col('copies').cast(int)) / 2", _CHECK_CSV_CODE, operation="avg", source=["amount", "copies"]
    ),
    "format": _define_computed_field("col('copies').str.zfill(3)", operation="format", with_="{copies:03d}"),
    "find_replace": _define_step(
        "find_replace",
        "scan_text().with_columns(col('person').str.replace_all('^u([0-9])', 'p$1'))",
        fields=[{"name": "person", "patterns": [{"find": "^u([0-9])", "replace": r"p\1"}]}],
    ),
    "rename_fields": _define_step("rename_fields", "scan_text().rename({'city': 'town'})", fields={"city": "town"}),
    "select_fields": _define_step("select_fields", "scan_text().select('id', 'city')", fields=["id", "city"]),
    "deduplicate": _define_step(
        "deduplicate", "scan_text().unique('person', keep='first', maintain_order=True)", keys=["person"]
    ),
    "sort": _define_step("sort", "scan_text().sort('person', maintain_order=True)", sort_by=["person"]),
    "group": _define_step(
        "join",
        _TOTALS_EXPRESSION,
        source={"name": "t", "key": ["person"]},
        target={"name": "t", "key": None},
        fields={"person": None, "amount": {"aggregate": "sum"}},
    ),
    "sql": _define_step(
        "sql", _TOTALS_EXPRESSION, name="t", query="select person, sum(amount) as amount from t group by 1 order by 1"
    ),
    "unpivot": _define_step(
        "unpivot",
        "scan_text().unpivot(['person', 'city'], index=['id', 'amount', 'day', 'copies'])",
        _CHECK_CSV_CODE,
        unpivot=[{"name": "(person|city)", "keys": {"variable": r"\1"}}],
        extraKeyFields=[{"name": "variable", "type": "string"}],
        extraValueField={"name": "value", "type": "string"},
    ),
    "concatenate": _define_step(
        "concatenate",
        "scan_text().select('id', 'city')",
        target={"name": "t", "path": "t.csv"},
        fields={"id": [], "city": []},
    ),
    "36-steps": _Feature(steps=tuple(("update_package", {"title": str(index)}) for index in range(34))),
    "read-parquet": _define_reader("parquet", "pl.scan_parquet(source)"),
    "read-jsonl": _define_reader("jsonl", "pl.scan_ndjson(source)"),
    "read-json": _define_reader("json", "pl.read_json(source)", "sheet"),
    "read-xlsx": _define_reader("xlsx", "pl.DataFrame(read_cells(source)[1:], orient='row')", "sheet"),
    "read-gz": _define_reader("csv.gz", "scan_text()"),
    "read-sqlite": _define_reader(
        "db", "pl.read_database('select * from t', __import__('sqlite3').connect(source))", "sheet"
    ),
    "write-zip": _Feature(
        dump_step=("dump_to_zip", {"out-file": "out.zip"}), peer_code=_WRITE_ZIP_CODE, check_code=_CHECK_ZIP_CODE
    ),
    "write-delta": _Feature(
        dump_step=("dump_to_delta", {"resource": "t", "path": "out"}),
        peer_code="scan_typed().sink_delta('peer', mode='overwrite')",
        check_code="print(*(pl.scan_delta(name).select(pl.len()).collect().item() for name in ('out', 'peer')))",
    ),
    "write-parquet": _define_writer("parquet", "sink_parquet", "pl.read_parquet"),
    "write-jsonl": _define_writer("jsonl", "sink_ndjson", "pl.read_ndjson"),
    "write-json": _define_writer("json", "collect().write_json", "pl.read_json", "sheet"),
    "write-xlsx": _define_writer("xlsx", "collect().write_excel", "read_cells", "sheet"),
    "write-sqlite": _Feature(
        "sheet",
        dump_step=("dump_to_sql", {"engine": "sqlite:///out.db", "tables": {"t": {"resource-name": "t"}}}),
        peer_code=_WRITE_SQLITE_CODE,
        check_code=_CHECK_SQLITE_CODE,
    ),
}
WORKLOADS = {
    **{f"feature:{name}": partial(prepare_feature, feature) for name, feature in _FEATURES.items()},
    "feature:36-steps-fused": prepare_many_steps_fused,
    "feature:1000-resources": prepare_many_resources,
    "feature:cache": prepare_cached_load,
    "feature:flow": prepare_flow,
    **{f"feature:python-{name}": partial(prepare_python_api, name) for name in ("few", "events")},
}
