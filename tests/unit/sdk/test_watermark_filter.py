import datetime
import random
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

from streamdag.columnar.batch import Batch
from streamdag.errors import DataError
from streamdag.model.watermarks import PositionType, Watermark
from streamdag.sdk.watermarks import key_matching, segments
from streamdag.sdk.watermarks.row_digests import digest_cells, digest_rows
from support.watermarks import WatermarkedLoad


def parse_rows(text):
    """Parse a header and rows, which are separated by spaces. The column `at` has integers."""
    names, *rows = (line.split(",") for line in text.split())
    return [{name: int(cell) if name == "at" else cell for name, cell in zip(names, row, strict=True)} for row in rows]


def load_ids(load, keeps_row=None, **files):
    return [row["id"] for row in load.run({name: parse_rows(text) for name, text in files.items()}, keeps_row)]


def assert_refused(load, code, *values, **files):
    with pytest.raises(DataError) as raised:
        load_ids(load, **files)
    assert raised.value.code == code
    assert all(value in str(raised.value) for value in values)


def count_rows(rows):
    return Counter(tuple(row.values()) for row in rows)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(key_matching, "RUN_ROWS", 30)
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 16)
    monkeypatch.setattr(segments, "MAX_PARTIAL_SEGMENTS", 2)
    monkeypatch.setattr(segments, "_MAX_RECENT_ROWS", 2)


@pytest.mark.parametrize("seed", range(6))
def test_each_row_within_look_back_is_loaded_once(tmp_path, seed):
    rng = random.Random(seed)
    columns, look_back = ["a", "b"][: 1 + seed % 2], rng.choice([0, 0, 2])
    load = WatermarkedLoad(tmp_path, columns, look_back=look_back, late_rows="skip", keeps_all_digests=seed % 3 > 0)
    source_rows, loaded, expected, highest = [], [], [], {}

    def is_within_look_back(row):
        values = [(name, row[name]) for name in columns if row[name] is not None]
        return not values or any(name not in highest or value >= highest[name] - look_back for name, value in values)

    for run_number in range(8):
        cells = [None, *range(run_number - 3, run_number + 2)]
        new_rows = [
            {"a": rng.choice(cells), "b": rng.choice(cells), "c": rng.randrange(2)}
            for _ in range(rng.choice([0, 3, 12]))
        ]
        source_rows += new_rows
        expected += list(filter(is_within_look_back, new_rows))
        highest = {name: max(values) for name in columns if (values := {row[name] for row in expected} - {None})}
        rng.shuffle(source_rows)
        loaded += load.run({"t": source_rows})
        assert count_rows(loaded) == count_rows(expected)


@pytest.mark.parametrize("seed", range(3))
def test_count_of_each_row_is_its_maximum_over_the_files(tmp_path, small_limits, seed):
    rng = random.Random(seed)
    load = WatermarkedLoad(tmp_path, late_rows="load")
    files, sent, expected = {name: [] for name in "abc"}, [], Counter()
    for _ in range(8):
        changed_names = sorted(rng.sample("abc", rng.randint(1, 3)))
        for name in changed_names:
            files[name] += [{"at": rng.choice([None, *range(9)]), "x": rng.randrange(3)} for _ in range(8)]
            expected |= count_rows(files[name])
        sent += load.run({name: files[name] for name in changed_names}, keeps_row=lambda row: row["at"] != 8)
        assert count_rows(sent) == expected
        assert load.watermark.column_watermarks["at"].highest == max({row["at"] for row in sent} - {None, 8})


def test_digests_are_stable():
    batch = Batch.from_polars(pl.DataFrame({"b": ["é"], "new": [""], "a": [1]}))
    assert digest_rows(batch.columns).to_list() == [16176665922734477468]
    assert digest_cells(pl.Series(["", None])).to_list() == [0x2D06800538D394C2] * 2


@pytest.mark.parametrize(
    ("before", "after", "new_count"),
    [
        ({"x": 1.0}, {"x": 1}, 0),
        ({"x": "1.50"}, {"X": "1.5"}, 0),
        ({"x": "10"}, {"x": "1"}, 1),
        ({"x": {"a": 1, "b": 2}}, {"x": {"b": 2, "a": 1}}, 0),
        ({"x": datetime.date(2024, 1, 1)}, {"x": "2024-01-01 00:00:00.000"}, 0),
        ({"x": "2024-01-01T00:00:00.5"}, {"x": "2024-01-01"}, 1),
        ({}, {"at": "2024-01-01T12:00:00+02:00"}, 0),
    ],
)
def test_row_in_equivalent_format_is_not_new(tmp_path, before, after, new_count):
    load = WatermarkedLoad(tmp_path, field_type="datetime")
    load.run({"a": [{"at": "2024-01-01T10:00:00Z", **before}]})
    assert len(load.run({"b": [{"at": "2024-01-01T10:00:00Z", **after}]})) == new_count


