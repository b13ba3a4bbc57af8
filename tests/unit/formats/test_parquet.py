"""Parquet's physical and logical types."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamdag.columnar.field import Field
from streamdag.columnar.json_columns import serialize_column
from streamdag.formats.parquet.batch_reader import ParquetBatchReader
from support.formats import open_file
from support.project import dump, raises_error, step

NANOSECONDS = 1_600_000_000_123_456_789
NANOSECOND_TEXT = "2020-09-13T12:26:40.123456789"
INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def open_column(tmp_path, array, block_bytes=1 << 20, **options):
    pyarrow.parquet.write_table(pa.table({"v": array}), tmp_path / "t.parquet", **options)
    return open_file(tmp_path / "t.parquet", block_bytes)


def read_text(tmp_path, array, **options):
    table = open_column(tmp_path, array, **options)
    field = Field({**table.declared_fields["v"], "missingValues": []})
    return [
        cell for batch in table.read_batches() for cell in serialize_column(batch.get_cast_column("v", field), field)
    ]


@pytest.mark.parametrize(
    ("values", "arrow_type", "expected"),
    [
        (["", " a ", None], pa.string(), ["", " a ", None]),
        ([0.1, None], pa.float32(), ["0.1", None]),
        ([1.5], pa.float16(), ["1.5"]),
        ([2**64 - 1], pa.uint64(), ["18446744073709551615"]),
        ([Decimal("9" * 50 + ".10")], pa.decimal256(60, 2), ["9" * 50 + ".10"]),
        ([bytes(range(16)), None], pa.uuid(), ["00010203-0405-0607-0809-0a0b0c0d0e0f", None]),
        (['"1"', "1.50", "null", None], pa.json_(), ['"1"', "1.50", "null", None]),
        ([NANOSECONDS], pa.timestamp("ns"), [NANOSECOND_TEXT]),
        ([datetime(2020, 1, 1, 12, tzinfo=UTC)], pa.timestamp("us", "+05:30"), ["2020-01-01T12:00:00+00:00"]),
        ([datetime(2020, 1, 1, 12, tzinfo=UTC)], pa.timestamp("ms", "Europe/Paris"), ["2020-01-01T13:00:00+01:00"]),
        ([datetime(1850, 1, 1, 12, tzinfo=UTC)], pa.timestamp("us", "Europe/Paris"), ["1850-01-01T12:00:00+00:00"]),
        ([{"at": NANOSECONDS}, None], pa.struct({"at": pa.timestamp("ns")}), [f'{{"at": "{NANOSECOND_TEXT}"}}', None]),
        ([[1, None], None, []], pa.list_(pa.time64("ns")), ['["00:00:00.000000001", null]', None, "[]"]),
        ([[1500]], pa.list_(pa.duration("ms")), ['["PT1.5S"]']),
        ([[(date(2020, 1, 1), b"\xff")], None], pa.map_(pa.date32(), pa.binary()), ['{"2020-01-01": "/w=="}', None]),
    ],
    ids=str,
)
def test_values_are_read_exactly(tmp_path, values, arrow_type, expected):
    assert read_text(tmp_path, pa.array(values, arrow_type)) == expected


def test_int96_keeps_any_year_and_nanoseconds(tmp_path):
    extremes = pa.array([datetime.max, datetime.min, None], pa.timestamp("us"))
    assert read_text(tmp_path, extremes, **INT96) == ["9999-12-31T23:59:59.999999", "0001-01-01T00:00:00", None]
    assert read_text(tmp_path, pa.array([NANOSECONDS], pa.timestamp("ns")), **INT96) == [NANOSECOND_TEXT]
    nested = pa.array([[{"at": datetime(9999, 12, 31)}]])
    assert read_text(tmp_path, nested, **INT96) == ['[{"at": "9999-12-31T00:00:00"}]']
    nested = pa.array([[NANOSECONDS]], pa.list_(pa.timestamp("ns")))
    assert read_text(tmp_path, nested, **INT96) == [f'["{NANOSECOND_TEXT}"]']


@pytest.mark.parametrize(
    ("array", "code"),
    [
        (pa.array([[("k", 1), ("k", 2)]], pa.map_(pa.string(), pa.int64())), "invalid-value"),
        (pa.array([2**62], pa.timestamp("us")), "value-out-of-range"),
        (pa.array([1], pa.duration("ns")), "invalid-value"),
    ],
    ids=["map", "timestamp", "duration"],
)
def test_unrepresentable_value_error_names_the_file_and_the_column(tmp_path, array, code):
    with raises_error(code, "t.parquet", "'v'"):
        read_text(tmp_path, array)


def test_small_row_groups_are_coalesced(tmp_path):
    open_column(tmp_path, pa.array(range(1000)), row_group_size=10)
    with (tmp_path / "t.parquet").open("rb") as file:
        assert list(map(len, ParquetBatchReader(file).read_batches(1 << 20))) == [1000]


def test_file_copy_keeps_column_types(project):
    columns = {
        "double": pa.array([1e-20]),
        "float": pa.array([0.1], pa.float32()),
        "binary": pa.array([b"\x00\xff"]),
        "uuid": pa.array([bytes(16)], pa.uuid()),
        "json": pa.array(['"1"'], pa.json_()),
        "list": pa.array([[1, None]]),
        "nanoseconds": pa.array([NANOSECONDS], pa.timestamp("ns", "UTC")),
    }
    pyarrow.parquet.write_table(pa.table(columns), project / "t.parquet")
    project.run(step("load", from_="t.parquet"), dump(format="parquet", compression="snappy"))
    assert pyarrow.parquet.read_table(project / "out/t.parquet").equals(pa.table(columns))
    assert pyarrow.parquet.read_metadata(project / "out/t.parquet").row_group(0).column(0).compression == "SNAPPY"
