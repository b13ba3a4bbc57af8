import gzip

import pytest

from support.project import REPOSITORY, assert_error, dump, load, set_types, step

IMPORTS = "from datapackage_pipelines.wrapper import ingest, spew\n"
EMIT_FUNCTION = f"""{IMPORTS}
from datapackage_pipelines.utilities.resources import PROP_STREAMING
def emit_tables(*tables, type="any"):
    package = ingest().datapackage
    for number in range(len(tables)):
        schema = {{"fields": [{{"name": "v", "type": type}}]}}
        package["resources"].append({{"name": "t" + "t" * number, PROP_STREAMING: True, "schema": schema}})
    spew(package, tables)
"""


def test_random_rows_cross_real_processes_unchanged(project):
    prefix = "import support.random_values as values\n"
    source = project.write_script(
        "source", EMIT_FUNCTION + prefix + "emit_tables(*map(values.generate_rows, range(40)))"
    )
    check = f"""{IMPORTS}import support.random_values as values
_, package, resources = ingest()
expected = [values.to_exact_reprs(values.generate_rows(seed)) for seed in range(40)]
matches = [values.to_exact_reprs(rows) == expected[seed] for seed, rows in enumerate(resources)]
spew({{}}, [], {{"match_count": sum(matches)}})"""
    steps = [project.write_row_script("lazy", "row.get('a')"), project.write_row_script("copy_row", "row = dict(row)")]
    steps += [step("update_package"), project.write_script("check", check)]
    assert '{"match_count": 40}' in project.run(source, *steps, environment={"PYTHONPATH": str(REPOSITORY / "tests")})


@pytest.mark.parametrize(
    ("earlier_steps", "expected"),
    [
        ([], ["['1', '1.50', '2020-01-31', 'a']", "['2', '', '', '']"]),
        ([step("filter", out=[{"n": 5}])], ["['1', '1.50', '2020-01-31', 'a']", "['2', '', '', '']"]),
        ([set_types(n="integer")], ["[1, '1.50', '2020-01-31', 'a']", "[2, '', '', '']"]),
        ([dump()], ["[1, Decimal('1.50'), datetime.date(2020, 1, 31), 'a']", "[2, None, None, None]"]),
    ],
)
def test_step_receives_the_same_values_as_in_dpp(project, earlier_steps, expected):
    project.write("t.csv", "n,x,d,s\n1,1.50,2020-01-31,a\n2,,,\n")
    output = project.run(load(), *earlier_steps, project.write_row_script("show", "print(list(row.values()))"))
    assert [line.partition("show: ")[2] for line in output.splitlines() if "show: " in line] == expected


def test_resources_may_be_read_out_of_order_or_partially(project):
    source = project.write_script(
        "source", EMIT_FUNCTION + "emit_tables(*([{'v': 10 * t + n} for n in range(3)] for t in range(3)))"
    )
    shuffle = (
        IMPORTS + "_, package, resources = ingest()\na, b, c = resources\nnext(a)\nspew(package, [c, a, [next(b)]])"
    )
    project.run(source, project.write_script("shuffle", shuffle), dump())
    assert [project.read_output(name).split()[1:] for name in ("t", "tt", "ttt")] == [
        ["20", "21", "22"],
        ["1", "2"],
        ["10"],
    ]


def test_step_subclasses_are_sent_as_builtin_types(project):
    rows = """
from collections import defaultdict, namedtuple
Point = namedtuple("Point", "x y")
emit_tables([{"v": [Point(1, 2), defaultdict(lambda: 0, a=1)]}], type="array")"""
    project.run(project.write_script("source", EMIT_FUNCTION + rows), dump())
    assert project.read_output() == 'v\n"[[1, 2], {""a"": 1}]"\n'


def test_explicit_spew_in_context_sends_stats_and_calls_finalizer(project):
    project.write("t.csv", "a\n1\n2\n")
    count = project.write_row_script("count", "stats['row_count'] = index + 1")
    body = "with ingest() as c:\n    spew(c.datapackage, c.resource_iterator, c.parameters, lambda: print('final'))"
    project.write_script("last", IMPORTS + body)
    output = project.run(load(), count, step("last", parameter=1))
    assert '{"row_count": 2, "parameter": 1}' in output
    assert "last: final" in output


def test_exit_runs_atexit_functions_and_closes_files(project):
    body = """import atexit, gzip, sys
log = gzip.open("log.gz", "wt")
log.write("never closed")
atexit.register(print, "at exit")
spew(*list(ingest())[1:])
sys.exit(0)"""
    assert "at exit" in project.run(project.write_script("unclosed_file", IMPORTS + body))
    assert gzip.decompress((project / "log.gz").read_bytes()) == b"never closed"


