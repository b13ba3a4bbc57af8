"""The last successful run of a pipeline or a window, which change detection compares with the present."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from streamdag.model.record import frozen_record
from streamdag.model.run_inputs import RunInputs
from streamdag.model.table_loads import TableLoad


class WatermarkStatus(StrEnum):
    NONE = "none"
    ACTIVE = "active"
    REWOUND = "rewound"  # by `watermark --reset` or `--replay`, which makes the pipeline dirty


@frozen_record(kw_only=True)
class SpecSettings:
    """The settings of a whole pipeline that can change its output."""

    variable_digests: Mapping[str, str]
    environment_digest: str
    constraints: str
    watermark_status: WatermarkStatus
    has_windows: bool
    checks_digest: str
    streamdag_version: str


@frozen_record(kw_only=True)
class Success:
    run_id: str
    started_at: float
    step_digests: tuple[str, ...]
    settings: SpecSettings
    inputs: RunInputs
    upstream_versions: Mapping[str, str | None]  # of each declared dependency
    outputs: Mapping[str, str]  # the digest of each dumped file
    table_loads: tuple[TableLoad, ...]
    is_finalized: bool  # false from publishing until every dumper's `finalize` has returned
    package_path: str | None  # the descriptor that dependants read
    version: str  # a digest of the output, or `run_id` if outputs cannot be compared
    stats: dict[str, Any]
    # What an increment was joined to: digests of rows, by step and resource; and the files that may be their source.
    lookup_digests: Mapping[str, str] = frozendict()
    lookup_files: tuple[str, ...] = ()


@frozen_record(kw_only=True)
class WindowSuccess:
    applied_at: float
    version: str
    spec_digest: str
    streamdag_version: str
    files: Mapping[str, str | None]  # digests of its code, its outputs, and the inputs whose path contains its bounds
    upstream_versions: Mapping[str, str]  # by pipeline id, a digest of the versions of the overlapping windows
    glob_inputs: RunInputs | None = None  # the listings and file statuses whose path contains its bounds
    output_paths: tuple[str, ...] | None = None  # version 0.1.0 did not record which of `files` are outputs


@frozen_record(kw_only=True)
class WindowRecord:
    until: int  # the record is void if the schedule now gives the window another end
    last_success: WindowSuccess | None = None
    error: str | None = None  # set if the last run failed
    is_running: bool = False
