"""The inputs that all windows of a pipeline share: recording them, and finding the windows that a change affects."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from streamdag.model.run_inputs import UNSTABLE_DIGEST, DirectoryListing, RunInputs
from streamdag.model.time_ranges import ALL_TIMES, TimeRanges, unite_ranges
from streamdag.model.window_groups import SharedInputs, SourcePrefix
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.fingerprints import Fingerprints
from streamdag.planner.reasons import Cause, Reason
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.variables import VARIABLE_REFERENCE
from streamdag.storage.addresses import DESCRIPTOR_FILE, get_sqlite_path
from streamdag.storage.input_tracker import FileSignature, digest_file, get_file_signature, list_glob_matches
lazy from streamdag.planner.appended_rows import find_appended_times

_BOUND_PATTERN = r"[\d-]+T[\d:]+[+-][\d:]+"
type InputChange = tuple[TimeRanges, Reason]  # the times whose windows it affects, and why


class SharedInputTracker:
    def __init__(
        self,
        catalog: PipelineCatalog,
        pipeline: Pipeline,
        fingerprints: Fingerprints,
        spec_digest: str,
        upstream_versions: Mapping[str, str | None],
    ) -> None:
        """`upstream_versions` are those of the dependencies that have no windows."""
        assert pipeline.windows
        self._catalog = catalog
        self._project = catalog.project
        self._pipeline = pipeline
        self._timezone = pipeline.windows.timezone
        self._fingerprints = fingerprints
        self._spec_digest = spec_digest
        self._upstream_versions = upstream_versions
        self._upstream = [catalog.graph.pipelines[name] for name in catalog.graph.upstream[pipeline.id]]

    @cached_property
    def _is_window_output(self) -> Callable[[str], object]:
        """The output of an upstream window is compared only with the windows that it overlaps."""
        return compile_output_pattern([self._pipeline, *(other for other in self._upstream if other.windows)]).match

    def capture_inputs(self, inputs: RunInputs, signatures: Mapping[str, FileSignature | None]) -> SharedInputs:
        """Return the record of `inputs`, whose files had `signatures` when they were opened."""
        graph = self._catalog.graph
        # The versions of dependencies stand for these files, which change with each of their tables.
        database_paths = {path for other in graph.pipelines.values() for path in _list_database_paths(other)}

        def is_tracked(path: str) -> bool:
            absolute_path = self._project.to_absolute_path(path)
            return not (self._is_window_output(absolute_path) or absolute_path.removesuffix("-wal") in database_paths)

        # A file that the windows themselves update, such as a cache, would make each dirty the others.
        written_paths = set(inputs.written)
        inputs = select_inputs(inputs, lambda path: path not in written_paths and is_tracked(path))
        inputs = replace(inputs, written=tuple(sorted(written_paths)))
        fixed_paths = set(inputs.code_inputs)
        for other in self._upstream:
            if not other.windows and (success := self._catalog.successes.get(other.id)):
                fixed_paths.update(success.outputs)
        sources = {
            path: self._capture_prefix(path, digest, signatures.get(path))
            for path, digest in inputs.files.items()
            if digest and path not in fixed_paths
        }
        source_listings = tuple(item for item in inputs.listings if item.names and item.glob not in fixed_paths)
        growing_paths = {*sources, *(listing.glob for listing in source_listings)}
        fixed = replace(
            select_inputs(inputs, lambda path: path not in growing_paths),
            urls=tuple(url for url in inputs.urls if url.name in fixed_paths),
            # The spec's own variables may contain a window's bounds, and its digest covers them.
            variables={
                name: digest
                for name, digest in inputs.variables.items()
                if name not in self._pipeline.definition.environment
            },
            unchecked=(),
            code_inputs=(),
        )
        return SharedInputs(
            spec_digest=self._spec_digest,
            upstream_versions=self._upstream_versions,
            fixed=fixed,
            sources=sources,
            source_listings=source_listings,
        )

    def capture_present_files(self, inputs: RunInputs) -> SharedInputs:
        """Return the record of the shared files and globs of `inputs` as they are now. All count as sources."""
        inputs = select_inputs(inputs, lambda path: not re.search(_BOUND_PATTERN, path))
        files = {path: self._fingerprints.digests.get_digest(path) for path in inputs.files}
        listings = tuple(listing._replace(names=tuple(self._list_matches(listing))) for listing in inputs.listings)
        return self.capture_inputs(RunInputs(files=files, listings=listings, written=inputs.written), {})

    def list_changes(self, shared: SharedInputs, *, ignore_rewrites: bool) -> list[InputChange]:
        """Return the changes since `shared` was captured, up to the first that affects every window."""
        if reason := next(self._detect_fixed_changes(shared, ignore_rewrites), None):
            return [((ALL_TIMES,), reason)]
        changes = []
        for times, reason in self._detect_source_changes(shared):
            changes.append((times, reason))
            if times == (ALL_TIMES,):
                break
        return changes

    def _capture_prefix(self, path: str, digest: str, first_signature: FileSignature | None) -> SourcePrefix:
        absolute_path = self._project.to_absolute_path(path)
        size, inode, *_ = get_file_signature(absolute_path) or (0, None)
        first_size, first_inode, *_ = first_signature or (size, inode)
        if digest == UNSTABLE_DIGEST and inode == first_inode and size > first_size:  # it is still being appended to
            digest = digest_file(absolute_path, first_size)
        return SourcePrefix(first_size, digest)

    def _detect_fixed_changes(self, shared: SharedInputs, ignore_rewrites: bool) -> Iterator[Reason]:
        if shared.spec_digest != self._spec_digest:
            yield Reason(Cause.SPEC_CHANGED)
        for name, version in self._upstream_versions.items():
            if shared.upstream_versions.get(name, version) != version:
                yield Reason(Cause.UPSTREAM_CHANGED, name)
        yield from self._fingerprints.detect_input_changes(
            self._pipeline, shared.fixed, (), ignore_rewrites=ignore_rewrites
        )

    def _detect_source_changes(self, shared: SharedInputs) -> Iterator[InputChange]:
        for path, prefix in shared.sources.items():
            if (signature := get_file_signature(self._project.to_absolute_path(path))) is None:
                yield (ALL_TIMES,), Reason(Cause.INPUT_DELETED, path)
            elif signature[0] > prefix.size:
                yield self._find_appended_times(path, prefix), Reason(Cause.INPUT_CHANGED, path)
            elif self._fingerprints.digests.get_digest(path) != prefix.digest:
                yield (ALL_TIMES,), Reason(Cause.INPUT_CHANGED, path)
        for listing in shared.source_listings:
            directory = self._project.to_absolute_path(listing.directory)
            for name in sorted(set(self._list_matches(listing)).difference(listing.names)):
                path = self._project.to_relative_path(absolute_path := os.path.normpath(os.path.join(directory, name)))
                if os.path.isfile(absolute_path) and not self._is_window_output(absolute_path):
                    yield self._find_appended_times(path, None), Reason(Cause.INPUT_ADDED, path)

    def _list_matches(self, listing: DirectoryListing) -> list[str]:
        return list_glob_matches(self._project.to_absolute_path(listing.directory), listing.pattern)

    def _find_appended_times(self, path: str, prefix: SourcePrefix | None) -> TimeRanges:
        absolute_path = self._project.to_absolute_path(path)
        try:
            if prefix and digest_file(absolute_path, prefix.size) != prefix.digest:
                return (ALL_TIMES,)
            return unite_ranges(find_appended_times(absolute_path, prefix.size if prefix else 0, self._timezone))
        except OSError:
            return (ALL_TIMES,)


def select_inputs(inputs: RunInputs, is_selected: Callable[[str], bool]) -> RunInputs:
    """Return `inputs` with only the paths, globs and URLs for which `is_selected` holds."""
    return replace(
        inputs,
        files={path: digest for path, digest in inputs.files.items() if is_selected(path)},
        statuses={path: status for path, status in inputs.statuses.items() if is_selected(path)},
        listings=tuple(listing for listing in inputs.listings if is_selected(listing.glob)),
        urls=tuple(url for url in inputs.urls if is_selected(url.name)),
        written=tuple(filter(is_selected, inputs.written)),
    )


def unite_inputs(earlier: SharedInputs, later: SharedInputs) -> SharedInputs:
    """Return `later` with the fixed inputs that only `earlier` has: user code may read other files in each window."""
    old, new = earlier.fixed, later.fixed
    fixed = replace(
        new,
        files={**old.files, **new.files},
        statuses={**old.statuses, **new.statuses},
        variables={**old.variables, **new.variables},
        distributions={**old.distributions, **new.distributions},
        listings=tuple({listing.glob: listing for listing in (*old.listings, *new.listings)}.values()),
        urls=tuple({(url.address, url.part): url for url in (*old.urls, *new.urls)}.values()),
    )
    return replace(later, fixed=fixed)


def compile_output_pattern(pipelines: Iterable[Pipeline]) -> re.Pattern[str]:
    """Return a pattern that matches the start of each absolute path in a declared output of any window."""
    patterns = ["(?!)"]
    for pipeline in pipelines:
        for dataset in pipeline.datasets.list_outputs():
            parts = VARIABLE_REFERENCE.split(dataset.location.removesuffix(f"/{DESCRIPTOR_FILE}"))
            patterns.append(_BOUND_PATTERN.join(map(re.escape, parts[::2])))
    return re.compile(f"(?:{'|'.join(patterns)})(?:/|$)")


def _list_database_paths(pipeline: Pipeline) -> list[str]:
    return list(filter(None, (get_sqlite_path(dataset.location) for dataset in pipeline.datasets.list_outputs())))
