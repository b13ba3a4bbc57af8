import pytest

from streamdag.testing import run_processor
from support.project import raises_error, set_types, step


@pytest.mark.parametrize(
    ("parameters", "expected_ids"),
    [
        ({"sort-by": "{a}-{n}"}, "3214"),
        ({"sort-by": ["n", "a"], "reverse": True}, "1243"),
        ({"sort-by": "{n!s:.1}{id}"}, "3124"),
    ],
)
def test_order(in_process, parameters, expected_ids):
    text = in_process.transform_csv("id,a,n\n1,x,10\n2,x,9\n3,w,\n4,,9\n", step("sort", **parameters))
    assert "".join(line[0] for line in text.splitlines()[1:]) == expected_ids


def test_later_error_names_the_source_line(in_process):
    with raises_error("cast-failed", "t.csv, line 2", "'b'"):
        in_process.transform_csv("a,b\n2,x\n1,5\n", step("sort", sort_by="{a}"), set_types(b="integer"))


def test_template_without_placeholders_is_an_error():
    with raises_error("invalid-parameter", "'{a}'"):
        run_processor("sort", {"t": [{"a": 1}]}, sort_by="a")
