"""The helper classes and functions that projects import from dpp."""

import json
import sys
import tarfile
from datetime import date, datetime, timedelta
from decimal import Decimal

from streamdag.dpp.generators import GeneratorBase, slugify, steps
from streamdag.dpp.utilities import dirtools, extended_json, lib_test_helpers
from streamdag.dpp.wrapper import ProcessorContext

MULTIPLY = """
from datapackage_pipelines.wrapper import ingest, spew
parameters, package, resources = ingest()
spew(package, (({"n": row["n"] * parameters["factor"]} for row in rows) for rows in resources), {"done": True})
"""


def test_mock_processor_returns_arguments_of_spew(project, monkeypatch):
    for name in ("meta_path", "path"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    project.write("multiply.py", MULTIPLY)
    inputs = ({"factor": 2}, {"resources": []}, [[{"n": 4}]])
    (package, resources, stats), _ = lib_test_helpers.mock_processor_test(str(project / "multiply.py"), inputs)
    assert (package, list(map(list, resources)), stats) == ({"resources": []}, [[{"n": 8}]], {"done": True})


def test_context_behaves_as_tuple():
    context = ProcessorContext({"a": 1}, {}, [])
    assert context + ({},) == ({"a": 1}, {}, [], {})  # noqa: RUF005  the operator is under test
    assert (0,) + context == (0, {"a": 1}, {}, [])  # noqa: RUF005
    assert (len(context), context[0], context[1:]) == (3, {"a": 1}, ({}, []))


def test_json_line_is_parsed_lazily():
    line = extended_json.json.loadl('{"day": {"type{date}": "2020-01-31"}}')
    assert (line.inner, line.dirty) == ({"day": date(2020, 1, 31)}, False)
    line["day"] = 1
    assert (extended_json.json.dumpl(line), line.dirty) == ('{"day": 1}', True)


def test_generator_validates_source():
    class Generator(GeneratorBase):
        get_schema = classmethod(lambda cls: {"type": "string"})
        generate_pipeline = classmethod(lambda cls, source, base: [(source, base)])

    assert [Generator().internal_generate(source, ".") for source in ("a", 1)] == [[("a", ".")], None]


def test_directory_listing_and_difference(project):
    for name in ("a.txt", "sub/b.txt", "sub/c.log", ".git/config"):
        project.write(name, "x")
    project.write(".exclude", "*.log\n.exclude\n")
    directory = dirtools.Dir(str(project.root))
    assert (directory.files(), directory.subdirs(), directory.get("b*")) == (
        ["a.txt", "sub/b.txt"],
        ["sub"],
        "sub/b.txt",
    )
    initial_state = dirtools.DirState(directory, index_cmp=dirtools.filehash)
    project.write("a.txt", "y")
    (project / "sub/b.txt").rename(project / "d.txt")
    changes = dirtools.DirState(directory, index_cmp=dirtools.filehash) - initial_state
    assert changes == {"created": ["d.txt"], "deleted": ["sub/b.txt"], "updated": ["a.txt"], "deleted_dirs": []}
    with tarfile.open(directory.compress_to(str(project / "../all.tar.gz"))) as archive:
        assert archive.getnames() == ["a.txt", "d.txt"]


def test_extended_json_round_trip_preserves_types():
    value = [Decimal("1.50"), date(2020, 1, 31), datetime(2020, 1, 31, 1, 2, 3), timedelta(1), {1}]
    text = extended_json.json.dumps(value)
    assert json.loads(text)[:3:2] == [{"type{decimal}": "1.50"}, {"type{datetime}": "2020-01-31 01:02:03"}]
    assert extended_json.json.loads(text) == value


def test_slugify_joins_ascii_words():
    assert slugify("Zoë's café, 2020!") == "Zoes-cafe-2020"
    assert slugify("One Three Two", to_lower=True, separator="_", max_length=7) == "one_two"


def test_steps_expands_names_and_tuples():
    assert steps("a", ("b", {}, True)) == [{"run": "a"}, {"run": "b", "parameters": {}, "cache": True}]
