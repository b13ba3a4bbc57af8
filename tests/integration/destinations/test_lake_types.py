"""The column types of lake tables, and tables that other tools wrote."""

import base64
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet
import pytest

from support.project import assert_error, dump, step
from support.targets import DeltaTarget, IcebergTarget, create_target

pytestmark = pytest.mark.fused
SOURCE = step("load", from_="t.parquet", name="t")


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, project):
    return create_target(request.param, project, request)


def write_source(project, **columns):
    pyarrow.parquet.write_table(pa.table(columns), project / "t.parquet")


def create_table(lake, table):
    if type(lake) is DeltaTarget:
        from deltalake import write_deltalake

        return write_deltalake(lake.directory / "t", table)
    from pyiceberg.catalog.sql import SqlCatalog

    lake.directory.mkdir()
    catalog = SqlCatalog("default", uri=f"sqlite:///{lake.directory}/catalog.db", warehouse=str(lake.directory))
    catalog.create_namespace("default")
    return catalog.create_table(("default", "t"), table.schema).append(table)


def test_hinted_columns_retain_their_types_through_a_merge(project, lake):
    steps = [
        SOURCE,
        step("set_types", types={}, decimals={"amount": {"precision": 18, "scale": 2}}),
        *lake.create_dump_steps(t={"mode": "merge_upsert", "keys": ["key"], "compression": "gzip"}),
    ]
    for numbers in ([1, 2], [2, 3]):
        write_source(
            project,
            key=pa.array([UUID(int=number).bytes for number in numbers], pa.uuid()),
            double=[1e-20] * 2,
            float=pa.array([0.5] * 2, pa.float32()),
            binary=[b"\x00\xff"] * 2,
            list=[numbers, []],
            amount=[Decimal("10.5")] * 2,
        )
        project.run(*steps)
    rows = sorted(lake.read_rows("t"), key=lambda row: str(row["key"]))
    keys = [UUID(int=number) for number in (1, 2, 3)]
    assert [row.pop("key") for row in rows] == (keys if type(lake) is IcebergTarget else list(map(str, keys)))
    assert [row.pop("list") for row in rows] == [[1, 2], [2, 3], []]
    expected = {"double": 1e-20, "float": 0.5, "binary": b"\x00\xff", "amount": Decimal("10.50")}
    assert list(map(repr, rows)) == [repr(expected)] * 3
    files = [pyarrow.parquet.ParquetFile(path) for path in lake.directory.rglob("*.parquet")]
    assert {file.metadata.row_group(0).column(0).compression for file in files} == {"GZIP"}
    assert {file.schema_arrow.field("amount").type for file in files} == {pa.decimal128(18, 2)}


def test_existing_columns_accept_only_the_values_that_they_store_exactly(project):
    lake = DeltaTarget(project)
    instant = datetime(2020, 1, 1, tzinfo=UTC)
    create_table(lake, pa.table({"code": [1], "binary": ["AA=="], "double": [Decimal("0.25")], "at": [instant]}))
    columns = {"code": ["90210"], "binary": [b"\xff"], "double": [0.5], "at": [instant]}
    steps = [SOURCE, *lake.create_dump_steps(t={"mode": "append"})]
    write_source(project, **columns)
    project.run(*steps)
    assert {
        "code": 90210,
        "binary": base64.b64encode(b"\xff").decode(),
        "double": 0.5,
        "at": instant,
    } in lake.read_rows("t")
    for name, value, code in [
        ("code", "01234", "schema-mismatch"),
        ("double", 0.125, "inexact-value"),
        ("at", datetime(2020, 1, 1), "inexact-value"),
    ]:
        write_source(project, **columns | {name: [value]})
        assert_error(project.run(*steps, status=1), code, repr(name))
    assert len(lake.read_rows("t")) == 2


def test_integral_numbers_and_flags_are_stored_in_narrower_columns(project, lake):
    create_table(lake, pa.table({"count": [1], "flag": [False]}))
    project.write("t.csv", "count,flag\n10.0,1\n")
    project.run(step("load", from_="t.csv"), *lake.create_dump_steps(t={"mode": "append"}))
    assert {"count": 10, "flag": True} in lake.read_rows("t")


def test_iceberg_columns_are_matched_by_field_id(project):
    from pyiceberg.types import LongType, StringType

    lake = IcebergTarget(project)
    create_table(lake, pa.table({"a": pa.array([1], pa.int32()), "b": [" x "], "c": [{"k": [1]}], "d": ["old"]}))
    with lake.open_table("t").update_schema() as update:
        update.update_column("a", LongType()).rename_column("b", "renamed").delete_column("d")
    with lake.open_table("t").update_schema() as update:
        update.add_column("d", StringType())
    project.run(lake.create_load_step("t"), dump())
    assert project.read_output() == 'a,renamed,c,d\n1, x ,"{""k"": [1]}",\n'
