"""The frames of a stream: a header, each resource's batches followed by a `ResourceEnd`, and a trailer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import field
from typing import Any, Protocol

from streamdag.columnar.batch import Batch
from streamdag.model.descriptor import Descriptor
from streamdag.model.increments import Increment
from streamdag.model.record import frozen_record
from streamdag.model.table_loads import TableLoad
from streamdag.model.traces import StepTrace
from streamdag.sdk.quarantine import Quarantine
from streamdag.storage.staging import FileMove
from streamdag.validation.key_sets import KeySets
lazy from streamdag.sdk.watermarks.row_observer import RowObserver
lazy from streamdag.sdk.watermarks.staged_watermark import StagedWatermark


class BrokenStreamError(BaseException):
    """An adjacent step closed the stream. It is no `Exception`, so user code cannot catch it and use partial input."""


@frozen_record
class StreamHeader:
    package: Descriptor = field(default_factory=lambda: {"name": "_", "resources": []})
    superseded_paths: frozenset[str] = frozenset()  # the files for which earlier steps have staged a replacement
    is_dumped: bool = False  # an earlier step has requested a key check, as each dump does
    increments: tuple[Increment | None, ...] = ()  # for each streamed resource; None if it has all its rows


@frozen_record
class ResourceEnd:
    row_count: int


@frozen_record
class StreamTrailer:
    """The outputs of all steps so far. A stream that ends without a trailer has failed."""

    stats: Mapping[str, Any] = field(default_factory=dict)
    counters: Mapping[str, int] = field(default_factory=dict)  # stats that are summed over the steps
    package_url: str | None = None
    moves: tuple[FileMove, ...] = ()
    loads: tuple[TableLoad, ...] = ()
    key_sets: tuple[KeySets, ...] = ()
    quarantines: tuple[Quarantine, ...] = ()
    traces: tuple[tuple[int, StepTrace], ...] = ()  # each with its step's position
    watermarks: tuple[StagedWatermark, ...] = ()
    observers: tuple[RowObserver, ...] = ()

    def merge(self, later: StreamTrailer) -> StreamTrailer:
        counters = Counter(self.counters)
        counters.update(later.counters)  # unlike `+`, this keeps a count of 0
        return StreamTrailer(
            stats={**self.stats, **later.stats},
            counters=dict(counters),
            package_url=later.package_url or self.package_url,
            moves=self.moves + later.moves,
            loads=self.loads + later.loads,
            key_sets=self.key_sets + later.key_sets,
            quarantines=self.quarantines + later.quarantines,
            traces=self.traces + later.traces,
            watermarks=self.watermarks + later.watermarks,
            observers=self.observers + later.observers,
        )


type Frame = StreamHeader | Batch | ResourceEnd | StreamTrailer


class FrameSource(Protocol):
    def receive(self, *, skip_rows: bool = False) -> Any:
        """Return the next frame. With `skip_rows`, a batch needs only its length."""


class FrameSink(Protocol):
    def send(self, frame: Frame) -> None: ...
