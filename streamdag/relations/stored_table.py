"""A package's table as the source of a relation, and the files that relations read."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar.frames import spill_to_lazy_frame
from streamdag.model.descriptor import Descriptor
from streamdag.relations.models import DataResource
from streamdag.relations.relation import Relation, Source
from streamdag.sdk.workspace import DEFAULT_BATCH_BYTES, TemporaryWorkspace
from streamdag.storage.addresses import resolve_package_path
from streamdag.storage.input_tracker import get_file_signature

# A LazyFrame that was returned to the caller may scan its temporary files until the process exits.
_retained_workspaces: list[TemporaryWorkspace] = []


class _CachedFrame(NamedTuple):
    descriptor: Descriptor
    file_signatures: dict[str, Any]
    frame: pl.LazyFrame

    def is_current(self, descriptor: Descriptor) -> bool:
        signatures = self.file_signatures.items()
        return descriptor == self.descriptor and all(get_file_signature(path) == value for path, value in signatures)


class StoredTable:
    """Returns `resource` as a frame of its declared types. It is read on first use, and again after a change."""

    def __init__(self, resource: DataResource) -> None:
        self.resource = resource
        self._cached: _CachedFrame | None = None

    def __call__(self) -> pl.LazyFrame:
        descriptor = self.resource.to_resolved_descriptor()
        if not (self._cached and self._cached.is_current(descriptor)):
            workspace = TemporaryWorkspace()
            _retained_workspaces.append(workspace)
            package = self.resource.open_package(workspace)
            batches = package.read_batches(package.resources[0], DEFAULT_BATCH_BYTES, workspace.create_spool)
            frame = spill_to_lazy_frame(batches, package.resources[0], workspace.path)
            self._cached = _CachedFrame(descriptor, workspace.sources.input_tracker.files, frame)
        return self._cached.frame

    def list_files(self) -> list[str]:
        """Return the locations of the resource's descriptor and of its data files."""
        paths = [self.resource.path] if isinstance(self.resource.path, str) else self.resource.path or []
        return [resolve_package_path(self.resource._base, path) for path in ("", *paths)]


def list_input_files(relations: Iterable[Relation]) -> Iterator[str]:
    """Yield the files that the sources of `relations` read."""
    for node in (subrelation.node for relation in relations for subrelation in relation.list_subrelations()):
        if isinstance(node, Source) and isinstance(node.frame, StoredTable):
            yield from node.frame.list_files()
        elif isinstance(node, Source):
            # A LazyFrame exposes the files that it scans only in the text of its plan. A path may contain a comma.
            for scanned_paths in re.findall(r"SCAN \[(.*)\]", node.frame().explain(optimized=False)):
                yield from (scanned_paths, *scanned_paths.split(", "))
