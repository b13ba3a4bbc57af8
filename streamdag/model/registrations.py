"""The description of a pipeline that other projects in a shared store can read."""

from collections.abc import Mapping
from typing import Literal

from streamdag.model.record import frozen_record
from streamdag.model.time_windows import Schedule


@frozen_record
class UpstreamEdge:
    id: str
    project: str | None = None  # None for the same project
    instance: str | None = None  # None for the same instance
    type: Literal["dependency", "constraint"] = "dependency"
    contract: str | None = None


@frozen_record(kw_only=True)
class PipelineRegistration:
    """Every field has a default, because its project may run another version of streamdag."""

    windows: Schedule | None = None
    root: str | None = None  # of its project, to which `reads` and `writes` are relative
    upstream: tuple[UpstreamEdge, ...] = ()
    sources: Mapping[str, str] = frozendict()  # the type of each entry of its `sources`
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    user_code: bool = False
