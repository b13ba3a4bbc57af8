"""The `flow` of the modules in `datapackage_pipelines.lib`."""

import subprocess
import sys
from textwrap import dedent

from support.project import assert_error, dump, load, step

SALES = "id,region,amount\n1,north,1.50\n2,south,2\n3,north,4\n"
REGIONS = "region,label\nnorth,N\nsouth,S\n"
STEPS = [
    ("load", {"from": "t.csv", "name": "t"}),
    ("load", {"from": "regions.csv", "name": "regions"}),
    ("add_metadata", {"name": "sales"}),
    ("set_types", {"resources": "t", "types": {"amount": {"type": "number"}}}),
    ("duplicate", {"source": "regions", "target-name": "copy", "target-path": "copy.csv"}),
    (
        "join",  # the source follows its target in the stream
        {"source": {"name": "regions", "key": ["region"]}, "target": {"name": "t", "key": ["region"]}}
        | {"fields": {"label": {}}},
    ),
    ("filter", {"resources": "t", "in": [{"region": "north"}]}),
    ("add_computed_field", {"resources": "t", "fields": [{"operation": "constant", "target": "k", "with": "x"}]}),
    ("find_replace", {"resources": "t", "fields": [{"name": "k", "patterns": [{"find": "x", "replace": "y"}]}]}),
    ("sort", {"resources": "t", "sort-by": "{amount}", "reverse": True}),
    ("delete_fields", {"resources": "t", "fields": ["region"]}),
    ("deduplicate", {"resources": "copy"}),
    ("update_resource", {"resources": "t", "metadata": {"title": "Sales"}}),
    ("dump_to_path", {"out-path": "out"}),
    ("dump.to_sql", {"engine": "sqlite:///x.db", "tables": {"t": {"resource-name": "t"}}}),
]
BUILD_FLOW = """
from importlib import import_module
from dataflows import Flow
def build_flow(steps):
    return Flow(*(import_module(f"datapackage_pipelines.lib.{name}").flow(options) for name, options in steps))
def flow(parameters, *_):
    return build_flow(parameters["steps"])
"""


def write_inputs(project):
    project.write("t.csv", SALES)
    project.write("regions.csv", REGIONS)
    project.write("links.py", BUILD_FLOW)


def test_flow_links_produce_the_output_of_steps(project):
    write_inputs(project)
    project.write("notes.txt", "x")
    notes = step("add_resource", name="notes", url="notes.txt")
    output = project.run(notes, {"flow": "links", "parameters": {"steps": list(map(list, STEPS))}}, dump("after"))
    assert project.read_output() == project.read_output(directory="after") == "id,amount,label,k\n3,4,N,y\n1,1.50,N,y\n"
    assert (project.read_output("copy"), (project / "x.db").exists()) == (REGIONS, True)
    assert '"count_of_rows": 6' in output
    project.write("regions.csv", REGIONS + "east,E\n")
    assert "regions.csv changed" in project.get_dirty_reasons()["./p"]


def test_dump_in_flow_is_not_published_if_run_fails(project):
    write_inputs(project)
    flow = {"flow": "links", "parameters": {"steps": [["dump_to_path", {"out-path": "out"}]]}}
    output = project.run_failing(load(), flow, project.write_row_script("crash", "1 / 0"))
    assert_error(output, "user-code", "ZeroDivisionError")
    assert not (project / "out/datapackage.json").exists()


def test_parameters_are_validated(project):
    write_inputs(project)
    flow = {"flow": "links", "parameters": {"steps": [["sort", {"sort-bye": "{id}"}]]}}
    assert_error(project.run_failing(load(), flow), "unknown-key", "'sort-bye'", "'sort-by'")


def test_load_takes_custom_parsers(project):
    project.write("t.log", "a b\nc\n")
    source = """
        from datapackage_pipelines.lib.load import flow
        from datapackage_pipelines.utilities.flow_utils import spew_flow
        from datapackage_pipelines.utilities.tabulator_txt_parser import TXTParser
        from datapackage_pipelines.wrapper import ingest
        with ingest() as context:
            options = {"format": "log", "custom_parsers": {"log": TXTParser}, "headers": ["line"]}
            spew_flow(flow({"from": "t.log", "name": "t", **options}), context)
    """
    project.run(project.write_script("custom_load", source), dump())
    assert project.read_output() == "line\na b\nc\n"


def test_flow_runs_outside_a_pipeline(project):
    write_inputs(project)
    script = f"""
        import streamdag.dpp
        streamdag.dpp.install()
        from links import build_flow
        rows, _, stats = build_flow({[STEPS[0], STEPS[-2]]!r}).results()
        print(len(rows[0]), stats["count_of_rows"])
    """
    output = subprocess.check_output([sys.executable, "-c", dedent(script)], cwd=project.root, text=True)
    assert (output, project.read_output(), project.list_temporary_files()) == ("3 3\n", SALES, [])
