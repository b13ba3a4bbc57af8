"""The locations of the tables in one version of a pipeline's output."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from streamdag.model.table_loads import TableTarget


class VersionLocations(NamedTuple):
    packages: Sequence[str] = ()  # the published paths of descriptors and zips, in the order of their dumps
    substitute_paths: Mapping[str, str] = {}  # staged or archived files, by their published paths
    tables: Sequence[TableTarget] = ()  # a load that has a `rows_path` stands for its table with those rows loaded


class CheckRequest(NamedTuple):
    """The inputs of a check."""

    new: VersionLocations
    old: VersionLocations
    tables: tuple[str, ...]
    result_path: Path  # where the table that the check returns is written
