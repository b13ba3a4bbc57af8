"""Workbooks in whole pipelines."""

import zipfile
from datetime import datetime, time

import openpyxl
import pytest

from support.project import assert_error, dump, set_types, step
from support.workbooks import ROWS, WORKBOOK_SUFFIXES, load_workbook


@pytest.mark.parametrize("suffix", WORKBOOK_SUFFIXES)
def test_next_step_receives_the_same_values_as_in_dpp(project, suffix):
    rows = project.collect_rows(load_workbook(project, suffix, {"other": [["x"]], "Data": ROWS}, sheet=2))
    assert [[(type(value), value) for value in row.values()] for row in rows] == [
        [(int, 1), (str, "007"), (int, 2), (datetime, datetime(2020, 1, 31)), (bool, True)],
        [(int, 2), (int, 8), (float, 2.5), (type(None), None), (bool, False)],
    ]
    assert list(project.fields.values()) == ["integer", "string", "number", "datetime", "boolean"]


def test_force_strings_and_tabulator_options_apply(project):
    sheets = {"s": [["a", "b", "c", "d"], [1.5, datetime(2020, 1, 31), time(10, 20), None]]}
    rows = project.collect_rows(load_workbook(project, "xlsx", sheets, force_strings=True))
    assert rows == [{"a": "1.5", "b": "2020-01-31T00:00:00", "c": "10:20:00", "d": ""}]
    assert project.collect_rows(step("load", from_="t.xlsx", pick_fields=["a"])) == [{"a": 1.5}]


def test_cast_error_names_the_sheet_and_the_line(project):
    source = load_workbook(project, "xlsx", {"s": [["n"], *([number] for number in range(70)), ["many"]]})
    assert_error(
        project.run_failing(source, set_types(n="integer")), "cast-failed", "t.xlsx#s, line 72", "'n'", "'many'"
    )


def test_unread_sheets_are_reported_and_a_number_can_be_declared_a_string(project):
    source = load_workbook(project, "xlsx", {"one": [["zip", "twice"], [10001]], "two": []})
    output = project.run(source, set_types(zip="string"), dump())
    assert project.read_output() == "zip,twice\n10001,\n"
    assert "only the first of 2 sheets" in output


@pytest.mark.parametrize("suffix", WORKBOOK_SUFFIXES)
def test_empty_first_sheet_is_skipped_if_one_other_sheet_has_data(project, suffix):
    output = project.run(load_workbook(project, suffix, {"Cover": [], "Blank": [[""]], "Data": [["id"], [1]]}), dump())
    assert project.read_output() == "id\n1\n"
    assert "#Data: read only the non-empty one of 3 sheets" in output
    assert project.get_dirty_reasons() == {}


def test_sheet_with_a_distant_cell_exceeds_the_cell_limit(project):
    workbook = openpyxl.Workbook()
    for reference in ("A1", "XFD1", "A900000"):
        workbook.active[reference] = 1
    workbook.save(project / "t.xlsx")
    assert_error(project.run_failing(step("load", from_="t.xlsx")), "limit-exceeded", "900,000 rows", "16,384 columns")


def test_html_page_is_not_a_workbook(project):
    project.write("page.xlsx", "<html>Not found</html>")
    assert_error(project.run_failing(step("load", from_="page.xlsx")), "corrupt-file", "page.xlsx", "format is xlsx")


def test_decompressed_size_is_limited(project):
    with (
        zipfile.ZipFile(project / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=6) as archive,
        archive.open("x", "w") as member,
    ):
        for _ in range(26):
            member.write(bytes(10**7))
    assert_error(project.run_failing(step("load", from_="t.xlsx")), "limit-exceeded", "t.xlsx", "200 times")
