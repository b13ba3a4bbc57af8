"""File digests, cached by file signature so that an unchanged file is not read again."""

import time
from contextlib import suppress

from streamdag.errors import StreamdagError
from streamdag.model.run_inputs import FileDigest
from streamdag.planner.project import Project
from streamdag.state.store import RecordChange
from streamdag.storage.input_tracker import FileSignature, digest_file, get_file_signature

# A second write within one tick of the filesystem's clock leaves the signature unchanged.
_FINE_TICK_NS = 20 * 10**6
_COARSE_TICK_NS = 2 * 10**9
_MIN_QUERIED_BYTES = 1 << 16  # hashing a smaller file is faster than querying state for its digest


class FileDigestCache:
    """Each `path` is relative to the project's root, as state stores it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._repository = project.state.file_digests
        self._entries: dict[str, FileDigest | None] = {**self._repository.get_all()}
        self._unsaved: dict[str, FileDigest] = {}

    def get_digest(self, path: str) -> str | None:
        """Return the digest of the file at `path`, or None if it is missing or unreadable."""
        absolute_path = self._project.to_absolute_path(path)
        signature = get_file_signature(absolute_path)
        if signature is None:
            return None
        if cached_digest := self._find_digest(path, signature, may_query=signature[0] >= _MIN_QUERIED_BYTES):
            return cached_digest
        started_ns = time.time_ns()
        try:
            digest = digest_file(absolute_path)
        except OSError:
            return None
        changed_ns = signature[3]
        tick_ns = _FINE_TICK_NS if changed_ns % 10**9 else _COARSE_TICK_NS
        if get_file_signature(absolute_path) == signature and started_ns - changed_ns > tick_ns:
            self._entries[path] = self._unsaved[path] = FileDigest(tuple(signature), digest)
        return digest

    def is_unchanged(self, path: str, digest: str) -> bool:
        """Return whether the file at `path` is known to have `digest`, without reading it."""
        signature = get_file_signature(self._project.to_absolute_path(path))
        return signature is not None and self._find_digest(path, signature) == digest

    def build_changes(self) -> list[RecordChange]:
        """Return the changes that store the digests computed since the last `save`."""
        return self._repository.build_changes(self._unsaved)

    def save(self) -> None:
        with suppress(StreamdagError, OSError):  # the cache is optional, and the state may be read-only
            self._repository.save_all(self._unsaved)
        self._unsaved = {}

    def _find_digest(self, path: str, signature: FileSignature, *, may_query: bool = True) -> str | None:
        expected = tuple(signature)
        entry = self._entries.get(path)
        if may_query and (not entry or entry.signature != expected):  # another process may have stored it since
            entry = self._entries[path] = self._repository.get(path)
        return entry.digest if entry and entry.signature == expected else None
