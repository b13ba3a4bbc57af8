"""The records of the retained versions of a pipeline's output."""

from collections.abc import Mapping
from enum import StrEnum

from streamdag.model.record import frozen_record
from streamdag.model.run_records import Success
from streamdag.model.traces import StepTrace
from streamdag.model.watermarks import Watermark


@frozen_record
class RunLineage:
    run_id: str
    directory: str  # of the spec, to which the locations in `traces` are relative
    traces: tuple[StepTrace, ...]


@frozen_record
class Version:
    """All that state must record when a run's output is published."""

    success: Success
    lineage: RunLineage | None = None
    watermarks: Mapping[str, Watermark] = frozendict()  # by load name; empty once the version has been published
    is_original: bool = False  # whether it has content that streamdag did not write; `keep_versions` never evicts it


class HoldReason(StrEnum):
    REJECTED = "rejected"
    ROLLED_BACK = "rolled back"


@frozen_record
class HeldVersion:
    """The unpublished version that `streamdag accept` publishes."""

    version: Version
    reason: HoldReason


@frozen_record
class VersionHistory:
    retained: tuple[Version, ...] = ()  # the published version first
    held: HeldVersion | None = None
