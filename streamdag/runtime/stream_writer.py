"""A step's output: rows are collected into batches, and each frame goes to the next step and to the stream's copy."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.columnar.rows import BatchBuilder
from streamdag.model.step_task import StepTask
from streamdag.runtime.frames import BrokenStreamError, Frame, FrameSink, ResourceEnd, StreamHeader, StreamTrailer
from streamdag.runtime.stream_copy import CacheWriter, open_stream_copy

_MAX_BUFFERING_SECONDS = 0.5
_MAX_BATCH_BUDGET_RATIO = 4  # a batch with more than this many times `batch_bytes` is split


def get_process_cpu_seconds() -> float:
    """Return the CPU time of this process and its terminated children."""
    return sum(os.times()[:4])


class StreamWriter:
    def __init__(self, task: StepTask, sink: FrameSink | None, cpu_clock: Callable[[], float]) -> None:
        """The last step has no `sink`."""
        self._task = task
        self._sink = sink
        self._copy = open_stream_copy(task.output)
        self._cpu_clock = cpu_clock
        self.row_count = 0
        self.cpu_seconds = 0.0
        self._resource_row_count = 0
        self._omits_columns = False
        self._builder: BatchBuilder | None = None
        self._observe_batch: Callable[[Batch], None] | None = None
        self._lock = threading.RLock()
        self._last_write_time = time.monotonic()

    @property
    def secret_digests(self) -> frozenset[str]:
        """The placeholders in the cache entry."""
        return frozenset(self._copy.secret_digests if isinstance(self._copy, CacheWriter) else ())

    def write_header(self, header: StreamHeader) -> None:
        # After a dump, the sink only counts the rows.
        self._omits_columns = self._task.output.is_last and header.is_dumped
        self._write_frame(header)

    def write_resource(self, content: Iterable[Any], observe_batch: Callable[[Batch], None] | None = None) -> None:
        """Write the rows, batches or frames of one resource."""
        self._observe_batch = observe_batch
        batch_bytes = self._task.budget.batch_bytes
        self._builder = content if isinstance(content, BatchBuilder) else BatchBuilder(content, batch_bytes)
        for batch in self._builder:
            self._write_batch(batch)
            self.cpu_seconds = self._cpu_clock()
        with self._lock:
            self._write_frame(ResourceEnd(self._resource_row_count))
            self._builder = None
            self._resource_row_count = 0

    def write_trailer(self, trailer: StreamTrailer) -> None:
        if self._copy:  # it outlives the files of the quarantined rows, so it includes them
            for frame in chain([trailer], *(quarantine.read_batches() for quarantine in trailer.quarantines)):
                self._copy.send(frame)
        self._send_downstream(trailer)
        self.cpu_seconds = self._cpu_clock()

    def flush_if_idle(self) -> None:
        """Write the buffered rows of a slow source. A timer thread calls this."""
        with self._lock:
            if self._builder and time.monotonic() - self._last_write_time > _MAX_BUFFERING_SECONDS:
                for batch in self._builder.flush():
                    self._write_batch(batch)

    def _write_batch(self, batch: Batch) -> None:
        slice_count = batch.estimated_bytes // (_MAX_BATCH_BUDGET_RATIO * self._task.budget.batch_bytes) + 1
        slice_length = math.ceil(len(batch) / slice_count)
        with self._lock:
            if self._observe_batch:
                self._observe_batch(batch)
            for offset in range(0, len(batch), slice_length or 1):
                self._write_frame(batch.slice(offset, slice_length) if slice_count > 1 else batch)
            self._resource_row_count += len(batch)
            self.row_count += len(batch)
            self._last_write_time = time.monotonic()

    def _write_frame(self, frame: Frame) -> None:
        if self._copy:
            self._copy.send(frame)
        self._send_downstream(Batch({}, len(frame)) if self._omits_columns and isinstance(frame, Batch) else frame)

    def _send_downstream(self, frame: Frame) -> None:
        try:
            if self._sink:
                self._sink.send(frame)
        except BrokenStreamError:
            if not self._copy:
                raise
            self._sink = None  # a later step failed, but the cache entry is still completed
