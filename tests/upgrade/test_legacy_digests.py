"""Rows that 0.1.0 digested still count as loaded, though their values are now read differently."""

import base64
import random
from collections import Counter
from dataclasses import replace
from datetime import datetime, time, timedelta
from decimal import Decimal

import isodate
import pytest

from streamdag.columnar.column import Column
from streamdag.errors import DataError
from streamdag.model.storage_types import JSON_NULL
from streamdag.model.watermarks import BoundaryRows, ColumnWatermark, PositionType, Watermark
from streamdag.sdk.watermarks.row_digests import digest_rows
from support.watermarks import WatermarkedLoad


@pytest.fixture
def load_rows(tmp_path):
    load = WatermarkedLoad(tmp_path, field_type="number", typed_names=["cell"], is_edited_in_place=False)

    def run_load(state, files, names=("at", "cell")):
        """Return the new state and the new rows. `files` maps names to rows of a watermark value and a cell."""
        load.watermark = state
        new_rows = load.run(
            {name: [dict(zip(names, row, strict=True)) for row in rows] for name, rows in files.items()}
        )
        return load.watermark, [tuple(row.values()) for row in new_rows]

    return run_load


def create_legacy_state(rows, file_name="t"):
    """The digests of 0.1.0 are the current ones with no typed column."""
    highest = max(at for at, _ in rows if at is not None)
    boundaries = []
    for at, cell in rows:
        [digest] = digest_rows({"at": Column.from_python([at]), "cell": Column.from_python([cell])})
        digests = base64.b64encode(digest.to_bytes(8, "little")).decode()
        boundaries.append(
            BoundaryRows(highest={} if at is None else {"at": at}, digests=digests, columns=("at", "cell"))
        )
    bounds = dict.fromkeys(["highest", "lower_bound", "digest_bound"], float(highest))
    column = ColumnWatermark(position_type=PositionType.NUMBER, is_queryable=True, **bounds)
    return Watermark(
        columns=("at",), column_watermarks={"at": column}, boundaries=tuple(boundaries), files={file_name: None}
    )


def test_digests_of_every_value_type_equal_those_of_the_first_release():
    values = [1.5, 1e20, float("inf"), True, Decimal("1.10"), datetime(2024, 1, 1, 10), timedelta(days=1), {"b": ["é"]}]
    columns = {f"c{index}": Column.from_python([value]) for index, value in enumerate(values)}
    assert digest_rows(columns).to_list() == [753488090275589689]


@pytest.mark.parametrize(
    ("legacy_value", "value"),
    [
        ("a", " a\t"),
        (None, ""),
        (None, " "),
        ("1.1", " 1.10 "),
        (None, JSON_NULL),
        (float("-inf"), "-INF"),
        (Decimal("Infinity"), "INF"),
        (1, True),
        ("false", False),
        ('{"b":1,"a":[2]}', {"b": 1, "a": [2]}),
        ("10:00:00.000000", time(10)),
        (1e16, 10**16),
        (1.2345e25, 12345 * 10**21),
        ("1816-03-29T05:56:08.066277376", datetime(9999, 12, 31)),
        (timedelta(days=365 + 2 * 30 + 3), isodate.Duration(months=14, days=3)),
        ("[1, None)", "[1,)"),
        ("[2024-01-01 10:00:00+00:00, None)", '["2024-01-01 10:00:00+00",)'),
        ("http://host/a.xlsx?day=1&token=#Sheet", "http://host/a.xlsx#Sheet"),
    ],
)
def test_value_that_reads_differently_is_not_new_and_its_digest_is_migrated(load_rows, legacy_value, value):
    state = create_legacy_state([(1, legacy_value)], "http://host/a.xlsx?day=1&token=abc")
    for _ in range(2):
        state, new_rows = load_rows(state, {"t": [(1, value)]})
        assert new_rows == []
        assert not state.boundaries


def test_misread_watermark_value_is_not_new_above_the_watermark(load_rows):
    state = create_legacy_state([(0.699999988, "a")])
    state = replace(
        state,
        column_watermarks={
            "at": replace(state.column_watermarks["at"], highest=0.5, lower_bound=0.5, digest_bound=0.5)
        },
    )
    for _ in range(2):
        state, new_rows = load_rows(state, {"t": [(0.699999988, "a")]})
        assert new_rows == []


def test_digest_whose_file_is_not_read_is_retained(load_rows):
    state, _ = load_rows(create_legacy_state([(1, "a"), (1, "b")]), {"a": [(1, " a")]})
    assert load_rows(state, {"a": [(1, " a")], "b": [(1, " b")]})[1] == []


def test_rows_of_two_files_that_differ_only_by_spaces_are_both_in_the_target(load_rows):
    assert load_rows(create_legacy_state([(1, "a")]), {"1": [(1, " a")], "2": [(1, "a ")]})[1] == [(1, "a ")]


@pytest.mark.parametrize("seed", range(10))
def test_after_migration_spaces_and_empty_strings_distinguish_rows(load_rows, seed):
    generator = random.Random(seed)
    cells = ["a", " a", "a ", "", " ", None]
    rows = [(generator.choice([1, None]), generator.choice(cells)) for _ in range(5)] + [(1, "b")]
    state = create_legacy_state([(at, cell and cell.strip()) for at, cell in rows])
    state, new_rows = load_rows(state, {"t": rows})
    assert new_rows == []
    for _ in range(3):
        added = [(generator.choice([1, None]), generator.choice(cells)) for _ in range(2)]
        rows = generator.sample(rows + added, len(rows) + len(added))
        state, new_rows = load_rows(state, {"t": rows})
        assert Counter(new_rows) == Counter(added)


def test_rows_without_digests_are_skipped_and_later_late_rows_fail(load_rows):
    state, new_rows = load_rows(create_legacy_state([(5, "a"), (5, "unread")]), {"t": [(1, "old"), (5, "a"), (9, "b")]})
    assert (new_rows, state.boundaries) == ([(9, "b")], ())
    assert load_rows(state, {"u": [(2, "old"), (5, "unread")]})[1] == []
    with pytest.raises(DataError, match="late_rows"):
        load_rows(state, {"u": [(6, "late")]})


def test_added_column_keeps_identity_and_dropped_column_is_ambiguous(load_rows):
    state = create_legacy_state([(1, "a")])
    assert load_rows(state, {"t": [(1, "a", "x"), (1, "b", "x")]}, ("at", "cell", "added"))[1] == [(1, "b", "x")]
    with pytest.raises(DataError, match=r"'cell'.*--full-refresh"):
        load_rows(state, {"t": [(1,)]}, ("at",))