@pytest.mark.parametrize(
    ("field_type", "values"),
    [
        ("integer", [1, 2**62, 10**30, 10**30 + 1]),
        ("number", ["1", "1.5", "2", "1e30"]),
        ("string", ["a", "b", "é", "éa"]),
    ],
)
def test_positions_of_each_type_are_stored(tmp_path, small_limits, field_type, values):
    load = WatermarkedLoad(tmp_path, field_type=field_type)
    rows = [{"at": str(value)} for value in values]
    for row_count in range(1, 5):
        assert load.run({"t": rows[:row_count]}) == [rows[row_count - 1]]
    assert load.run({"t": rows}) == []


def test_identical_rows_beyond_the_limit_are_refused(tmp_path, small_limits, monkeypatch):
    monkeypatch.setattr(key_matching, "MAX_IDENTICAL_ROWS", 10)
    assert_refused(WatermarkedLoad(tmp_path), "limit-exceeded", a="id,at" + " 1,1" * 50, b="id,at 2,1")


def test_late_rows_fail_or_are_counted_once(tmp_path):
    load = WatermarkedLoad(tmp_path)
    load_ids(load, a="id,at 1,4 2,5")
    late_file = "id,at 1,4 3,6 4,2 5,3"
    assert_refused(load, "late-row", "2 rows", "at 2 in b", "`late_rows`", b=late_file)
    load.options = load.options._replace(late_rows="skip")
    for expected_ids, skipped_count in [(["3"], 2), ([], 0)]:
        assert load_ids(load, b=late_file) == expected_ids
        assert load.context.outputs.counters["count_of_skipped_late_rows"] == skipped_count


def test_rows_below_a_replayed_watermark_count_as_loaded(tmp_path):
    load = WatermarkedLoad(tmp_path)
    load_ids(load, a="id,at 1,1 2,5 3,6")
    rewound = replace(load.watermark.column_watermarks["at"], lower_bound=5)
    load.watermark = replace(load.watermark, column_watermarks={"at": rewound}).forget_rows()
    assert load_ids(load, a="id,at 1,1 2,5 3,6 4,2") == ["2", "3"]
    assert_refused(load, "late-row", b="id,at 5,5")


@pytest.mark.parametrize("has_small_limits", [False, True])
@pytest.mark.parametrize(
    "changed",
    [
        "id,at,x,y,z 1,1,a,b,c 2,1,a,b,d 3,2,a,b,e 5,2,a,b,e 4,2,a,b,f",
        "id,at 1,1 2,1 3,2 5,2 4,2",
        "id,at,x,w 1,1,a,b 2,1,a,b 3,2,a,b 5,2,a,b 4,2,a,b",
    ],
    ids=["added", "dropped", "renamed"],
)
def test_rows_are_recognized_after_columns_change(tmp_path, request, has_small_limits, changed):
    if has_small_limits:
        request.getfixturevalue("small_limits")
    load = WatermarkedLoad(tmp_path)
    load_ids(load, a="id,at,x,y 1,1,a,b 2,1,a,b 3,2,a,b 4,2,a,b")
    assert load_ids(load, a=changed) == ["5"]
    assert load_ids(load, a=changed) == []
    assert sum(segment.row_count for segment in load.watermark.segments) == 5


@pytest.mark.parametrize("is_one_run", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "ids"),
    [
        ("id,at 1,1 2,2", "id,at,x 1,1,a 2,2,a 3,2,a", ["1", "2", "3"]),
        ("id,at,x 1,1,a 2,2,a", "id,at 1,1 2,2 3,2", ["1", "2", "3"]),
        ("id,at,x 1,1,a", "id,at,y 1,1,a", ["1", "1"]),
    ],
)
def test_files_with_different_columns_overlap(tmp_path, is_one_run, first, second, ids):
    load = WatermarkedLoad(tmp_path)
    runs = [{"a": first, "b": second}] if is_one_run else [{"a": first}, {"b": second}]
    assert [row_id for files in runs for row_id in load_ids(load, **files)] == ids
    assert load_ids(load, a=first, b=second) == []


def test_dropped_column_is_ambiguous_for_a_new_row_among_older_rows(tmp_path, small_limits):
    load = WatermarkedLoad(tmp_path, late_rows="load")
    load_ids(load, a="id,at,x 1,1,a 2,2,a 3,3,a")
    assert_refused(load, "ambiguous-rows", "'x'", "--full-refresh", a="id,at 4,1 1,1 2,2 3,3")


