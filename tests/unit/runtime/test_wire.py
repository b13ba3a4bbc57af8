import io

import polars as pl

from streamdag import Batch
from streamdag.model.descriptor import STREAMING
from streamdag.runtime.frames import ResourceEnd, StreamHeader, StreamTrailer
from streamdag.runtime.stream_copy import CacheWriter
from streamdag.runtime.stream_reader import StreamReader
from streamdag.runtime.wire import FrameReader
from streamdag.sdk.quarantine import Quarantine
from streamdag.validation.key_sets import KeySets

PACKAGE = {"resources": [{"name": "t", "schema": {"fields": [{"name": "a"}]}, STREAMING: True}]}


def test_cache_entry_round_trips_without_module_paths(tmp_path):
    header = StreamHeader(PACKAGE, frozenset({"/out/t.csv"}), is_dumped=True)
    quarantines = (Quarantine("t", ("a",), "t", frozenset({"a"})),)
    trailer = StreamTrailer(
        {"n": 1}, {"rejected": 2}, "out", key_sets=(KeySets([], tmp_path),), quarantines=quarantines
    )
    with (tmp_path / "entry").open("wb") as file:
        writer = CacheWriter(file.fileno())
        for frame in (header, Batch.from_polars(pl.DataFrame({"a": ["x"]})), ResourceEnd(1), trailer):
            writer.send(frame)
    data = (tmp_path / "entry").read_bytes()
    assert b"streamdag" not in data
    reader = StreamReader(FrameReader(io.BytesIO(data)), tmp_path)
    assert reader.header == header
    assert [batch["a"].to_list() for batch in reader.read_resource(0)] == [["x"]]
    assert reader.read_trailer() == StreamTrailer({"n": 1}, {"rejected": 2}, "out", quarantines=quarantines)


def test_merged_trailer_sums_counters_and_prefers_later_stats():
    earlier = StreamTrailer({"a": 1, "b": 1}, {"rejected": 2, "cleared": 0}, "first")
    merged = earlier.merge(StreamTrailer({"b": 2}, {"rejected": 3}))
    assert merged == StreamTrailer({"a": 1, "b": 2}, {"rejected": 5, "cleared": 0}, "first")
    assert earlier.counters == {"rejected": 2, "cleared": 0}
