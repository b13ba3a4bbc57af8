"""Loading JSON, Parquet and zipped packages."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from support.formats import load_as_csv, write_zip
from support.project import dump, raises_error, step


def test_json_keeps_digits_nesting_and_late_keys(project):
    project.write("t.json", '\ufeff{"a": {"rows": [{"z": 1.50, "b": [1, {"c": 0.1}]}, {"z": 2, "late": "é"}]}}')
    assert load_as_csv(project, "t.json", property="a.rows") == 'b,z,late\n"[1, {""c"": 0.1}]",1.50,\n,2,é\n'
    assert project.read_types() == ["array", "number", "string"]


def test_json_keeps_a_surrogate_pair_and_an_escaped_backslash(project):
    project.write("t.json", r'[{"a": "\ud83d\uDE00 \\ud800 \ud55c"}]')
    assert load_as_csv(project, "t.json") == "a\n😀 \\ud800 한\n"


def test_json_array_rows_and_json_lines_are_read(project):
    project.write("t.json", '[["a", "b"], [1, "x"], [2]]')
    assert load_as_csv(project, "t.json") == "a,b\n1,x\n2,\n"
    project.write("t.ndjson", '{"a": 0.12345678901234567890123, "b": "x"}\r\n\r\n{"a": 1.5, "b": [1]}')
    assert load_as_csv(project, "t.ndjson") == "a,b\n0.12345678901234567890123,x\n1.5,[1]\n"
    assert project.read_types() == ["number", "any"]


def test_json_accepts_an_empty_key_nan_and_no_rows(project):
    project.write("t.jsonl", '{"": 0, "a": NaN, "zip": 10001}\n{"": 1, "a": 1.5}')
    assert load_as_csv(project, "t.jsonl", override_fields={"zip": {"type": "string"}}) == (
        "field1,a,zip\n0,NaN,10001\n1,1.5,\n"
    )
    assert project.read_types() == ["integer", "number", "string"]
    project.write("t.json", "[]")
    assert load_as_csv(project, "t.json", override_fields={"a": {"type": "integer"}}) == "a\n"


def test_json_lines_combines_fast_path_and_fallback_blocks(project):
    rows = [{"b": f" {index} ", "a": index, "^.*$": None, "*": 0.5} for index in range(3000)]
    rows += [{"a": 1.5, "late": True}, *rows]
    project.write("t.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    project.run(step("load", from_="t.jsonl"), dump())
    lines = project.read_output().splitlines()
    assert (lines[:2], lines[3001], len(lines)) == (["*,^.*$,a,b,late", "0.5,,0, 0 ,"], ",,1.5,,True", 6002)
    project.write("t.jsonl", (project / "t.jsonl").read_text() + "[1]\n")
    with raises_error("invalid-row", "row 6002:"):
        load_as_csv(project, "t.jsonl")


@pytest.mark.parametrize(
    ("name", "content", "code", "detail"),
    [
        ("t.json", '{"result": [{"a": 1}]}', "missing-array", "'result': name one with `property`"),
        ("t.json", '{"item": {"a": 1}, "rows": [{"b": 2}]}', "missing-array", "at 'rows':"),
        ("t.jsonl", r'{"a": "\ud83d\ude00"}' + "\n" + r'{"a": "\ud83d"}', "invalid-json", "line 2: a \\u"),
        ("t.json", '[{"a": "x"},\n' + r'{"a": "\ud800"}]', "invalid-json", "line 2: a \\u"),
        ("t.json", r'[{"\uDC00": 1}]', "invalid-json", "line 1: a \\u"),
        ("t.json", '[{"a": 1}, {"a": 2', "invalid-json", "JSON"),
        ("t.json", '{"a": 1}\n{"a": 2}\n', "invalid-json", "`format: jsonl`"),
        ("t.json", '[{"a": 1}, 5]', "invalid-row", "row 2: a row must be an object, not 5"),
        ("t.json", b'[{"a": "caf\xe9"}]', "invalid-encoding", "`encoding`"),
        ("t.json", '[{"a": ' + "[" * 5000 + "]" * 5000 + "}]", "limit-exceeded", "100 levels"),
        ("t.jsonl", '{"a": 1}\n{"a": }\n', "invalid-json", "line 2:"),
        ("t.jsonl", json.dumps(dict.fromkeys(range(20_001), 0)), "limit-exceeded", "20,000 columns"),
        ("t.parquet", "a,b\n", "corrupt-file", "Parquet"),
        ("t.csv.gz", gzip.compress(b"a\n" * 5000)[:-20], "corrupt-file", "decompressed"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_invalid_file_error_names_the_file(project, name, content, code, detail):
    project.write(name, content)
    with raises_error(code, name, detail):
        load_as_csv(project, name)


def test_parquet_keeps_its_declared_types(project):
    columns = {
        "code": pa.array(["01", "2"]).dictionary_encode(),
        "n": pa.array([2**64 - 1, None], pa.uint64()),
        "price": [Decimal("1.50"), Decimal("2.00")],
        "day": [date(2020, 1, 31), None],
        "at": [datetime(2020, 1, 31, 1, 2, 3, 500, UTC), None],
        "tags": [["a"], []],
        "raw": [b"\xff", None],
    }
    pyarrow.parquet.write_table(pa.table(columns), project / "t.parquet")
    assert load_as_csv(project, "t.parquet").splitlines()[1:] == [
        '01,18446744073709551615,1.50,2020-01-31,2020-01-31T01:02:03.000500+00:00,"[""a""]",/w==',
        "2,,2.00,,,[],",
    ]
    assert project.read_types() == ["string", "integer", "number", "date", "datetime", "array", "string"]


def test_parquet_glob_keeps_the_types_common_to_its_files(project):
    pyarrow.parquet.write_table(pa.table({"z": ["01"]}), project / "1.parquet")
    pyarrow.parquet.write_table(pa.table({"Z": [2], "code": ["5"], "raw": [[b"\xff"]]}), project / "2.parquet")
    assert load_as_csv(project, "*.parquet") == 'z,code,raw\n01,,\n2,5,"[""/w==""]"\n'
    assert project.read_types() == ["any", "string", "array"]


@pytest.mark.parametrize("path", ["../secret.csv", "file:///etc/hostname", "env://HOME", "a.zip#../../secret.csv"])
def test_zipped_package_rejects_a_path_outside_it(project, path):
    project.write("secret.csv", "a\nsecret\n")
    resource = {"name": "t", "path": path, "schema": {"fields": [{"name": "a"}]}}
    write_zip(project / "p.zip", {"top/datapackage.json": json.dumps({"resources": [resource]}), path: "a\n1\n"})
    with raises_error("unsafe-path", path):
        project.run(step("load", from_="p.zip"), dump())
