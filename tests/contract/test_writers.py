"""The contract of every writer. Its output is read back with the reader of the same name."""

import json
from pathlib import Path

import pytest

from streamdag.formats.writing import Writer, WriterSettings, find_writer
from streamdag.registry import ExtensionType, find_extension
from streamdag.testing import run_processor
from support.example_plugin import list_contract_extensions, register_example_plugin
from support.formats import open_file, read_text_rows
from support.project import raises_error

READER_OPTIONS = {"fwf": {"options": {"widths": [10, 10]}}}
ROWS = [{"id": 1, "name": "é東 😀"}, {"id": -20, "name": None}, {"id": None, "name": 'a,"b"'}]


@pytest.fixture(params=list_contract_extensions(ExtensionType.WRITER))
def writer_class(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with register_example_plugin():
        yield find_writer(request.param)


def dump_table(writer_class, tables, directory="out", **parameters):
    """Dump the one table of `tables`. Return its published descriptor and the path of its file."""
    run_processor("dump_to_path", tables, out_path=directory, format=writer_class.format, **parameters)
    [resource] = json.loads(Path(directory, "datapackage.json").read_text())["resources"]
    return resource, Path(directory, resource["path"])


def read_back(writer_class, path):
    return read_text_rows(open_file(path, **READER_OPTIONS.get(writer_class.format, {})))


def load_json(rows):
    Path("t.json").write_text(json.dumps(rows))
    return run_processor("load", from_="t.json")


def test_every_name_selects_the_writer(writer_class):
    assert issubclass(writer_class, Writer)
    assert "/" in writer_class.mediatype
    aliases = getattr(find_extension(ExtensionType.WRITER, writer_class.format), "ALSO", ())
    assert {find_writer(name) for name in (writer_class.format, *aliases)} == {writer_class}


def test_descriptor_describes_the_file(writer_class):
    source_properties = {"compression": "gz", "sheet": 2, "mediatype": "text/x-source"}
    source = run_processor("update_resource", {"t": ROWS}, metadata=source_properties)
    resource, path = dump_table(writer_class, source)
    assert (resource["format"], path.name) == (writer_class.format, f"t.{writer_class.format}")
    assert (resource["bytes"], resource["count_of_rows"]) == (path.stat().st_size, len(ROWS))
    assert resource.keys().isdisjoint(source_properties)
    assert [(field["name"], field["type"]) for field in resource["schema"]["fields"]] == [
        ("id", "integer"),
        ("name", "string"),
    ]


def test_values_are_read_back(writer_class):
    _, path = dump_table(writer_class, {"t": ROWS})
    assert read_back(writer_class, path) == [("1", "é東 😀"), ("-20", ""), ("", 'a,"b"')]


def test_same_rows_give_the_same_bytes(writer_class):
    first, second = (dump_table(writer_class, {"t": ROWS}, directory)[1] for directory in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()


def test_batches_are_written_in_order(writer_class):
    for index in range(3):
        Path(f"{index}.csv").write_text(f"id,name\n{index},x\n")
    source = run_processor("load", from_="*.csv", name="t")
    assert len(source["t"].batches) > 1
    _, path = dump_table(writer_class, source)
    assert read_back(writer_class, path) == [("0", "x"), ("1", "x"), ("2", "x")]


def test_table_without_rows_is_a_valid_file(writer_class):
    Path("t.csv").write_text("id,name\n")
    resource, path = dump_table(writer_class, run_processor("load", from_="t.csv"))
    assert (resource["count_of_rows"], read_back(writer_class, path)) == (0, [])


def test_resource_without_fields_is_rejected(writer_class, tmp_path):
    with raises_error("no-fields", "'t'"):
        writer_class({"name": "t", "schema": {"fields": []}}, WriterSettings({}, tmp_path))


def test_empty_string_is_distinct_from_null_if_declared(writer_class):
    rows = [{"id": 1, "name": ""}, {"id": 2, "name": None}, {"id": 3, "name": "x"}]
    resource, _ = dump_table(writer_class, load_json(rows))
    if writer_class.distinguishes_null:
        assert run_processor("load_resource", url="out")["t"].rows() == rows
    else:
        assert resource["schema"]["missingValues"] == [""]


def test_compression_applies_if_declared_and_is_otherwise_rejected(writer_class):
    if writer_class.supports_compression:
        _, default_path = dump_table(writer_class, {"t": ROWS})
        _, path = dump_table(writer_class, {"t": ROWS}, "compressed", compression="gzip")
        assert path.read_bytes() != default_path.read_bytes()
        assert read_back(writer_class, path) == read_back(writer_class, default_path)
    else:
        with raises_error("invalid-parameter", "`compression`", writer_class.format):
            dump_table(writer_class, {"t": ROWS}, compression="gzip")
