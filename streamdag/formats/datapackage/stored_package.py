"""A stored data package: its descriptor, and the files that the descriptor references."""

import copy
import hashlib
import json
import os
from collections.abc import Iterator
from glob import has_magic
from pathlib import Path

from streamdag.columnar.batch import Batch
from streamdag.errors import DataError, NotFoundError, StreamdagError
from streamdag.formats.reading import detect_format, get_default_delimiter
from streamdag.formats.table import SpoolFactory
from streamdag.model.descriptor import (
    ADDRESS,
    EXTERNAL_FOREIGN_KEYS,
    STREAMING,
    Descriptor,
    normalize_descriptor,
    normalize_schema,
)
from streamdag.storage.addresses import (
    DESCRIPTOR_FILE,
    INCOMPLETE_URL,
    get_descriptor_path,
    get_file_name,
    is_http_url,
    is_remote_file,
    is_zip,
    resolve_package_path,
    split_zip_member,
    validate_package_path,
)
from streamdag.storage.resolver import AddressResolver, LocalFile
lazy from streamdag.formats.datapackage.resource_reader import ResourceReader, ViolationReporter
lazy from streamdag.storage import archives

_HASH_ALGORITHMS = ("md5", "sha1", "sha256", "sha512")


def is_package(address: str, resolver: AddressResolver) -> bool:
    """Return whether `address` is a `datapackage.json`, or a zip archive that contains one."""
    archive, member = split_zip_member(resolver.resolve_location(address))
    if member or not is_zip(archive) or (has_magic(archive) and not is_http_url(archive)):
        return get_file_name(member or archive).name == DESCRIPTOR_FILE
    return _find_zipped_descriptor(resolver.fetch_file(address)) is not None


def _find_zipped_descriptor(archive: LocalFile) -> str | None:
    """Return the descriptor's path in `archive`: at the root, or in a top-level directory."""
    matches = [name for name in archives.list_zip_members(*archive) if get_file_name(name).name == DESCRIPTOR_FILE]
    return min((name for name in matches if name.count("/") < 2), key=len, default=None)


