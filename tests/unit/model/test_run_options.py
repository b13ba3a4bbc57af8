import pytest

from streamdag.model.options import parse_memory_size, parse_stage_names
from support.project import raises_error


@pytest.mark.parametrize(("text", "expected"), [("200MB", 200_000_000), ("1.5 gb", 1_500_000_000), ("2GiB", 2 << 30)])
def test_memory_size_is_parsed(text, expected):
    assert parse_memory_size(text) == expected


@pytest.mark.parametrize("text", ["199MB", "1000", "", "-1GB"])
def test_small_or_malformed_memory_size_is_rejected(text):
    with raises_error("invalid-argument", repr(text)):
        parse_memory_size(text)


@pytest.mark.parametrize(("stages", "expected"), [("", ()), ("a, b", ("a", "b")), (["a"], ("a",))])
def test_stage_names_are_parsed(stages, expected):
    assert parse_stage_names(stages) == expected
