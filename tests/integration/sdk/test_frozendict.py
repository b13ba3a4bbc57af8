"""A frozendict is accepted wherever the processor APIs take a dict."""

import streamdag
from support.project import dump, step

SCHEMA = 'frozendict(fields=(frozendict(name="a", type="integer"),))'
RESOURCE = f'frozendict({{"name": "t", "path": "t.csv", "dpp:streaming": True, "schema": {SCHEMA}}})'


def test_dpp_api_accepts_frozendicts(project):
    source = f"""
        from datapackage_pipelines.wrapper import spew
        spew(frozendict(name="frozen", resources=[{RESOURCE}]), [[frozendict(a=1)]], frozendict(n=frozendict(m=2)))
    """
    modifier = """
        from datapackage_pipelines.wrapper import process
        process(lambda package, *_: frozendict(package, title="T"), lambda row, *_: frozendict(row, a=row["a"] + 1))
    """
    output = project.run(project.write_script("source", source), project.write_script("modifier", modifier), dump())
    assert (project.read_output(), project.read_types(), project.read_descriptor()["title"]) == (
        "a\n2\n",
        ["integer"],
        "T",
    )
    assert '"n": {"m": 2}' in output


def test_native_api_accepts_frozendicts(project):
    source = f"""
        from streamdag import processor
        from streamdag.processors.set_types import set_types

        @processor
        def build(package, *, row: frozendict[str, int]):
            assert type(row) is frozendict
            package.descriptor = frozendict(name="frozen")
            package.append({RESOURCE}, [row]).add_field("b", "integer", constraints=frozendict(minimum=1))
            other = package.add("u", frozendict(x="string"), [frozendict(a=5)])
            other.descriptor["schema"] = {SCHEMA}
            other.add_field("c")
            package["t"].map_rows(lambda row: frozendict(row, b=2))
            set_types(package, types=frozendict(a=frozendict(type="number", constraints=frozendict(minimum=0))))
            package.stats = frozendict(n=2)
    """
    project.write_script("build", source)
    assert '"n": 2' in project.run(step("build", row={"a": 1}), dump())
    assert (project.read_output(), project.read_output("u"), project.read_types()) == (
        "a,b\n1,2\n",
        "a,c\n5,\n",
        ["number", "integer"],
    )
    assert project.get_dirty_reasons() == {}


def test_spec_in_python_may_be_frozendicts(project):
    project.write("t.csv", "a\n1\n")
    load_step = frozendict(run="load", parameters=frozendict({"from": "t.csv"}))
    [outcome] = streamdag.run(frozendict(main=frozendict(pipeline=[load_step])), root=project.root)
    assert list(outcome.rows()) == [{"a": 1}]
