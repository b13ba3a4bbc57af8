import pytest

from support.checks import create_table, run_check
from support.project import raises_error

TYPES = {"id": "integer", "price": "number", "category": "string"}
OLD = {"t": create_table(TYPES, [(str(index), f"{index}.50", "ab"[index % 2]) for index in range(10)])}
NEW = {"t": create_table(TYPES, [(str(index), f"{index * 2}.50", "a" if index > 1 else None) for index in range(8)])}


def assert_names(message, *values):
    assert message
    assert [value for value in values if value not in message] == []


@pytest.mark.parametrize(
    "definition",
    [
        {"row_count": {"max_drop": "20%", "min": 8, "max": 8, "max_rise": 0}},
        "no_removed_fields",
        {"no_type_changes": None},
        {"null_share": {"max": "25%", "max_rise": "25%"}},
        {"drift": {"field": "category", "max": "50%"}},
        {"drift": {"field": "price", "of": "mean", "max": "50%"}},
        {"sql": "select * from t where price < 0"},
    ],
)
def test_value_at_the_limit_passes(tmp_path, definition):
    assert run_check(tmp_path, definition, NEW, OLD) is None


@pytest.mark.parametrize(
    ("definition", "values"),
    [
        ({"row_count": {"max_drop": "19.9%"}}, ["t has 8 rows", "10", "20%", "`max_drop`", "19.9%"]),
        ({"row_count": {"max_drop": 1}}, ["t has 8 rows", "drop of 2", "`max_drop` is 1"]),
        ({"row_count": {"min": 9}}, ["t has 8 rows", "`min` is 9"]),
        ({"null_share": {"field": "category", "max": "24%"}}, ["'category'", "25%", "`max` is 24%"]),
        ({"null_share": {"max_rise": 0}}, ["'category'", "25%", "from 0%", "`max_rise` is 0%"]),
        ({"drift": {"field": "category", "max": "49%"}}, ["'category'", "50%", "`max` is 49%"]),
        ({"drift": {"field": "price", "max": "1%"}}, ["'price'", "37.5%", "`max` is 1%"]),
        ({"drift": {"field": "price", "of": "sum", "max": "19%"}}, ["'price'", "sum 60", "50", "19%"]),
    ],
)
def test_value_beyond_the_limit_fails(tmp_path, definition, values):
    message = run_check(tmp_path, definition, NEW, OLD)
    assert_names(message, *values)
    assert "\n" not in message


@pytest.mark.parametrize(
    "definition",
    ["no_removed_fields", {"drift": {"field": "price", "max": "1%"}}, {"null_share": {"field": "price", "max": "1%"}}],
)
def test_removed_field_or_table_fails(tmp_path, definition):
    without_field = {"t": create_table({"id": "integer"}, [("1",)]), "u": OLD["t"]}
    old = {"t": OLD["t"], "u": OLD["t"]}
    assert_names(run_check(tmp_path, definition, without_field, old), "t no longer has 'price'")
    assert_names(run_check(tmp_path, definition, OLD, old), "table u", "missing")
    assert_names(run_check(tmp_path, definition, {}, OLD), "table t", "missing")


def test_changed_type_fails(tmp_path):
    new = {"t": create_table(TYPES | {"id": "string"}, [])}
    assert_names(run_check(tmp_path, "no_type_changes", new, OLD), "'id'", "was integer", "is string")


@pytest.mark.parametrize(
    ("definition", "code", "value"),
    [
        ("row_count", "invalid-parameter", "`max_drop`"),
        ("null_share", "invalid-parameter", "`max_rise`"),
        ({"drift": {"field": "category", "of": "mean", "max": "1%"}}, "invalid-parameter", "'category'"),
        ({"drift": {"field": "prize", "max": "1%"}}, "unknown-field", "'price'"),
    ],
)
def test_invalid_parameters_are_an_error_and_not_a_failure(tmp_path, definition, code, value):
    with raises_error(code, value):
        run_check(tmp_path, definition, NEW, OLD)
