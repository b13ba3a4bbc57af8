"""Round trips through each output format, in whole pipelines."""

import zipfile
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from support.project import dump, load, set_types, step

TEXT = (
    "s,i,n,long,b,d,at,zoned,t,a,y,m\n"
    '"=1+1 ""é""\n😀\\",-5,0.25,0.12345678901234567890123,True,2020-01-31,2020-01-31T10:20:30,'
    '2020-01-31T10:20:30+00:00,10:20:30,"[1, {""k"": ""é""}]",2020,2020-01\n'
    "<r>x</r>,123456789012345678901234,1.75,1.00000000000000000000001,False,1850-01-01,,,,,,\n"
)
TYPES = set_types(a="array", y="year", m="yearmonth")


@pytest.mark.parametrize("file_format", ["json", "jsonl", "parquet", "xlsx"])
def test_output_round_trips_and_is_deterministic(project, file_format):
    project.write("t.csv", TEXT)
    project.write("empty.csv", "a,b\n")
    reload_steps = [step("load", from_="packed.zip"), dump()]
    project.write_pipelines(
        p=[load(), TYPES, load("empty"), step("dump_to_zip", out_file="packed.zip", format=file_format)], q=reload_steps
    )
    assert project.run_for_statuses("all") == {"./p": "succeeded", "./q": "succeeded"}
    assert (project.read_output(), project.read_output("empty")) == (TEXT, "a,b\n")
    project.run_command("run", "./p")
    assert project.get_dirty_reasons() == {}
    assert zipfile.ZipFile(project / "packed.zip").namelist() == [
        f"t.{file_format}",
        f"empty.{file_format}",
        "datapackage.json",
    ]


@pytest.mark.parametrize("file_format", ["csv", "json", "jsonl", "parquet", "xlsx"])
def test_null_rows_round_trip_including_trailing_ones(project, file_format):
    tables = {"t": [[None, None], [1, "x"], [None, None], [None, None]], "one": [[None]], "long": [[1], *[[None]] * 70]}
    fields = [{"name": "n", "type": "integer"}, {"name": "s", "type": "string"}]
    resources = [
        {"name": table, "schema": {"fields": fields[: len(rows[0])]}, "data": [["n", "s"][: len(rows[0])], *rows]}
        for table, rows in tables.items()
    ]
    project.write_package("in", *resources)
    project.run(step("load", from_="in/datapackage.json"), dump("between", format=file_format))
    project.run(step("load", from_="between/datapackage.json"), dump())
    assert [project.read_output(table) for table in tables] == [
        "n,s\n,\n1,x\n,\n,\n",
        'n\n""\n',
        "n\n1\n" + '""\n' * 70,
    ]
    project.run_command("validate", "between")


def test_parquet_column_types_are_selected_from_the_values(project):
    project.write("t.csv", "a,b,c\n1.5,NaN,1\n-20.25,1e300,2\n")
    project.run(load(), set_types(b="number"), dump(format="parquet"))
    table = pyarrow.parquet.read_table(project / "out/t.parquet")
    assert list(map(str, table.schema.types)) == ["decimal128(18, 2)", "double", "int64"]
    assert table["a"].to_pylist() == [Decimal("1.50"), Decimal("-20.25")]


def test_legacy_dumper_writes_uncast_text_and_a_compact_descriptor(project):
    project.write("t.csv", "at,n,day\n2020-01-31T10:20:30,,31/01/2020\n")
    [row] = project.collect_rows(load(), step("dump.to_path", out_path="out"))
    assert project.read_output() == "at,n,day\n2020-01-31T10:20:30,,31/01/2020\n"
    assert row["n"] == ""
    assert "\n" not in (project / "out/datapackage.json").read_text()
    project.assert_valid()


def test_parquet_writes_unrepresentable_datetimes_as_text(project):
    cells = {
        "mixed": ["2020-01-01T00:00:00", "2020-01-01T00:00:00+01:00"],
        "last_day": ["9999-12-31T23:59:59-05:00", "2020-01-01T00:00:00+01:00"],
        "nanoseconds": ["9000-01-01T00:00:00.123456789", "2020-01-01T00:00:00"],
    }
    pyarrow.parquet.write_table(pa.table(cells), project / "t.parquet")
    declaration = set_types(**dict.fromkeys(cells, "datetime"))
    project.run(step("load", from_="t.parquet"), declaration, dump(format="parquet"))
    assert pyarrow.parquet.read_table(project / "out/t.parquet").to_pydict() == cells
