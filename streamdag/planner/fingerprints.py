"""Recording the inputs of a run, and detecting which of them have changed since."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import NamedTuple

from streamdag.errors import StreamdagError
from streamdag.model.run_inputs import UNSTABLE_DIGEST, DirectoryListing, RunInputs, UncheckedInput, UrlInput
from streamdag.planner.digest_cache import FileDigestCache
from streamdag.planner.package_versions import PackageVersions
from streamdag.planner.project import Project
from streamdag.planner.reasons import Cause, Reason
from streamdag.planner.upgrade_rewrites import UpgradeRewrites
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import is_remote_file, resolve_package_path, split_zip_member
from streamdag.storage.environment import ALL_VARIABLES, get_variable_value
from streamdag.storage.input_tracker import InputTracker, digest_value, get_file_signature, list_glob_matches
from streamdag.storage.path_status import add_parent_directories, read_path_status
lazy from streamdag.connectors.source import has_source_changed
lazy from streamdag.storage.distributions import index_distributions, list_search_path
lazy from streamdag.storage.resolver import get_remote_store


class _FileChange(NamedTuple):
    cause: Cause
    path: str
    earlier_digest: str | None


class Fingerprints:
    def __init__(self, project: Project) -> None:
        self._project = project
        self.digests = FileDigestCache(project)
        self._rewrites = UpgradeRewrites(project, self.digests)
        self.packages = PackageVersions(project, self.digests, self._rewrites)
        self._has_url_changed = cache(_has_url_changed)

    def clear_url_cache(self) -> None:
        """Clear the cached results of URL change checks, so that each URL is requested again."""
        self._has_url_changed.cache_clear()

    def capture_inputs(
        self, cached_inputs: RunInputs, trackers: Mapping[int, InputTracker], outputs: Collection[str] = ()
    ) -> RunInputs:
        """Return `cached_inputs` plus the inputs in `trackers` (by step index), without the run's `outputs`."""
        to_relative = self._project.to_relative_path
        written = set(cached_inputs.written)
        rewritten = {to_relative(path) for tracker in trackers.values() for path in tracker.rewritten}
        files = dict(cached_inputs.files)
        variables = dict(cached_inputs.variables)
        listings = list(cached_inputs.listings)
        urls = list(cached_inputs.urls)
        unchecked = list(cached_inputs.unchecked)
        statuses = dict(cached_inputs.statuses)
        distributions = dict(cached_inputs.distributions)
        for step_index, tracker in sorted(trackers.items()):
            written.update(map(to_relative, tracker.written))
            for absolute_path, first_signature in tracker.files.items():
                if (path := to_relative(absolute_path)) not in written:
                    digest = self.digests.get_digest(path)
                    is_stable = get_file_signature(absolute_path) == first_signature
                    files[path] = digest if is_stable and files.get(path, digest) == digest else UNSTABLE_DIGEST
            for (directory, pattern), names in tracker.listings.items():
                listings.append(DirectoryListing(to_relative(directory), pattern, tuple(names)))
            for absolute_path, status in tracker.statuses.items():
                path = to_relative(absolute_path)
                statuses[path] = {**status, **statuses.get(path, {})}
            distributions |= tracker.distributions
            urls += [url for url in tracker.urls if url not in urls]
            variables |= tracker.variables
            unchecked += [UncheckedInput(step_index, description) for description in sorted(tracker.unchecked)]
        files |= {path: digest for path in rewritten if (digest := self.digests.get_digest(path))}
        # An input that a later step overwrote is still one, unless that step removed it.
        overwritten = {path for path in written.intersection(files) if self.digests.get_digest(path)}
        produced = (written - rewritten - overwritten).union(outputs)
        resolve_directory = cache(self._project.resolve_links)

        def is_produced(path: str) -> bool:
            if os.path.islink(self._project.to_absolute_path(path)):
                return path in produced or self._project.resolve_links(path) in produced
            directory, name = os.path.split(path)
            return path in produced or f"{resolve_directory(directory or '.')}/{name}".removeprefix("./") in produced

        inputs = RunInputs(
            files={path: digest for path, digest in files.items() if not is_produced(path)},
            # A temporary directory that the run created and removed is not an input.
            listings=tuple(
                listing
                for listing in listings
                if listing.directory not in written or os.path.isdir(self._project.to_absolute_path(listing.directory))
            ),
            urls=tuple(urls),
            variables=variables,
            unchecked=tuple(unchecked),
            written=tuple(sorted(written)),
            statuses={path: status for path, status in statuses.items() if path not in written},
            distributions=distributions,
        )
        code_inputs = set(cached_inputs.code_inputs).union(*map(self._list_code_inputs, trackers.values()))
        recorded_names = (
            *inputs.files,
            *(listing.glob for listing in inputs.listings),
            *(url.name for url in inputs.urls),
        )
        return replace(inputs, code_inputs=tuple(sorted(code_inputs.intersection(recorded_names))))

    def detect_input_changes(
        self, pipeline: Pipeline, inputs: RunInputs, outputs: Collection[str], *, ignore_rewrites: bool = False
    ) -> Iterator[Reason]:
        """Yield the changes to `inputs`, the cheapest to detect first. A listing ignores the pipeline's `outputs`.

        With `ignore_rewrites`, a file that was rewritten only because of an upgrade counts as unchanged.
        """
        for name, digest in inputs.variables.items():
            if digest_value((name, get_variable_value(pipeline.step_environment, name))) != digest:
                yield Reason(Cause.ANY_VARIABLE_CHANGED if name == ALL_VARIABLES else Cause.ENVIRONMENT_CHANGED, name)
        if inputs.distributions:
            installed = index_distributions(list_search_path(pipeline.step_environment, str(pipeline.directory)))
            for name, version in inputs.distributions.items():
                if version != (installed[name].version if name in installed else None):
                    yield Reason(Cause.DISTRIBUTION_CHANGED, name)
        for change in self._find_file_changes(pipeline, inputs, outputs):
            if not (ignore_rewrites and self._is_rewrite(change)):
                yield Reason(change.cause, change.path)
        for url in inputs.urls:
            try:
                if self._is_url_modified(pipeline, url):
                    yield Reason(Cause.INPUT_CHANGED, url.name)
            except StreamdagError as error:
                yield Reason(Cause.UNREADABLE, url.name, str(error).removesuffix("."))

    def has_rewritten_file(self, pipeline: Pipeline, inputs: RunInputs, outputs: Collection[str]) -> bool:
        """Return whether the first file of `inputs` that has changed was rewritten only because of an upgrade."""
        return any(map(self._is_rewrite, islice(self._find_file_changes(pipeline, inputs, outputs), 1)))

    def _list_code_inputs(self, step_tracker: InputTracker) -> Iterator[str]:
        if tracker := step_tracker if step_tracker.is_user_code else step_tracker.declared:
            to_relative = self._project.to_relative_path
            yield from map(to_relative, tracker.files)
            yield from (DirectoryListing(to_relative(path), pattern, ()).glob for path, pattern in tracker.listings)
            yield from (url.name for url in tracker.urls)

    def _is_rewrite(self, change: _FileChange) -> bool:
        return self._rewrites.explains_change(change.path, change.earlier_digest)

    def _is_url_modified(self, pipeline: Pipeline, url: UrlInput) -> bool:
        location, _ = split_zip_member(resolve_package_path(pipeline.resolve_stored_address(url.address), url.part))
        if not is_remote_file(location):
            with chdir(pipeline.directory), _override_environment(pipeline.definition.environment):
                return has_source_changed(location, url.version)
        return self._has_url_changed(
            location, url.name, json.dumps(url.version), json.dumps(pipeline.definition.environment)
        )

    def _find_file_changes(
        self, pipeline: Pipeline, inputs: RunInputs, outputs: Collection[str]
    ) -> Iterator[_FileChange]:
        for path, earlier_digest in inputs.files.items():
            if earlier_digest == UNSTABLE_DIGEST:
                yield _FileChange(Cause.INPUT_UNSTABLE, path, earlier_digest)
            elif (digest := self.digests.get_digest(path)) == earlier_digest:
                continue
            elif earlier_digest is None:
                yield _FileChange(Cause.INPUT_ADDED, path, None)
            else:
                yield _FileChange(Cause.INPUT_CHANGED if digest else Cause.INPUT_DELETED, path, earlier_digest)
        output_paths = (
            add_parent_directories([*outputs, *inputs.written]) if inputs.listings or inputs.statuses else set()
        )
        for listing in inputs.listings:
            own_outputs = pipeline.find_own_outputs(())
            directory = self._project.to_absolute_path(listing.directory)
            names = set(list_glob_matches(directory, listing.pattern))
            for name in sorted(names.symmetric_difference(listing.names)):
                path = self._project.to_relative_path(os.path.normpath(os.path.join(directory, name)))
                if path in output_paths or own_outputs.contains_path(os.path.join(directory, name)):
                    continue
                if name in names:
                    yield _FileChange(Cause.INPUT_ADDED, path, None)
                else:
                    yield _FileChange(Cause.INPUT_DELETED, path, inputs.files.get(path, UNSTABLE_DIGEST))
        for path, earlier_status in inputs.statuses.items():
            status = read_path_status(self._project.to_absolute_path(path), earlier_status)
            if status == earlier_status or {path, self._project.resolve_links(path)} & output_paths:
                continue
            if pipeline.find_own_outputs(()).contains_path(self._project.to_absolute_path(path)):
                continue
            if earlier_status["type"] is None:
                yield _FileChange(Cause.INPUT_ADDED, path, None)
            else:
                cause = Cause.INPUT_CHANGED if status["type"] else Cause.INPUT_DELETED
                yield _FileChange(cause, path, inputs.files.get(path, UNSTABLE_DIGEST))


def _has_url_changed(url: str, name: str, version_json: str, environment_json: str) -> bool:
    """JSON makes the arguments hashable. The pipeline's environment may contain a store's credentials."""
    with _override_environment(json.loads(environment_json)):
        return bool(get_remote_store(url).has_changed(url, name, json.loads(version_json)))


@contextmanager
def _override_environment(overrides: Mapping[str, str]) -> Iterator[None]:
    original = dict(os.environ)
    os.environ.update(overrides)
    try:
        yield
    finally:
        for variable in overrides:
            del os.environ[variable]
        os.environ.update({variable: original[variable] for variable in overrides if variable in original})
