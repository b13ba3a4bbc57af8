"""A plugin that raises, has credentials in its URLs, or declares the wrong traits."""

import pytest

from support.project import assert_error, dump, step

PASSWORD = "swordfish42"
URL = f"kv://me:{PASSWORD}@host"
SOURCE = """
import os
from streamdag.connectors import source
from streamdag.formats.table import Records

class Source(source.Source):
    def get_fingerprint(self, partition):
        if os.environ.get("FAULT") == "get_fingerprint":
            raise RuntimeError(self.location)
        return 1

    def read_table(self, partition, request):
        return Records(self.name, [{"id": int(self.location.partition("?id=")[2] or 0)}], request)
"""
DESTINATION = """
import os
from contextlib import nullcontext
from streamdag.connectors.destination import TableDestination, TableSchema, Transaction
from streamdag.model.load_marks import UNKNOWN_STATE

def inject_fault(method, target):
    if os.environ.get("FAULT") == method:
        raise RuntimeError(target.location)

class Destination(TableDestination):
    def get_schema(self, target):
        inject_fault("get_schema", target)
        return TableSchema({"id": "integer"})

    def read_table(self, target, temporary_directory, batch_bytes):
        inject_fault("read_table", target)
        yield from ()

    def read_table_state(self, target):
        inject_fault("read_table_state", target)
        return UNKNOWN_STATE

    def open_transactions(self, staged, context):
        return nullcontext(list(map(FaultyTransaction, staged)))

class FaultyTransaction(Transaction):
    def __init__(self, target):
        self.target = target

    def is_committed(self):
        return False

    def prepare(self):
        inject_fault("prepare", self.target)

    def commit(self):
        inject_fault("commit", self.target)
"""
DUMP = """
from streamdag import *
from streamdag.sdk import dump_tables

def get_traits(url):
    return StepTraits(datasets_written=[TableWrite(destination="kv", address=url, table="t", resource="t")])

@processor(traits=get_traits)
def dump(package, *, url: str):
    dump_tables(package, get_traits(url).table_writes)
"""
APPEND = step("dump_to_sql", engine="sqlite:///t.db", tables={"t": {"resource-name": "t", "mode": "append"}})
COPY = [step("load", from_=f"{URL}/in", name="t"), step("kv.dump", url=f"{URL}/out")]


@pytest.fixture
def project(project):
    project.write("site/kv-1.dist-info/METADATA", "Name: kv\nVersion: 1\n")
    project.write("site/kv-1.dist-info/entry_points.txt", "[streamdag.plugins]\nkv = kv\n")
    project.write("site/kv/__init__.py", "")
    project.write("site/kv/sources/broken.py", "import missing_library")
    project.write("site/kv/sources/kv.py", SOURCE)
    project.write("site/kv/destinations/kv.py", DESTINATION)
    project.write("site/kv/processors/dump.py", DUMP)
    project.environment["PYTHONPATH"] = str(project / "site")
    return project


def test_default_resource_name_has_no_credentials(project):
    project.run(step("load", from_=f"{URL}?token=abcdefghij0123456789"), dump())
    assert sorted(path.name for path in (project / "out").iterdir()) == ["datapackage.json", "host.csv"]


def test_watermark_reads_another_location_with_an_equal_fingerprint(project):
    for row_id in (1, 2):
        output = project.run(step("load", from_=f"{URL}?id={row_id}", name="t", watermark="id"), APPEND)
        assert "1 new of 1 row read" in output


def test_module_that_cannot_be_imported_fails_only_its_pipeline(project):
    assert_error(project.run_failing(step("load", from_="broken://host")), "plugin-error", "missing_library")


@pytest.mark.parametrize("method", ["get_fingerprint", "read_table_state"])
def test_exception_during_planning_is_a_redacted_dirty_reason(project, method):
    project.run(*COPY)
    assert project.get_dirty_reasons() == {}
    project.environment["FAULT"] = method
    [[reason]] = project.get_dirty_reasons().values()
    assert "RuntimeError: kv://host/" in reason


@pytest.mark.parametrize("method", ["prepare", "commit", "get_schema", "read_table"])
def test_exception_of_destination_is_a_redacted_error(project, method):
    project.environment["FAULT"] = method
    append = step("kv.append", url=f"{URL}/out")
    project.write("site/kv/processors/append.py", DUMP.replace('resource="t"', 'resource="t", mode="append"'))
    checks = [{"sql": "select * from new.t where id < 0"}] if method in ("get_schema", "read_table") else []
    output = project.run_failing(COPY[0], append, checks=checks)
    assert "kv.destinations.kv, line 9: RuntimeError: kv://host/out" in output
    assert PASSWORD not in output


def test_undeclared_watermark_publishes_nothing(project):
    project.write("t.csv", "id\n1\n")
    project.write(
        "custom.py",
        "from streamdag import processor\nfrom streamdag.processors.load import load\n"
        "@processor\ndef custom(package):\n    load(package, from_='t.csv', watermark='id')\n",
    )
    assert_error(project.run_failing(step("custom"), APPEND), "invalid-traits", "watermark_columns=['id']")
    assert not (project / "t.db").exists()


def test_source_that_declares_partitions_must_list_them(project):
    project.write(
        "custom.py",
        "from streamdag import *\n@processor(traits=StepTraits(source=SourceTraits(is_partitionable=True)))\n"
        "def custom(package):\n    package.add('t', {'id': 'integer'}, [{'id': 1}])\n",
    )
    assert_error(project.run_failing({**step("custom"), "split": True}, dump()), "invalid-traits", "is_partitionable")


def test_shorthand_of_a_check_is_escaped_as_its_parameter_is(project):
    project.write(
        "site/kv/checks/no_rows.py",
        "from streamdag import CheckFailed\ndef check(new, old, *, query: str):\n    raise CheckFailed(query)",
    )
    output = project.run_failing(COPY[0], dump(), vars={"name": "O'Hara"}, checks=[{"no_rows": "select '${var.name}'"}])
    assert "select 'O''Hara'" in output


def test_secret_variable_may_be_the_whole_url(project):
    project.environment["KV_URL"] = f"{URL}?id=7"
    project.run(step("load", from_="{secret.KV_URL}", name="t"), dump())
    assert project.read_output() == "id\n7\n"
    assert project.get_dirty_reasons() == {}
    assert not any(PASSWORD.encode() in content for content in project.read_files(".").values())


def test_undeclared_write_keeps_its_credentials_for_planning(project):
    project.write("site/kv/processors/dump.py", DUMP.replace("(traits=get_traits)", ""))
    authenticate = f'assert "{PASSWORD}" in target.location'
    source = DESTINATION.replace('inject_fault("read_table_state", target)', authenticate)
    project.write("site/kv/destinations/kv.py", source)
    project.run(*COPY)
    assert project.get_dirty_reasons() == {}
