"""`load` with the types that a following step declares, and with cells that cross process boundaries."""

import pytest

from support.project import assert_error, set_types


def test_large_cell_round_trips(project):
    text = f"k,v\na,{'x' * 30_000_000}\na,Zoë\n"
    is_unchanged = project.transform_csv(text) == text  # pytest would be slow to show a difference
    assert is_unchanged
    assert project.read_types() == ["string", "string"]


@pytest.mark.parametrize("cell", ["1,234.50", "1.234,50", "1\xa0234,50", "1'234.50"])
def test_thousands_separators_are_parsed_only_in_declared_number(project, cell):
    text = f'k,x\na,"{cell}"\n'
    assert project.transform_csv(text, set_types(x="number")) == "k,x\na,1234.50\n"
    assert cell in project.transform_csv(text)


@pytest.mark.parametrize(
    ("before", "after"),
    [([], []), ([], [set_types(x="number")]), ([set_types(x="number")], [])],
    ids=["raw", "typed-later", "cast"],
)
def test_text_edited_by_step_is_not_parsed_with_source_decimal_format(project, before, after):
    body = "x = row['x']; row['x'] = x.replace('.', '').replace(',', '.') if isinstance(x, str) else str(x)"
    normalize = project.write_row_script("normalize", body)
    assert project.transform_csv("k;x\na;1.234,5\nb;2,125\n", *before, normalize, *after) == "k,x\na,1234.5\nb,2.125\n"


def test_ambiguous_number_error_names_separator_properties(project):
    output = project.run_expecting_error('k,x\na,"1,234"\n', set_types(x="number"))
    assert_error(output, "cast-failed", "1,234", "decimalChar", "groupChar")


def test_ambiguous_date_error_names_value(project):
    assert_error(
        project.run_expecting_error("d\n01/02/2020\n", set_types(d="date")), "cast-failed", "01/02/2020", "%d/%m/%Y"
    )
