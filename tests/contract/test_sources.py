"""The Source contract, for every built-in source and for that of the example plugin."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from streamdag.connectors.source import create_source, has_source_changed
from streamdag.connectors.source_reading import read_source
from streamdag.errors import StreamdagError
from streamdag.formats.reading import create_read_request
from streamdag.registry import ExtensionType, find_extension
from streamdag.storage.resolver import AddressResolver
from streamdag.testing import run_processor
from support.example_plugin import list_contract_extensions, register_example_plugin
from support.formats import read_text_rows


@dataclass
class Example:
    address: str
    row_count: int
    partition_count: int
    missing_address: str
    options: dict = field(default_factory=dict)

    def create_source(self):
        return create_source(self.address, self.options, AddressResolver.create_untracked())

    def create_request(self):
        return create_read_request(self.options, 1 << 16, list)


def create_files(directory):
    (directory / "1.csv").write_text("id,name\n1,a\n2,b\n")
    (directory / "2.csv").write_text("id,name\n3,c\n")
    return Example(f"{directory}/*.csv", 3, 2, f"{directory}/missing.csv")


def create_database(directory):
    with closing(sqlite3.connect(directory / "t.db")) as connection:
        connection.executescript("create table t (id int, name text); insert into t values (1, 'a'), (2, 'b'), (3, '')")
    return Example(f"sqlite:///{directory}/t.db", 3, 1, f"sqlite:///{directory}/missing.db", {"table": "t"})


def create_delta_table(directory):
    write_deltalake(directory / "t", pa.table({"id": [1, 2, 3], "name": ["a", "b", None]}))
    return Example(f"{directory}/t", 3, 1, f"{directory}/missing", {"format": "delta"})


# A new source needs an entry here.
EXAMPLES = {
    "filesystem": create_files,
    "sql": create_database,
    "lakehouse": create_delta_table,
    "days": lambda directory: Example("days://2023-2024", 731, 2, "days://never"),
}


@pytest.fixture(params=list_contract_extensions(ExtensionType.SOURCE))
def name(request):
    with register_example_plugin():
        yield request.param


@pytest.fixture
def example(name, tmp_path):
    return EXAMPLES[name](tmp_path)


def test_address_selects_source(name, example):
    assert type(example.create_source()) is find_extension(ExtensionType.SOURCE, name).Source


def test_dataset_id_is_stable_and_identifies_dataset(example):
    source = example.create_source()
    table = example.options.get("table", "")
    dataset_id = source.get_dataset_id(example.address, table)
    assert dataset_id == example.create_source().get_dataset_id(example.address, table)
    assert dataset_id != source.get_dataset_id(example.missing_address, table)


def test_partitions_concatenate_to_whole_table(example):
    source = example.create_source()
    partitions = source.list_partitions()
    rows = [row for name in partitions for row in read_text_rows(source.read_table(name, example.create_request()))]
    assert (len(set(partitions)), len(rows)) == (example.partition_count, example.row_count)
    assert rows == read_text_rows(read_source(example.create_source(), example.create_request()).table)


def test_table_can_be_read_twice(example):
    table = read_source(example.create_source(), example.create_request()).table
    assert read_text_rows(table) == read_text_rows(table) != []


def test_fingerprint_is_stable(example):
    first, second = example.create_source(), example.create_source()
    for partition in first.list_partitions():
        assert first.get_fingerprint(partition) == second.get_fingerprint(partition)


def test_input_is_tracked_or_reported_as_uncheckable(example):
    source = example.create_source()
    read_source(source, example.create_request())
    tracker = source.resolver.input_tracker
    assert tracker.files or tracker.listings or tracker.urls or tracker.unchecked
    assert not any(has_source_changed(url.address, url.version) for url in tracker.urls)


def test_row_limit_is_applied_even_if_source_ignores_hint(example):
    result = run_processor("load", {}, from_=example.address, name="t", limit_rows=2, **example.options)
    assert len(result["t"].rows()) == 2


def test_missing_dataset_is_an_error_and_is_not_created(example, tmp_path):
    paths = set(tmp_path.iterdir())
    missing = replace(example, address=example.missing_address)
    with pytest.raises(StreamdagError, match=r"missing|never"):
        read_source(missing.create_source(), missing.create_request())
    assert set(tmp_path.iterdir()) == paths
