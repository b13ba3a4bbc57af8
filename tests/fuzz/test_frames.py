"""A stream delivers all its rows or fails: between steps, from the cache, and from another program."""

import io
import json
from contextlib import suppress
from types import SimpleNamespace

import pytest

from streamdag.columnar.rows import BatchBuilder, iterate_rows
from streamdag.errors import StreamdagError
from streamdag.executor.step_cache import CACHE_DIRECTORY, StepCache
from streamdag.model.descriptor import STREAMING
from streamdag.model.options import RunOptions
from streamdag.model.step_task import MemoryBudget, RunScope, StepTask
from streamdag.planner.physical_plan import create_unoptimized_plan
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.runtime import exec_step
from streamdag.runtime.frames import BrokenStreamError, ResourceEnd, StreamHeader, StreamTrailer
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.stream_reader import StreamReader
from streamdag.runtime.wire import FrameReader, FrameWriter
from support.mutations import mutate_sequence, mutate_tree
from support.project import dump, load
from support.random_values import generate_rows, to_exact_reprs

TABLE = {"name": "t", "schema": {"fields": [{"name": "a", "type": "integer"}]}}
LINES = [
    {"package": {"resources": [TABLE]}},
    {"resource": "t"},
    {"row": {"a": 1}},
    {"row": {"a": 2}},
    {"end": {"n": 2}},
]
KEYS = ["package", "resources", "resource", "row", "end", "name", "schema", "fields", "type", "constraints", STREAMING]
JSON_FRAGMENTS = [
    *(bytes([byte]) for byte in b'{}[]",:\n\r \0\xff'),
    b"null",
    b"1e999999",
    b"9" * 5000,
    b"[" * 5000,
    b"\\ud800",
]


def read_stream(data, directory):
    reader = StreamReader(FrameReader(io.BytesIO(data)), directory)
    tables = [[dict(row) for row in iterate_rows(batches, typed=False)] for batches in reader.list_resources()]
    return tables, reader.read_trailer()


def encode_frame(frame, path, compress):
    with path.open("wb") as file:
        FrameWriter(file.fileno(), compress=compress).send(frame)
    return path.read_bytes()


def test_truncated_or_reordered_stream_is_detected(fuzz, tmp_path):
    def run_case(rng):
        tables = [generate_rows(rng.random(), rng.randrange(8)) for _ in range(rng.randint(1, 2))]
        frames = [StreamHeader({"resources": [{**TABLE, STREAMING: True} for _ in tables]})]
        for rows in tables:
            frames += [*BatchBuilder(rows[:3], 1 << 20), *BatchBuilder(rows[3:], 1 << 20), ResourceEnd(len(rows))]
        encoded_frames = [
            encode_frame(frame, tmp_path / "frame", rng.random() < 0.5) for frame in [*frames, StreamTrailer({"n": 1})]
        ]
        stream = b"".join(encoded_frames)
        actual_tables, trailer = read_stream(stream, tmp_path)
        assert (list(map(to_exact_reprs, actual_tables)), trailer.stats) == (
            list(map(to_exact_reprs, tables)),
            {"n": 1},
        )
        frame_offsets = [len(b"".join(encoded_frames[:count])) for count in range(len(encoded_frames))]
        corrupt_streams = [stream[:size] for size in (*frame_offsets, *rng.choices(range(len(stream)), k=5))]
        for index in (index for index, frame in enumerate(frames) if not isinstance(frame, StreamHeader | ResourceEnd)):
            corrupt_streams += [
                b"".join(encoded_frames[:index] + encoded_frames[index + 1 :]),
                b"".join(encoded_frames[: index + 1] + encoded_frames[index:]),
            ]
        for data in corrupt_streams:
            with pytest.raises(BrokenStreamError):
                read_stream(data, tmp_path)

    fuzz(25, run_case)


def test_corrupt_cache_entry_is_not_used(fuzz, project):
    project.write("t.csv", "a\n1\n")
    project.run({**load(), "cache": True}, dump())
    [entry] = (project / CACHE_DIRECTORY).iterdir()
    original, planner = entry.read_bytes(), Planner(Project(project.root))

    def run_case(rng):
        # Mutate the manifest's trailer more often: it is small, and is parsed before any digest is compared.
        prefix_length = rng.choice([0, len(original) - 40])
        data = original[:prefix_length] + mutate_sequence(
            rng, original[prefix_length:], [rng.randbytes(1), b"\xff" * 8, b"\0" * 8]
        )
        entry.write_bytes(data := rng.choice([data, data, original]))
        pipeline = planner.graph.pipelines["./p"]
        cache = StepCache(planner, pipeline, create_unoptimized_plan(pipeline, RunOptions()))
        assert (bool(cache.find_entry({})), cache.corrupt_positions) == (
            (True, []) if data == original else (False, [0])
        )

    fuzz(300, run_case)


def test_exec_step_delivers_every_row_or_fails(fuzz, tmp_path, monkeypatch):
    def run_with_output(output):
        program = SimpleNamespace(name="program", output=io.BytesIO(output), wait=lambda: None)
        monkeypatch.setattr(exec_step, "PipedProcess", lambda *_: program)
        with (tmp_path / "stream").open("wb") as file:
            task = StepTask(RunScope(tmp_path), MemoryBudget(1 << 20, 1 << 28))
            exec_step.run_exec_step(StepRuntime(task, None, FrameWriter(file.fileno()), lambda _: None).context, [])
        return read_stream((tmp_path / "stream").read_bytes(), tmp_path)[0]

    def encode_lines(lines):
        return "".join(f"{json.dumps(line, default=str, skipkeys=True)}\n" for line in lines).encode()

    def run_case(rng):
        output = (
            encode_lines(mutate_tree(rng, LINES, KEYS))
            if rng.random() < 0.5
            else mutate_sequence(rng, encode_lines(LINES), JSON_FRAGMENTS)
        )
        with suppress(StreamdagError):
            rows = [row for table in run_with_output(output) for row in table]
            lines = [json.loads(line) for line in output.split(b"\n") if line.strip()]
            assert "end" in lines[-1]
            assert list(map(set, rows)) == [set(line["row"]) for line in lines if isinstance(line.get("row"), dict)], (
                output
            )

    assert run_with_output(encode_lines(LINES)) == [[{"a": 1}, {"a": 2}]]
    fuzz(600, run_case)
