"""Selection of a workbook's sheets, and of the table in a sheet."""

import pytest

from support.project import dump, raises_error, step
from support.workbooks import ROWS, WORKBOOK_SUFFIXES, load_workbook


@pytest.mark.parametrize("suffix", WORKBOOK_SUFFIXES)
def test_titles_blank_rows_and_padding_are_removed(project, suffix):
    padded = [[None, f" {row[0]} " if row is ROWS[0] else row[0], *row[1:]] for row in ROWS]
    sheets = {"Data ": [[], [None, "Prices"], [], *padded[:2], [], padded[2]]}
    project.run(load_workbook(project, suffix, sheets, sheet="data"), dump())
    separator = "T" if suffix == "xls" else " "
    assert (
        project.read_output() == f"id,code,price,day,ok\n1,007,2,2020-01-31{separator}00:00:00,True\n2,8,2.5,,False\n"
    )


@pytest.mark.parametrize("suffix", WORKBOOK_SUFFIXES)
def test_merged_cells_are_filled_in_a_header_of_two_rows(project, suffix):
    rows = [["Report"], ["region", 2020, None], [None, "in", "out"], ["north", 1, 2], [None, 3, 4]]
    merged_ranges = [(1, 0, 2, 0), (1, 1, 1, 2), (3, 0, 4, 0)]
    source = load_workbook(project, suffix, {"s": rows}, merged_ranges, headers=[2, 3], fill_merged_cells=True)
    project.run(source, dump())
    assert project.read_output() == "region,2020 in,2020 out\nnorth,1,2\nnorth,3,4\n"


def test_sheets_that_match_a_pattern_are_concatenated(project):
    sheets = {"2019": [["a", "b"], [1, 2]], "notes": [["x"]], "2020": [["B", "A", "c"], [4, 3, "#N/A"]]}
    project.run(load_workbook(project, "xlsx", sheets, sheet=r"20\d\d", origin_field="from"), dump())
    assert project.read_output() == "a,b,c,from\n1,2,,t.xlsx#2019\n3,4,#N/A,t.xlsx#2020\n"
    assert "t.xlsx#2019 has no column 'c'" in "\n".join(project.notices)
    with raises_error("unknown-sheet", "'note'", "'notes'"):
        project.run(step("load", from_="t.xlsx", sheet="note"))


@pytest.mark.parametrize("suffix", WORKBOOK_SUFFIXES)
def test_empty_first_sheet_is_ambiguous_if_several_others_have_data(project, suffix):
    sheets = {"Cover": [], "Data": [["id"], [1]], "Notes": [["x"]]}
    with raises_error("ambiguous-sheet", "`sheet`", "'Data', 'Notes'"):
        project.run(load_workbook(project, suffix, sheets))


def test_cover_page_is_not_read_as_the_table(project):
    data = [["id", "name"], [1, "x"]]
    sheets = {"About": [["Sales of 2020"], [], ["Exported on 1 May"]], "Data": data}
    with raises_error("ambiguous-sheet", "`sheet`", "'About', 'Data'"):
        project.run(load_workbook(project, "xlsx", sheets))
    sheets = {"People": [["Full name"], ["Ann Lee"], ["Bob J. Ray"]], "Data": data}
    project.run(load_workbook(project, "xlsx", sheets), dump())
    assert project.read_output() == "Full name\nAnn Lee\nBob J. Ray\n"
