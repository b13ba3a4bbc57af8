"""The version of a data package that a pipeline declares as a `datapackage:` dependency."""

import json
import os
import tempfile
from typing import Any

from streamdag.errors import DataError, StreamdagError
from streamdag.planner.digest_cache import FileDigestCache
from streamdag.planner.project import Project
from streamdag.planner.upgrade_rewrites import UpgradeRewrites
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import (
    expand_address,
    get_descriptor_path,
    is_remote_file,
    is_zip,
    redact_address,
    resolve_package_path,
)
from streamdag.storage.input_tracker import digest_value
lazy from streamdag.storage.resolver import get_remote_store


class PackageVersions:
    def __init__(self, project: Project, digests: FileDigestCache, rewrites: UpgradeRewrites) -> None:
        self._project = project
        self._digests = digests
        self._rewrites = rewrites

    def get_dependency_version(self, pipeline: Pipeline, address: str) -> str:
        location = expand_address(address, pipeline.step_environment)
        if not is_remote_file(location):
            location = os.path.normpath(os.path.join(pipeline.directory, location))
        name = redact_address(address)
        try:
            return self.get_version(location, name)
        except StreamdagError as error:
            spec_location = pipeline.format_location(pipeline.depends_on.packages[address])
            raise StreamdagError(
                f"{spec_location}: Cannot read the data package {name}: {error}", code=error.code
            ) from None

    def get_version(self, location: str, name: str) -> str:
        """Return a digest of the package's `hash`, as in dpp, or else of its files. Errors call the package `name`."""
        if not is_zip(location):
            location = resolve_package_path(location, get_descriptor_path(location))
        is_local = not is_remote_file(location)
        if is_local and (alias := self._rewrites.get_package_version(self._project.to_relative_path(location))):
            return alias
        try:
            if is_zip(location):
                version = self._get_file_version(location)
                if is_local and not version:
                    raise DataError("There is no such file.", code="not-found")
                return digest_value(version)
            descriptor = _read_descriptor(location, name)
            if "hash" in descriptor:
                return digest_value(descriptor["hash"])
            paths = [resource.get("path", []) for resource in descriptor["resources"]]
            parts = [part for path in paths for part in ([path] if isinstance(path, str) else path)]
            versions = [self._get_file_version(resolve_package_path(location, part)) for part in parts]
            return digest_value((descriptor, versions))
        except OSError as error:
            code = "not-found" if isinstance(error, FileNotFoundError) else "io-error"
            raise DataError(f"{error.strerror}.", code=code) from None
        except ValueError, KeyError, TypeError, AttributeError:
            raise DataError("Its descriptor is invalid.", code="invalid-descriptor") from None

    def _get_file_version(self, location: str) -> object:
        if is_remote_file(location):
            return get_remote_store(location).download_file(location, redact_address(location), None)
        return self._digests.get_digest(self._project.to_relative_path(location))


def _read_descriptor(location: str, name: str) -> Any:
    if not is_remote_file(location):
        with open(location, "rb") as local_file:
            return json.load(local_file)
    with tempfile.NamedTemporaryFile() as file:
        get_remote_store(location).download_file(location, name, file)
        file.seek(0)
        return json.load(file)
