from streamdag.testing import run_processor
from support.project import raises_error, set_types, step


def test_cast_field_may_be_declared_again(in_process):
    steps = step("set_types"), set_types(a="string", b="integer")
    assert in_process.transform_csv("a,b\n1,2.0\n", *steps) == "a,b\n1,2\n"


def test_unknown_field_is_an_error():
    with raises_error("unknown-field", "'prize'", "'price'"):
        run_processor("set_types", {"t": [{"price": 1}]}, types={"prize": {"type": "number"}})


def test_numbers_in_json_keep_their_digits(in_process):
    text = 'k,v\na,"[0.5, 12345678901234567890.123]"\n'
    assert in_process.transform_csv(text, set_types(v="array")) == text


def test_max_errors_requires_on_error():
    with raises_error("invalid-parameter", "max_errors", "on_error"):
        run_processor("set_types", {"t": [{"a": 1}]}, max_errors=1)
