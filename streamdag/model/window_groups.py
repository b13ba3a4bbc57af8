"""What all windows of a pipeline share. It is stored once, so that a plan checks it once."""

from collections.abc import Mapping
from typing import NamedTuple

from streamdag.model.record import frozen_record
from streamdag.model.run_inputs import DirectoryListing, RunInputs
from streamdag.model.time_ranges import TimeRanges


class SourcePrefix(NamedTuple):
    """The first `size` bytes of a source file, which are all that it had when it was read."""

    size: int
    digest: str


@frozen_record(kw_only=True)
class SharedInputs:
    """The inputs whose path contains no bound of a window. Only the sources and their globs may grow."""

    spec_digest: str
    upstream_versions: Mapping[str, str | None]  # of the dependencies that have no windows
    fixed: RunInputs
    sources: Mapping[str, SourcePrefix]
    source_listings: tuple[DirectoryListing, ...]


@frozen_record(kw_only=True)
class WindowGroup:
    """Each window updates it in the commit that publishes the window."""

    cron: str
    timezone: str
    inputs: SharedInputs
    outdated: TimeRanges = ()  # a shared input has changed since the windows in these ranges ran
    incomplete: TimeRanges = ()  # a later window has removed a key that they may have
    unsuperseded: TimeRanges = ()  # no later window has one of their merge keys
