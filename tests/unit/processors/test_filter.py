import datetime

import pytest

from streamdag.testing import run_processor
from support.project import raises_error, step

TABLE = "k,n,x,day,s\na,1,1.50,31/01/2020,2018\nb,2,2.5,01/02/2020,b\nc,,,,\n"


@pytest.mark.parametrize(
    ("parameters", "expected_keys"),
    [
        ({"in_": [{"n": "1"}, {"x": "2.50"}]}, "ab"),
        ({"in_": [{"x": 1.5}]}, "a"),
        ({"in_": [{"day": datetime.date(2020, 2, 1)}]}, "b"),
        ({"in_": [{"day": "31/01/2020"}, {"day": "2020-02-01"}]}, "ab"),
        ({"in_": [{"s": 2018}]}, "a"),
        ({"in_": [{"n": ""}]}, "c"),
        ({"in_": [{"n": "many"}]}, ""),
        ({"out": [{"s": None}]}, "ab"),
        ({"out": [{"n": 1}, {"n": 2}]}, "c"),
        ({"out": [{"n": 1}, {"k": "b"}]}, "abc"),
        ({"in_": [{"k": "a"}], "out": [{"n": 1}, {"n": 2}]}, "ac"),
    ],
    ids=str,
)
def test_conditions(in_process, parameters, expected_keys):
    lines = in_process.transform_csv(TABLE, step("filter", **parameters)).splitlines()
    assert "".join(line[0] for line in lines[1:]) == expected_keys


def test_cells_of_the_wrong_type_can_be_filtered_out(in_process):
    corrupt = in_process.write_row_script("corrupt", "row['n'] = 'n/a' if index else 1")
    assert in_process.transform_csv("n\n1\n2\n", corrupt, step("filter", out=[{"n": "n/a"}])) == "n\n1\n"


def test_unknown_field_or_resource_is_an_error():
    tables = {"t": [{"day": 1}]}
    with raises_error("unknown-field", "'dya'", "'day'"):
        run_processor("filter", tables, in_=[{"dya": 1}])
    with raises_error("unknown-resource", "'tt'"):
        run_processor("filter", tables, resources="tt", in_=[])


def test_boolean_literal_that_may_be_an_unquoted_yaml_word(in_process):
    with raises_error("ambiguous-literal", "NO", "false"):
        in_process.transform_csv("c\nNO\nSE\n", step("filter", out=[{"c": False}]))
    assert in_process.transform_csv("c\nfalse\nSE\n", step("filter", out=[{"c": False}])) == "c\nSE\n"


def test_mistakes_that_dpp_tolerates_give_notices():
    result = run_processor("filter", {"t": [{"n": 1}]}, resources=["t", "tt"], in_=[{"n": "many"}])
    resource_notice, literal_notice = result.notices
    assert "'tt'" in resource_notice
    assert "'many'" in literal_notice and "integer" in literal_notice
