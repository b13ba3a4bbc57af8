"""dpp's fixture tests, and its utilities inside a step."""

import json

import pytest

from streamdag.dpp.utilities import lib_test_helpers
from support.project import load

RESOURCES = [
    {
        "name": name,
        "path": f"{name}.csv",
        "dpp:streaming": True,
        "schema": {"fields": [{"name": "n", "type": "number"}]},
    }
    for name in ("a", "b")
]
DESCRIPTOR = json.dumps({"name": "test", "resources": RESOURCES}, indent=2)
MULTIPLY = """
from datapackage_pipelines.wrapper import ingest, spew
parameters, package, resources = ingest()
print("not part of the stream")
spew(package, (({"n": row["n"] * parameters["factor"]} for row in rows) for rows in resources), {"done": True})
"""
DUMPER = """
import shutil
from datapackage_pipelines.lib.dump.to_path import PathDumper
class Dumper(PathDumper):
    def finalize(self):
        shutil.copy("out/b.csv", "uploaded.csv")
Dumper()()
"""
INPUT_ROWS = '{"n": 1}\n{\n  "n": {"type{decimal}": "1.50"}\n}\n\n{"n": 3}'
OUTPUT_ROWS = '{"n": 2}\n{"n": {"type{decimal}": "3.00"}}\n\n{"n": 6}\n\n{"done": true}'


class Fixtures(lib_test_helpers.ProcessorFixtureTestsBase):
    def _get_processor_file(self, processor):
        return f"{processor.strip()}.py"


def load_fixture(project, monkeypatch, fixtures_class, source, parameters, expected_rows):
    monkeypatch.chdir(project.root)
    project.write("processor_under_test.py", source)
    sections = ["processor_under_test", json.dumps(parameters), DESCRIPTOR, INPUT_ROWS, DESCRIPTOR, expected_rows]
    project.write("fixtures/case", "\n--\n".join(sections) + "\n")
    [(name, run_fixture)] = fixtures_class("fixtures").get_tests()
    assert name == "case"
    return run_fixture


def test_fixture_passes_only_with_expected_rows(project, monkeypatch):
    load_fixture(project, monkeypatch, Fixtures, MULTIPLY, {"factor": 2}, OUTPUT_ROWS)()
    with pytest.raises(AssertionError, match=r"line 1 is \{'n': 3\}; expected \{'n': 2\}"):
        load_fixture(project, monkeypatch, Fixtures, MULTIPLY, {"factor": 3}, OUTPUT_ROWS)()
    with pytest.raises(RuntimeError, match="KeyError: 'factor'"):
        load_fixture(project, monkeypatch, Fixtures, MULTIPLY, {}, OUTPUT_ROWS)()


def test_fixture_of_dumper_writes_its_files(project, monkeypatch):
    class DumperFixtures(Fixtures):
        @staticmethod
        def test_fixture(processor_output, dp_out, data_out):
            assert json.loads(processor_output.splitlines()[-1])["count_of_rows"] == 3

    load_fixture(project, monkeypatch, DumperFixtures, DUMPER, {"out-path": "out"}, "")()
    assert (project.read_output("a"), project.read_output("uploaded", "."), project.list_temporary_files()) == (
        "n\n1\n1.50\n",
        "n\n3\n",
        [],
    )


def test_submodules_and_lazy_rows_inside_step(project):
    body = """
        from datapackage_pipelines.generators.generator_base import GeneratorBase
        from datapackage_pipelines.generators.schedules import SCHEDULE_DAILY
        from datapackage_pipelines.utilities.execution_id import gen_execution_id
        from datapackage_pipelines.utilities.extended_json import LazyJsonLine
        from datapackage_pipelines.utilities.lazy_dict import LazyDict
        from datapackage_pipelines.wrapper.wrapper import generic_process_resource
        assert isinstance(row, LazyJsonLine) and isinstance(row, LazyDict) and not row.dirty
        row = row._evaluate() | {"id": len(gen_execution_id())}
    """
    project.write("t.csv", "a\n1\n")
    assert project.collect_rows(load(), project.write_row_script("inspect_row", body)) == [{"a": "1", "id": 36}]
