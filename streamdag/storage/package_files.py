"""The files of a published package, according to its descriptor."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
lazy import zipfile

from streamdag.model.descriptor import REJECTED
from streamdag.storage.addresses import DESCRIPTOR_FILE, is_zip

# Every dumper of streamdag, dpp and dataflows adds these to a descriptor by default.
_COUNTER_PROPERTIES = frozenset(("bytes", "count_of_rows", "hash"))


class PackageFiles(NamedTuple):
    descriptor: Mapping[str, Any]
    paths: frozenset[str]  # real paths, with that of the descriptor or the zip

    @property
    def has_counters(self) -> bool:
        return not _COUNTER_PROPERTIES.isdisjoint(self.descriptor)


def read_package_files(path: str, *, is_archive: bool | None = None) -> PackageFiles:
    """Read the descriptor or the zip at `path`. One that is missing or invalid has no files."""
    is_archive = is_zip(path) if is_archive is None else is_archive
    try:
        descriptor = json.loads((zipfile.Path(path, DESCRIPTOR_FILE) if is_archive else Path(path)).read_bytes())
        resources = [] if is_archive else [*(descriptor.get("resources") or ()), *(descriptor.get(REJECTED) or ())]
        names = [name for resource in resources if isinstance(name := resource.get("path"), str)]
        paths = [path, *(os.path.join(os.path.dirname(path), name) for name in names)]
        return PackageFiles(dict(descriptor), frozenset(map(os.path.realpath, paths)))
    except OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile:
        return PackageFiles({}, frozenset())