def test_alias_takes_precedence_over_installed_dpp(project):
    project.write("datapackage_pipelines/__init__.py", "raise SystemExit('the installed dpp')")
    assert project.transform_csv("a\n1\n", project.write_row_script("add", "row['a'] += '0'")) == "a\n10\n"


@pytest.mark.parametrize(
    ("body", "code", "expected_text"),
    [
        ("ingest()", "no-output-stream", "spew"),
        ("_, p, r = ingest()\nspew(p, [])", "resource-count-mismatch", "for 0"),
        ("_, p, r = ingest()\nspew(p, [[], []])", "resource-count-mismatch", "for 2"),
        ("_, p, r = ingest()\nspew(p, [[[1]]])", "invalid-row", "[1]"),
        ("_, p, r = ingest()\nspew(p, [[{'a': lambda: 1}]])", "unserializable-value", "'a'"),
        ("_, p, r = ingest()\nspew(None, r)", "invalid-descriptor", "dict"),
        (
            "_, p, r = ingest()\np['resources'][0]['schema']['fields'][0]['type'] = 'int'\nspew(p, r)",
            "invalid-descriptor",
            "'integer'",
        ),
        ("_, p, r = ingest()\nspew(p, r)\nraise SystemExit(3)", "user-code", "exit(3)"),
        ("with ingest():\n    1 / 0", "user-code", 'File "faulty.py", line 3'),
        ("def (", "user-code", "SyntaxError"),
    ],
)
def test_error_names_the_faulty_step(project, body, code, expected_text):
    output = project.run_expecting_error("a\n1\n", project.write_script("faulty", IMPORTS + body))
    assert_error(output, code, "Step 2, faulty (pipeline-spec.yaml, line 7)", expected_text)
    assert "streamdag/" not in output


def test_validate_checks_input_without_casting_it(project):
    show = {**project.write_row_script("show", "print(repr(row['a']))"), "validate": True}
    project.write("t.csv", "a\n1\n")
    assert "show: '1'" in project.run(load(), show)
    output = project.run_failing(load(), project.write_row_script("corrupt", "row['a'] = 'x'"), show)
    assert_error(output, "cast-failed", "Step 3, show", "row 1 (t.csv, line 2)", "'a'", "'x'", "integer")


def test_step_may_rewrite_text_whose_format_was_inferred(project):
    fix = project.write_row_script("fix", "row['x'] = row['x'].replace(',', '.'); row['zip'] = int(row['zip'])")
    assert project.transform_csv("x;zip\n1,5;01\n", fix) == "x,zip\n1.5,1\n"


def test_slow_source_is_flushed_on_timer(project):
    slow = """
import os, time
def generate_rows():
    yield {"v": 1}
    for _ in range(2000):
        if os.path.exists("marker"):
            return (yield {"v": 2})
        time.sleep(0.01)
emit_tables(generate_rows())"""
    project.run(
        project.write_script("slow", EMIT_FUNCTION + slow),
        project.write_row_script("create_marker", "open('marker', 'w').close()"),
        dump(),
    )
    assert project.read_output() == "v\n1\n2\n"


def test_slow_step_applies_backpressure_to_source(project):
    fast = """
def generate_rows():
    for number in range(2000):
        open("produced", "a").write(".")
        yield {"v": "x" * 100_000}
emit_tables(generate_rows())"""
    slow = project.write_row_script(
        "slow", "if not index: time.sleep(1.5); stats['produced'] = os.path.getsize('produced')"
    )
    project.write_pipelines(p=[project.write_script("fast", EMIT_FUNCTION + fast), slow])
    assert project.run_json("run", "p")[0]["stats"]["produced"] < 500


def test_spawned_process_can_import_alias(project):
    body = """import multiprocessing
def double(n): return 2 * n
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spew(*list(ingest())[1:], {"doubled": pool.map(double, [21])})"""
    assert '{"doubled": [42]}' in project.run(project.write_script("pool", IMPORTS + body), timeout="60s")


def test_object_of_unimportable_class_is_an_error(project):
    project.write_script(
        "lib/shapes", "import collections\nPoint = collections.namedtuple('Point', 'x y')\nclass Blob: pass"
    )
    project.write_script(
        "lib/points", EMIT_FUNCTION + "import shapes\nemit_tables([{'v': shapes.Point(1, 2)}], type='array')"
    )
    project.run(step("lib.points"), dump())
    assert project.read_output() == 'v\n"[1, 2]"\n'
    project.write_script("lib/blobs", EMIT_FUNCTION + "import shapes\nemit_tables([{'v': shapes.Blob()}])")
    assert_error(project.run_failing(step("lib.blobs"), dump()), "unserializable-value", "module shapes")
