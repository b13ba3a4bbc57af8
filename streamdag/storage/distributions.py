"""Installed distributions, read from the names of their metadata directories. `importlib.metadata` is much slower."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

_METADATA_DIRECTORY = re.compile(r"([^-]+)-([^-]+)(-py[\d.]+)?\.(dist|egg)-info")
_MAX_CACHED_DIRECTORIES = 64


class Distribution(NamedTuple):
    name: str
    version: str
    metadata_directory: str

    @property
    def metadata_path(self) -> str:
        return os.path.join(
            self.metadata_directory, "PKG-INFO" if self.metadata_directory.endswith(".egg-info") else "METADATA"
        )


def normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def list_distributions(directory: str) -> list[Distribution]:
    try:
        return _read_distributions(directory, os.stat(directory).st_mtime_ns)
    except OSError:
        return []


@lru_cache(_MAX_CACHED_DIRECTORIES)
def _read_distributions(directory: str, mtime_ns: int) -> list[Distribution]:
    """`mtime_ns` invalidates the cache."""
    matches = filter(None, map(_METADATA_DIRECTORY.fullmatch, sorted(os.listdir(directory))))
    return [Distribution(normalize_name(match[1]), match[2], os.path.join(directory, match[0])) for match in matches]


def list_search_path(environment: Mapping[str, str], working_directory: str) -> tuple[str, ...]:
    """Return the directories in which a step with `environment` finds libraries."""
    entries = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    return tuple(os.path.normpath(os.path.join(working_directory, entry)) for entry in (*entries, *sys.path))


def index_distributions(search_path: Iterable[str]) -> dict[str, Distribution]:
    """Return the first distribution of each name in `search_path`."""
    distributions = [distribution for directory in search_path for distribution in list_distributions(directory)]
    return {distribution.name: distribution for distribution in reversed(distributions)}


def find_owner(distributions: Iterable[Distribution], relative_path: str) -> Distribution | None:
    """Return the one of `distributions` that installed the file at `relative_path` in their directory."""
    package = normalize_name(relative_path.partition("/")[0].partition(".")[0]).lstrip("_")
    line_start = os.fsencode(f"\n{relative_path},")
    # A distribution's name usually contains its package's, so few of the RECORD files are read.
    for distribution in sorted(distributions, key=lambda entry: (entry.name != package, package not in entry.name)):
        with suppress(OSError), open(os.path.join(distribution.metadata_directory, "RECORD"), "rb") as file:
            if line_start in b"\n" + file.read():
                return distribution
            continue
        if distribution.name == package:  # a system package may have no RECORD
            return distribution
    return None
