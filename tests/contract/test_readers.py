"""The contract of every reader. Its input comes from the writer of the same name, or else from `SAMPLE_WRITERS`."""

import json

import pytest

from streamdag.errors import StreamdagError
from streamdag.formats.reading import detect_format
from streamdag.formats.table import Table
from streamdag.registry import ExtensionType, find_extension
from streamdag.testing import run_processor
from support.example_plugin import list_contract_extensions, register_example_plugin
from support.formats import open_file, read_text_rows

READER_OPTIONS = {"fwf": {"options": {"widths": [10]}}, "tabulator": {"format": "geojson"}}


def write_geojson(path, values):
    features = [{"type": "Feature", "properties": {"data": value}} for value in values]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


SAMPLE_WRITERS = {"txt": lambda path, values: path.write_text("\n".join(values)), "tabulator": write_geojson}


@pytest.fixture(params=list_contract_extensions(ExtensionType.READER))
def reader_name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with register_example_plugin():
        yield request.param


@pytest.fixture
def sample_path(reader_name, tmp_path):
    return tmp_path / f"t.{reader_name}"


@pytest.fixture
def open_sample(reader_name, sample_path):
    """Return a function that writes `values` as the column `data`, if they are given, and opens the file."""

    def open_sample(values=None, **options):
        if values and reader_name in SAMPLE_WRITERS:
            SAMPLE_WRITERS[reader_name](sample_path, values)
        elif values:
            run_processor(
                "dump_to_path", {"t": [{"data": value} for value in values]}, out_path=".", format=reader_name
            )
        return open_file(sample_path, **READER_OPTIONS.get(reader_name, {}), **options)

    return open_sample


def read_values(table):
    return [value for (value,) in read_text_rows(table, ["data"])]


def test_table_describes_its_batches(open_sample, sample_path):
    table = open_sample(["ash", "elm"])
    assert isinstance(table, Table)
    assert table.source_name.startswith(sample_path.name)
    assert len(set(table.column_names)) == len(table.column_names)
    assert {*table.generated_names, *table.declared_fields} <= set(table.column_names)
    batches = list(table.read_batches())
    assert sum(map(len, batches)) == 2
    for batch in batches:
        assert list(batch.columns) == table.column_names
        assert {len(column.data) for column in batch.columns.values()} == {len(batch)}


def test_text_is_unchanged(open_sample):
    values = ["ash", "007", "1.10", "é東😀", 'a "b" c', "=1+1"]
    assert read_values(open_sample(values)) == values


def test_each_pass_starts_from_the_first_row(open_sample):
    values = ["ash", "elm", "fir"]
    table = open_sample(values)
    next(table.read_batches())
    assert read_values(table) == read_values(table) == values


def test_rows_do_not_depend_on_the_block_size(open_sample, monkeypatch):
    monkeypatch.setattr("streamdag.formats.text_file._FIRST_BLOCK_BYTES", 100)
    values = [f"row{letter * 5}" for letter in "abcdefghij" * 50]
    assert read_values(open_sample(values, block_bytes=1 << 20)) == values
    assert read_values(open_sample(block_bytes=200)) == values


@pytest.mark.parametrize("content", [b"", b'{"[\n'], ids=["empty", "malformed"])
def test_invalid_file_has_no_rows_or_raises_an_error_that_names_it(open_sample, sample_path, content):
    sample_path.write_bytes(content)
    try:
        rows = read_text_rows(open_sample())
    except StreamdagError as error:
        assert sample_path.name in str(error)
        assert error.code != StreamdagError.code
    else:
        assert rows in ([], [(content.decode().strip(),)])


def test_every_name_selects_the_reader(reader_name):
    reader = find_extension(ExtensionType.READER, reader_name)
    for name in (reader_name, *getattr(reader, "ALSO", ())):
        assert find_extension(ExtensionType.READER, name) is reader
        assert detect_format(name.upper()) == ("csv" if name in getattr(reader, "IGNORED_SUFFIXES", ()) else name)
