"""Detection of a row function that lacks its return statement."""

import functools
from types import SimpleNamespace

import pytest

from streamdag.sdk.row_functions import apply_function
from streamdag.testing import run_processor
from support.project import raises_error


def modify_without_return(row, value=1):
    def get_value():
        return value

    row["n"] = get_value()


@functools.cache
def ignore_cached(row):
    pass


class Modifier:
    def __call__(self, row):
        row["n"] = 1


def drop_or_modify(row):
    if not row:
        return
    row["n"] = 1


def decorate(function):
    def call_function(row):
        return function(row)

    return call_function


def drop_every_row(row):
    return None


def keep_positive(row):  # noqa: RET503  the implicit return is the case under test
    if row["n"] > 0:
        return row


ROW_FILTER = SimpleNamespace(update=keep_positive)


@pytest.mark.parametrize(
    ("function", "item"),
    [
        (modify_without_return, {}),
        (functools.partial(modify_without_return, value=2), {}),
        (ignore_cached, 1),
        (Modifier(), {}),
        (Modifier().__call__, {}),
        (lambda row: row.update(n=1), {}),
        (lambda row: print(row), {}),
        (lambda row: modify_without_return(row, 2), {}),
        (decorate(modify_without_return), {}),
        (drop_or_modify, {}),
    ],
)
def test_function_without_return_statement_fails(function, item):
    with raises_error("missing-return", "test_row_functions.py, line "):
        list(apply_function(function, [item]))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (drop_every_row, []),
        (decorate(drop_every_row), []),
        (lambda row: None, []),
        (keep_positive, [{"n": 1}]),
        (decorate(keep_positive), [{"n": 1}]),
        (lambda row: ROW_FILTER.update(row), [{"n": 1}]),
    ],
)
def test_returning_none_drops_rows(function, expected):
    assert list(apply_function(function, [{"n": 0}, {"n": 1}])) == expected


def test_batch_function_without_return_statement_fails():
    def double_values(batch):
        batch.with_columns(n=2)

    with raises_error("missing-return", "double_values"):
        run_processor(lambda package: package["t"].map_batches(double_values), {"t": [{"n": 1}]})
