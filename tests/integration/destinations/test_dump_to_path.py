import csv
import hashlib
import io
import random

import pytest

from support.project import assert_error, dump, load, step


@pytest.mark.parametrize("width", [1, 3])
def test_csv_output_matches_the_csv_module(project, width):
    rng = random.Random(width)
    rows = [["".join(rng.choices("a ,\"'\r\n\t#é", k=rng.randrange(4))) for _ in range(width)] for _ in range(500)]
    fill = project.write_row_script("fill", f"row.update(zip('abc', {rows!r}[index]))")
    project.transform_csv("".join(",".join("abc"[:width]) + "\n" for _ in range(501)), fill)
    csv.writer(expected := io.StringIO()).writerows(["abc"[:width], *rows])
    assert (project / "out/t.csv").read_bytes() == expected.getvalue().encode()


def test_descriptor_has_the_counters_and_field_formats_of_the_file(project):
    project.transform_csv("at,x\n2020-01-31T10:20:30,1.5\n")
    data, package = (project / "out/t.csv").read_bytes(), project.read_descriptor()
    [resource] = package["resources"]
    assert (resource["bytes"], resource["hash"], resource["count_of_rows"]) == (
        len(data),
        hashlib.md5(data).hexdigest(),
        1,
    )
    assert (package["bytes"], package["count_of_rows"]) == (len(data), 1)
    assert resource["schema"]["fields"] == [
        {"name": "at", "type": "datetime", "format": "%Y-%m-%dT%H:%M:%S"},
        {"name": "x", "type": "number", "format": "default", "decimalChar": ".", "groupChar": ""},
    ]


@pytest.mark.parametrize(
    ("body", "code", "values"),
    [
        ("row['a'] = 'x'", "cast-failed", ["field 'a'", "'x'", "integer"]),
        ("row['aa'] = 1", "unknown-field", ["'aa'", "Did you mean 'a'?"]),
    ],
)
def test_every_row_is_validated(project, body, code, values):
    assert_error(project.run_expecting_error("a\n1\n", project.write_row_script("corrupt", body)), code, *values)


@pytest.mark.parametrize(
    ("steps", "code", "value"),
    [
        ([load()], "duplicate-name", "'t'"),
        (
            [step("load", from_="t.csv", name="u"), step("update_resource", metadata={"path": "x.csv"})],
            "duplicate-name",
            "'x.csv'",
        ),
        ([step("update_resource", metadata={"path": "../x.csv"})], "unsafe-path", "'../x.csv'"),
        ([step("load", from_="t.csv", name="t.csv/u")], "path-conflict", "t.csv"),
        ([step("delete_fields", fields=["a"])], "no-fields", "'t'"),
    ],
)
def test_invalid_package_layout_is_rejected(project, steps, code, value):
    assert_error(project.run_expecting_error("a\n1\n", *steps), code, value)


def test_out_path_that_is_a_file_is_rejected(project):
    project.write("t.csv", "a\n1\n")
    assert_error(project.run_failing(load(), dump("t.csv")), "unwritable-target", "t.csv is a file")
