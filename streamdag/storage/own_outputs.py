"""Recognizing a pipeline's own output, which none of its globs and listings may match."""

import os
import re
from collections.abc import Collection, Iterable

from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.package_files import PackageFiles, read_package_files

_TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d"
# The files of a lake table, and those that SQLite creates beside a database.
_PART_SUFFIX = "(?:/.*|-journal|-wal|-shm)?"


class OwnOutputs:
    def __init__(self, locations: Iterable[str], window_bounds: Collection[str], published: Iterable[str]) -> None:
        """`locations` are the real paths in the spec, in which `window_bounds` stand for those of any window.

        `published` has the real paths of the files that the last run published.
        """
        self._locations = list(locations)
        self._window_bounds = window_bounds
        self._published = frozenset(published)
        self._pattern: re.Pattern[str] | None = None
        self._packages: dict[str, PackageFiles | None] = {}  # by directory

    def contains_path(self, path: str) -> bool:
        """Return whether the absolute `path` is an output, or a file in a package or a lake table that is one."""
        path = os.path.realpath(path)
        if path in self._published or self._is_declared(path):
            return True
        directory = path
        while directory != (directory := os.path.dirname(directory)):
            if (package := self._find_package(directory)) and path in package.paths:
                return True
        return False

    def _is_declared(self, path: str) -> bool:
        if not self._pattern:
            alternatives = "|".join(map(re.escape, self._locations)) or "(?!)"
            for bound in self._window_bounds:
                alternatives = alternatives.replace(re.escape(bound), _TIMESTAMP)
            self._pattern = re.compile(f"(?s)(?:{alternatives}){_PART_SUFFIX}")
        return bool(self._pattern.fullmatch(path))

    def _find_package(self, directory: str) -> PackageFiles | None:
        """Return the package that a dump wrote to `directory`. Any other descriptor there may list raw files."""
        if directory not in self._packages:
            descriptor = os.path.join(directory, DESCRIPTOR_FILE)
            package = read_package_files(descriptor) if self._is_declared(descriptor) else None
            self._packages[directory] = package if package and (package.has_counters or self._window_bounds) else None
        return self._packages[directory]