class StoredPackage:
    def __init__(
        self, address: str, resolver: AddressResolver, descriptor: Descriptor | None = None, *, lenient: bool = False
    ) -> None:
        """`descriptor` replaces the one at `address`. If `lenient`, schemas are not validated yet."""
        self._address = address
        self._resolver = resolver
        location = resolver.resolve_location(address)
        descriptor_path = get_descriptor_path(location)
        if descriptor_path and is_zip(location):
            descriptor_path = _find_zipped_descriptor(resolver.fetch_file(address)) or descriptor_path
        self._root_directory = descriptor_path.removesuffix(DESCRIPTOR_FILE)
        self.name = resolver.get_display_name(address, descriptor_path)
        # It is absolute, so that a process in any directory can open the same package.
        self.descriptor_location = resolve_package_path(
            location if is_remote_file(location) else os.path.abspath(location), descriptor_path
        )
        self._is_local_directory = not (is_remote_file(location) or is_zip(split_zip_member(location)[0]))
        if descriptor is None:
            descriptor = _read_json(resolver.fetch_file(address, descriptor_path))
        self.original_descriptor = descriptor
        self.descriptor = copy.deepcopy(descriptor)
        # If `lenient`: by resource name, the error from reading a referenced schema or dialect.
        self.reference_errors: dict[str, str] = {}
        resources = self.descriptor.get("resources")
        for resource in resources if isinstance(resources, list) else ():
            if not isinstance(resource, dict):
                continue
            try:
                self._dereference(resource)
            except StreamdagError as error:
                if not lenient:
                    raise
                self.reference_errors[str(resource.get("name"))] = str(error)
            resource[STREAMING] = "schema" in resource and not lenient
        try:
            normalize_descriptor(self.descriptor)
        except StreamdagError as error:
            raise DataError(f"{self.name}: {error}", code=error.code) from None
        self.resources: list[Descriptor] = self.descriptor["resources"]

    def get_resource_address(self, resource: Descriptor) -> str:
        """Return the address of the data of `resource`, for `dpp:streamedFrom`."""
        path = resource.get("path")
        if not isinstance(path, str):
            return self.name
        return self._resolver.get_part_address(self._address, self._resolve_path(path, resource))

    def fetch_file(self, path: object, resource: Descriptor) -> LocalFile:
        return self._resolver.fetch_file(self._address, self._resolve_path(path, resource))

    def has_file(self, path: str, resource: Descriptor) -> bool:
        try:
            return bool(self.fetch_file(path, resource))
        except NotFoundError:
            return False

    def read_reference(self, path: str, resource: Descriptor) -> Descriptor:
        """Read the schema or dialect that `resource` references by `path`."""
        return _read_json(self.fetch_file(path, resource))

    def read_batches(
        self,
        resource: Descriptor,
        block_bytes: int,
        spool: SpoolFactory,
        report_violation: ViolationReporter | None = None,
    ) -> Iterator[Batch]:
        """Return the uncast batches of `resource`. Headers are validated immediately, and rows are read lazily.

        With `report_violation`, the standard is applied strictly, and recoverable violations are reported to it.
        """
        reader = ResourceReader(resource, self._resolver, block_bytes, spool, report_violation)
        if "data" in resource:
            return reader.read_inline_data()
        return reader.read_files(
            [(self.fetch_file(path, resource), get_file_name(path)) for path in self._list_paths(resource)]
        )

    def verify_checksums(self, resource: Descriptor, report_violation: ViolationReporter) -> None:
        """Compare the files of `resource` with its `bytes` and `hash` properties."""
        if "data" in resource:
            if resource.get("path"):
                report_violation("source", "The resource has both `path` and `data`.")
            return
        paths = [self.fetch_file(path, resource).path for path in self._list_paths(resource)]
        stats = get_resource_stats(resource)
        if (size := sum(map(os.path.getsize, paths))) != stats.get("bytes", size):
            report_violation("bytes", f"The size is {size:,} bytes, but the descriptor declares {stats['bytes']!r}.")
        algorithm, _, declared_digest = str(stats.get("hash") or "").lower().rpartition(":")
        if declared_digest and (algorithm or "md5") in _HASH_ALGORITHMS:
            digest = hashlib.new(algorithm or "md5", usedforsecurity=False)
            for path in paths:
                with path.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
            if digest.hexdigest() != declared_digest:
                report_violation(
                    "hash", f"The hash is {digest.hexdigest()}, but the descriptor declares {declared_digest}."
                )

    def _dereference(self, resource: Descriptor) -> None:
        """Inline the schema and dialect of `resource`, and remove the properties that only a pipeline may set."""
        for key in ("schema", "dialect"):
            if isinstance(resource.get(key), str):
                resource[key] = self.read_reference(resource[key], resource)
        resource.pop(ADDRESS, None)
        resource.pop("http_headers", None)  # a third party could use them to request a {secret.NAME}
        schema = resource.get("schema")
        dialect = resource.get("dialect")
        if isinstance(schema, dict):
            schema.pop(EXTERNAL_FOREIGN_KEYS, None)
            if _has_typed_cells(resource) and isinstance(schema.get("fields"), list):
                for field in filter(_is_untyped, schema["fields"]):
                    field["type"] = "any"
            if isinstance(dialect, dict) and "nullSequence" in dialect:
                normalize_schema(schema, f"resource {resource.get('name')!r}")
                for descriptor in (schema, *(field for field in schema["fields"] if "missingValues" in field)):
                    descriptor["missingValues"] = [*descriptor.get("missingValues", [""]), dialect["nullSequence"]]

    def _list_paths(self, resource: Descriptor) -> list[str]:
        if not (paths := resource.get("path")):
            message = f"Resource {resource['name']!r} in {self.name} has neither `path` nor `data`."
            raise DataError(message, code="invalid-descriptor")
        return paths if isinstance(paths, list) else [paths]

    def _resolve_path(self, path: object, resource: Descriptor) -> str:
        """Return `path` relative to the package's address. Raise if it names a local file outside the package."""
        subject = f"Resource {resource.get('name')!r} in {self.name}"
        if isinstance(path, str) and is_http_url(path):
            if resource.get(INCOMPLETE_URL):
                raise DataError(
                    f"{subject} was published without the query of its URL, {path}. "
                    "Load it from its full URL, or have its publisher copy it into the package.",
                    code="incomplete-url",
                )
            return path
        relative_path = validate_package_path(path, subject)
        if self._is_local_directory:
            directory = Path(self.descriptor_location).parent
            if not (directory / split_zip_member(relative_path)[0]).resolve().is_relative_to(directory.resolve()):
                message = f"{subject} has the path {relative_path!r}, which is a link to a file outside the package."
                raise DataError(message, code="unsafe-path")
        return self._root_directory + relative_path


def _has_typed_cells(resource: Descriptor) -> bool:
    if "data" in resource:
        return not isinstance(resource["data"], str)
    path = resource.get("path")
    first_path = str(path[0] if isinstance(path, list) and path else path)
    suffixes = [suffix[1:] for suffix in get_file_name(first_path).suffixes]
    return not get_default_delimiter(detect_format(str(resource.get("format") or ""), *suffixes))


def _is_untyped(field: object) -> bool:
    """Return whether `field` has neither a type nor a property that only a string can have."""
    if not isinstance(field, dict) or "type" in field:
        return False
    constraints = field.get("constraints")
    has_string_constraint = isinstance(constraints, dict) and constraints.keys() & {"pattern", "minLength", "maxLength"}
    return field.get("format", "default") == "default" and not has_string_constraint


def get_resource_stats(resource: Descriptor) -> Descriptor:
    """Return the `bytes`, `hash` and `rows` of `resource`, which older frictionless versions nest under `stats`."""
    stats = stats if isinstance(stats := resource.get("stats"), dict) else {}
    digest = next((f"{algorithm}:{stats[algorithm]}" for algorithm in _HASH_ALGORITHMS if stats.get(algorithm)), None)
    return {"hash": digest, **stats, **resource}


def _read_json(file: LocalFile) -> Descriptor:
    try:
        content = json.loads(file.path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file.name} is not valid JSON: {error}", code="invalid-json") from None
    if not isinstance(content, dict):
        raise DataError(f"{file.name} must contain a JSON object.", code="invalid-descriptor")
    return content
