"""The step cache. An entry is a step's whole stream, then a JSON manifest, then the manifest's length and digest."""

import json
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from streamdag import __version__
from streamdag.model.codec import decode_record, encode_record
from streamdag.model.record import frozen_record
from streamdag.model.run_inputs import UNSTABLE_DIGEST, RunInputs
from streamdag.planner.physical_plan import PhysicalPlan
from streamdag.planner.planner import Planner
from streamdag.planner.spec_digests import compute_step_digests
from streamdag.runtime.secret_exchange import index_secrets_by_digest
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.credentials import register_variable
from streamdag.storage.input_tracker import digest_file, digest_value
from streamdag.storage.staging import create_staging_path

CACHE_DIRECTORY = ".cache"
# Part of every key, with the release. A stream pickles some values by class path, so moving such a class changes it.
_FORMAT_VERSION = 3
_TRAILER = struct.Struct("<Q32s")
_MAX_MANIFEST_BYTES = 1 << 28


@frozen_record
class CacheManifest:
    digest: str  # of the stream
    inputs: RunInputs
    upstream: dict[str, str | None]  # the version of each upstream pipeline
    outputs: dict[str, str]  # the digest of each file that the cached steps dumped
    constraints: str
    secret_variables: list[str]  # the variables whose values were secrets in the run that wrote the entry
    secret_digests: list[str]  # the placeholders in the stream


class CacheEntry(NamedTuple):
    position: int
    path: Path
    manifest: CacheManifest


class StepCache:
    """The entries of one pipeline."""

    def __init__(self, planner: Planner, pipeline: Pipeline, plan: PhysicalPlan) -> None:
        """`plan` starts at the first step. What it pushes down into a step is part of that step's key."""
        self.corrupt_positions: list[int] = []
        self._planner = planner
        self._pipeline = pipeline
        self._directory = pipeline.directory / CACHE_DIRECTORY
        spec_directory = planner.project.to_relative_path(pipeline.directory)
        name = pipeline.id.removeprefix(f"./{spec_directory}/").removeprefix("./")
        self._prefix = f"{_get_instance_prefix(pipeline.instance.name)}{digest_value(name)[:12]}-"
        step_digests = compute_step_digests(planner.project, pipeline)
        common_key = (_FORMAT_VERSION, __version__, sorted(pipeline.definition.environment.items()))
        self._paths: dict[int, Path] = {}
        for step in plan.steps:
            if step.is_cached and step.position is not None:
                key = digest_value((common_key, step_digests[: step.position + 1], step.type_hints))
                self._paths[step.position] = self._directory / f"{self._prefix}{key}"

    def find_entry(self, upstream_versions: dict[str, str | None]) -> CacheEntry | None:
        """Return the valid entry of the latest step, and add any corrupt later ones to `corrupt_positions`."""
        for position, path in reversed(self._paths.items()):
            if not path.exists():
                continue
            manifest, stream_size = _read_manifest(path)
            if manifest and not self._is_current(manifest, upstream_versions):
                continue
            if manifest and digest_file(path, stream_size) == manifest.digest:
                return CacheEntry(position, path, manifest)
            self.corrupt_positions.append(position)
        return None

    def create_staging_path(self, position: int, run_directory: Path) -> Path:
        """Return the file to which the step at `position` copies its stream."""
        self._directory.mkdir(exist_ok=True)
        return create_staging_path(self._paths[position], run_directory)

    def save_entry(self, position: int, staging_path: Path, manifest: CacheManifest) -> None:
        if UNSTABLE_DIGEST in manifest.inputs.files.values():
            self._paths[position].unlink(missing_ok=True)
            return
        manifest_json = json.dumps(encode_record(manifest)).encode()
        with staging_path.open("ab") as file:
            file.write(manifest_json + _TRAILER.pack(len(manifest_json), digest_value(manifest_json).encode()))
        staging_path.replace(self._paths[position])

    def prune(self) -> None:
        """Remove the entries of steps that the spec no longer has."""
        for path in set(self._directory.glob(f"{self._prefix}*")) - set(self._paths.values()):
            path.unlink(missing_ok=True)

    def _is_current(self, manifest: CacheManifest, upstream_versions: dict[str, str | None]) -> bool:
        fingerprints = self._planner.fingerprints
        success = self._planner.successes.get(self._pipeline.id)
        # A dump may be skipped only if a run that checked its keys has published the same bytes.
        if manifest.outputs and not (
            success
            and manifest.constraints == success.settings.constraints == self._pipeline.definition.constraints
            and all(
                success.outputs.get(path) == digest == fingerprints.digests.get_digest(path)
                for path, digest in manifest.outputs.items()
            )
        ):
            return False
        changes = fingerprints.detect_input_changes(self._pipeline, manifest.inputs, success.outputs if success else ())
        return manifest.upstream == upstream_versions and not any(changes) and self._restore_secrets(manifest)

    def _restore_secrets(self, manifest: CacheManifest) -> bool:
        """Register the secrets that the cached steps read, and return whether they resolve every placeholder."""
        for name in (*manifest.secret_variables, *manifest.inputs.variables):
            register_variable(name, self._pipeline.step_environment.get(name, ""))
        return index_secrets_by_digest().keys() >= set(manifest.secret_digests)


def remove_cache_entries(spec_directories: Iterable[Path], instance: str) -> list[int]:
    """Remove the entries of `instance` in each of `spec_directories`, and return their sizes."""
    sizes = []
    for spec_directory in spec_directories:
        directory = spec_directory / CACHE_DIRECTORY
        for path in directory.glob(f"{_get_instance_prefix(instance)}*"):
            sizes.append(path.stat().st_size)
            path.unlink()
        if sizes and directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()
    return sizes


def _read_manifest(path: Path) -> tuple[CacheManifest | None, int]:
    """Return the manifest, or None if it is corrupt, and the size of the stream before it."""
    try:
        with path.open("rb") as file:
            manifest_end = file.seek(-_TRAILER.size, os.SEEK_END)
            length, digest = _TRAILER.unpack(file.read())
            stream_size = file.seek(max(0, manifest_end - length))
            manifest_json = file.read(min(length, _MAX_MANIFEST_BYTES))
    except OSError:
        return None, 0
    if digest_value(manifest_json).encode() != digest:
        return None, stream_size
    return decode_record(json.loads(manifest_json), CacheManifest), stream_size


def _get_instance_prefix(instance: str) -> str:
    return f"streamdag-{digest_value(instance)[:8]}-"