@pytest.mark.parametrize(
    ("original", "corrected"),
    [
        ("id,at,x 1,1,a 2,2,a", "id,at,x 1,1,b 2,2,a"),
        ("id,at,x 2,1,a 1,2,a", "id,at,x 2,1,a 1,2,b"),
        ("id,at,x 1,1,a", "id,at,x 1,1,b"),
    ],
)
def test_corrected_row_is_merged_but_not_appended(tmp_path, original, corrected):
    append, merge = (
        WatermarkedLoad(tmp_path / "a", late_rows="load"),
        WatermarkedLoad(tmp_path / "m", merge_keys=("id",)),
    )
    load_ids(append, orders=original)
    assert_refused(append, "changed-row", "orders", "--full-refresh", orders=corrected)
    load_ids(merge, orders=original)
    assert [load_ids(merge, orders=text) for text in (corrected, corrected, original)] == [["1"], [], ["1"]]


def test_update_that_restores_a_database_row_is_merged(tmp_path):
    load = WatermarkedLoad(tmp_path, merge_keys=("id",), is_edited_in_place=False)
    assert [load_ids(load, t=f"id,at,x 1,1,a 2,1,{x}") for x in "abaa"] == [["1", "2"], ["2"], ["2"], []]


def test_rows_that_gain_a_column_are_merged_again(tmp_path):
    load = WatermarkedLoad(tmp_path, merge_keys=("id",))
    load_ids(load, a="id,at 1,1 2,2")
    assert [load_ids(load, a="id,at,x 1,1,a 2,2,b") for _ in range(2)] == [["1", "2"], []]


def test_file_may_be_replaced_by_a_newer_export(tmp_path):
    load = WatermarkedLoad(tmp_path)
    exports = ["id,at 1,1 2,2", "id,at 3,2 4,3", "id,at 5,3", "id,at 5,3 6,4 7,5", "id,at 7,5 8,5"]
    assert [row_id for text in exports for row_id in load_ids(load, a=text)] == list("12345678")


def test_corrected_version_of_a_rejected_row_is_loaded(tmp_path):
    load = WatermarkedLoad(tmp_path)
    load_ids(load, lambda row: row["id"] != "bad" and row["at"] < 99, a="id,at bad,1 2,99 3,3")
    assert load.watermark.column_watermarks["at"].highest == 3
    assert load_ids(load, a="id,at bad,1 2,99 3,3 4,4") == ["4"]
    assert load_ids(load, a="id,at 1,1 2,2 3,3 4,4") == ["1", "2"]
    assert_refused(load, "late-row", a="id,at 1,1 2,2 3,3 4,4 5,2")


def test_new_rows_read_no_full_segment_and_partial_segments_are_merged(tmp_path, small_limits):
    load = WatermarkedLoad(tmp_path)
    load.run({"a": [{"at": at} for at in range(50)]})
    full_keys = {segment.key for segment in load.watermark.segments if segment.row_count == 16}
    for at in range(50, 70):
        load.run({str(at): [{"at": at}]})
        assert not full_keys.intersection(load.segment_reads)
        assert sum(segment.row_count < 16 for segment in load.watermark.segments) <= 4
    assert len(full_keys) == 3
    assert load.run({"a": [{"at": at} for at in range(71)]}) == [{"at": 70}]


def test_database_keeps_only_the_digests_that_it_reads_again(tmp_path):
    load = WatermarkedLoad(tmp_path, late_rows="skip", keeps_all_digests=False, is_edited_in_place=False)
    assert load_ids(load, t="id,at 1,1 2,2") + load_ids(load, t="id,at 2,2 3,3 4,3") == list("1234")
    assert [segment.row_count for segment in load.watermark.segments] == [2]


def test_file_is_read_again_if_options_change(tmp_path):
    load = WatermarkedLoad(tmp_path, options_digest="sheet 1")
    load.watermark = Watermark(columns=("at",), files={"t.xlsx": [[1], "sheet 1"]})
    assert load.create_filter().is_loaded("t.xlsx", [1])
    load.options = load.options._replace(options_digest="all")
    assert not load.create_filter().is_loaded("t.xlsx", [1])


def test_positions_at_range_limits():
    assert PositionType.TIME.to_value(-(10**18)).year == 1
    assert PositionType.NUMBER.parse_position("-1" + "0" * 50) == -1e50
    with pytest.raises(ValueError, match="nan"):
        PositionType.NUMBER.parse_position("nan")
