import pytest

from support.project import load, raises_error, step


@pytest.mark.parametrize(
    ("query", "code", "detail"),
    [
        ("select whom from t", "query-failed", '"whom" not found'),
        ("select * from read_csv('t.csv')", "query-failed", "file system operations are disabled"),
        ("drop table t", "invalid-query", "select"),
        ("select who::int as n from t", "query-failed", "'ann'"),
        ("select 1 as a, 2 as a", "duplicate-field", "'a'"),
        ("select 'infinity'::timestamp as a", "value-out-of-range", "'a'"),
    ],
)
def test_invalid_query_is_rejected(in_process, query, code, detail):
    with raises_error(code, detail):
        in_process.transform_csv("who\nann\n", step("sql", name="n", query=query))


def test_fields_that_differ_only_in_case_are_rejected(in_process):
    with raises_error("duplicate-field", "'t'", "'a'"):
        in_process.transform_csv("a,A\n1,2\n", step("sql", name="n", query='select "A" from t'))


def test_resources_with_the_same_name_are_rejected(in_process):
    with raises_error("duplicate-name", "'t'"):
        in_process.transform_csv("a\n1\n", load(), step("sql", name="t", query="from t"))
