"""The messages that a step sends to its runner."""

from collections.abc import Mapping
from typing import Any

from streamdag.model.record import frozen_record
from streamdag.model.step_results import StepValue
from streamdag.model.table_loads import TableLoad
from streamdag.model.traces import StepTrace
from streamdag.model.watermarks import Watermark
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.staging import FileMove


@frozen_record
class StepProgress:
    row_count: int
    cpu_seconds: float  # steps run concurrently, so their wall times would all be equal


@frozen_record
class Notice:
    """A log line that is shown even without --verbose."""

    text: str


@frozen_record
class StepFailure:
    message: str
    code: str
    is_retryable: bool
    input_tracker: InputTracker


@frozen_record
class StreamInterrupted:
    """An adjacent step closed the stream, so that step is the cause of the failure."""


@frozen_record
class StepResult:
    """The step sent its trailer. `stats`, `moves`, `loads` and `package_url` cover the earlier steps too."""

    stats: Mapping[str, Any]
    moves: list[FileMove]
    loads: list[TableLoad]
    package_url: str | None  # the address of the last package that was dumped
    input_tracker: InputTracker
    has_finalizers: bool  # the process stays alive, and calls them after the run is published
    watermarks: Mapping[int, Watermark]  # by the position of their loads; only the sink reports them
    traces: tuple[tuple[int, StepTrace], ...]  # only the sink reports them
    secret_digests: frozenset[str]  # the placeholders in the step's cache entry
    result: StepValue | None


type Report = StepProgress | Notice | StepFailure | StreamInterrupted | StepResult
