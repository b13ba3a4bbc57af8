"""dump.to_path and dump.to_zip write text that no step has cast as it was read."""

import csv
import io
import json
import random
import zipfile
from datetime import datetime

import frictionless
import pytest

from support.project import assert_error, dump, load, set_types, step

pytestmark = pytest.mark.fused
LEGACY_DUMP = step("dump.to_path", **{"out-path": "out"})
SOURCE = (
    "at,day,iso,amount,count,flag\n"
    "3/11/2016 17:00,31.01.2020,2020-01-31T10:20:30,1e3,1,true\n"
    "3/25/2016 9:20,01.02.2020,2020-02-01T00:00:00,1.50,,FALSE\n"
)


def read_typed_rows(project, directory="out"):
    project.assert_valid(directory)
    package = frictionless.Package(str(project / directory / "datapackage.json"))
    return [row.to_dict() for row in package.resources[0].read_rows()]


def test_text_is_unchanged_and_descriptor_parses_it(project):
    project.write("t.csv", SOURCE)
    project.run(load(), LEGACY_DUMP, step("dump.to_zip", **{"out-file": "out.zip"}), dump("cast"))
    assert project.read_output() == SOURCE
    assert zipfile.ZipFile(project / "out.zip").read("t.csv") == (project / "out/t.csv").read_bytes()
    rows = read_typed_rows(project)
    assert rows == read_typed_rows(project, "cast")
    assert (rows[1]["at"], rows[1]["flag"]) == (datetime(2016, 3, 25, 9, 20), False)


def test_cast_values_are_canonical(project):
    project.write("t.csv", "at,flag\n3/11/2016 17:00,true\n")
    project.run(load(), set_types(at={"type": "datetime", "format": "%m/%d/%Y %H:%M"}, flag="boolean"), LEGACY_DUMP)
    assert project.read_output() == "at,flag\n2016-03-11 17:00:00,True\n"
    project.assert_valid()


def test_missing_markers_and_constraints_stay_with_their_text(project):
    project.write("t.csv", 'day,amount,note\n31/01/2020,"1,5",NA\nNA,NA,x\n')
    fields = {
        "day": {"type": "date", "format": "%d/%m/%Y", "constraints": {"minimum": "01/01/2020"}},
        "amount": {"type": "number", "decimalChar": ","},
    }
    project.run(load(override_schema={"missingValues": ["NA"]}, override_fields=fields), LEGACY_DUMP)
    assert project.read_output() == (project / "t.csv").read_text()
    assert [[value is None for value in row.values()] for row in read_typed_rows(project)] == [
        [False, False, True],
        [True, True, False],
    ]


def test_column_that_mixes_encodings_is_described_as_string(project):
    project.write("t.csv", SOURCE)
    body = "from datetime import datetime\nif index: row.update(at=datetime(2020, 1, 2, 3, 4, 5), flag=False, count=2)"
    project.run(
        load(override_fields={"amount": {"type": "number"}}), project.write_row_script("replace", body), LEGACY_DUMP
    )
    assert project.read_output().splitlines()[2] == "2020-01-02 03:04:05,01.02.2020,2020-02-01T00:00:00,1.50,2,False"
    assert project.read_types() == ["string", "date", "datetime", "number", "integer", "boolean"]
    project.assert_valid()


def test_json_keeps_uncast_text_except_for_numbers(project):
    project.write("t.csv", "amount,at,count,note\n1.50,3/25/2016 9:20,1,\n2,3/25/2016 9:21,,x\n")
    replace_count = project.write_row_script("replace", "row['count'] = row['count'] or 0")
    project.run(load(), replace_count, step("dump.to_path", out_path="out", format="json"))
    assert json.loads((project / "out/t.json").read_text()) == [
        {"at": "3/25/2016 9:20", "amount": 1.5, "count": "1", "note": ""},
        {"at": "3/25/2016 9:21", "amount": 2.0, "count": 0, "note": "x"},
    ]
    [resource] = frictionless.Package(str(project / "out/datapackage.json")).resources
    assert [(row["at"].minute, row["count"]) for row in resource.read_rows()] == [(20, 1), (21, 0)]


@pytest.mark.parametrize("dump_step", [LEGACY_DUMP, step("dump.to_zip", out_file="out.zip", format="parquet")])
def test_output_rows_are_unchanged(project, dump_step):
    project.write("t.csv", "at,count,flag\n3/25/2016 9:20,,true\n3/25/2016 9:21,1,false\n")
    remove_keys = project.write_row_script("remove", "del row['flag']\nif index: del row['at']")
    assert project.collect_rows(load(), remove_keys, dump_step) == [
        {"at": "3/25/2016 9:20", "count": ""},
        {"count": "1"},
    ]


def test_random_columns_keep_their_bytes_and_values(project):
    generator = random.Random(7)
    formats = ["%m/%d/%Y %H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y", "%Y-%m-%d", "%H:%M:%S"]
    timestamps = [datetime(2020, generator.randint(1, 12), generator.randint(13, 28), 9, 5) for _ in range(40)]
    columns = [[timestamp.strftime(pattern) for timestamp in timestamps] for pattern in formats]
    for choices in (["1", "-20", "0"], ["1.50", "2e-3", "7"], ["1,200.5", "3.25"], ["true", "False", "TRUE"]):
        columns.append(generator.choices([*choices, ""], k=len(timestamps)))
    csv.writer(source := io.StringIO()).writerows([[f"c{n}" for n in range(len(columns))], *zip(*columns, strict=True)])
    project.write("t.csv", source.getvalue())
    project.run(load(), LEGACY_DUMP, dump("cast"))
    assert (project / "out/t.csv").read_bytes() == (project / "t.csv").read_bytes()
    assert read_typed_rows(project) == read_typed_rows(project, "cast")


def test_compression_requires_parquet(project):
    project.write("t.csv", "a\n1\n")
    assert_error(project.run_failing(load(), dump(compression="gzip")), "invalid-parameter", "`compression`", "'csv'")
