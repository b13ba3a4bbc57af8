"""Resolution of a spec's addresses to local files, with downloads, globs and decompression."""

import fnmatch
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from glob import has_magic
from pathlib import Path
from typing import IO, Any, NamedTuple, Self
from urllib.parse import quote

from streamdag.errors import NoFilesError, NotFoundError, SpecError, find_closest_match, format_list
from streamdag.model.run_inputs import UrlInput
from streamdag.redaction import redact
from streamdag.storage.addresses import (
    DEPENDENCY_PREFIX,
    DESCRIPTOR_FILE,
    SECRET_PLACEHOLDER,
    VARIABLE_PREFIX,
    expand_address,
    expand_secrets,
    get_file_name,
    is_http_url,
    is_remote_file,
    redact_address,
    resolve_package_path,
    split_zip_member,
)
from streamdag.storage.credentials import is_local_path, register_headers, register_url
from streamdag.storage.input_tracker import InputTracker, digest_value, get_file_signature
from streamdag.storage.urls import parse_url, strip_url
lazy from streamdag.storage import archives, http_store, object_store
lazy from streamdag.storage.content_coding import GZIP_MAGIC

# The unfinished files of Spark, and the lock files of Excel.
_TEMPORARY_NAME = re.compile(r"(^|/)(_|~\$)")


class LocalFile(NamedTuple):
    path: Path
    name: str  # for messages


def get_remote_store(url: str) -> Any:
    """Return the module that implements `download_file` and `has_changed` for `url`."""
    return http_store if is_http_url(url) else object_store


class AddressResolver:
    """Resolves a step's addresses, and records each file, URL and variable that it uses in `input_tracker`."""

    def __init__(
        self, input_tracker: InputTracker, temporary_directory: Path, dependencies: Mapping[str, str | None]
    ) -> None:
        """`dependencies` maps each upstream pipeline to the path of its published descriptor."""
        self.input_tracker = input_tracker
        self.temporary_directory = temporary_directory
        self._dependencies = dependencies
        self._downloads: dict[str, Path] = {}

    @classmethod
    def create_untracked(cls) -> Self:
        """Return a resolver for use outside a step. Nothing reads the inputs that it records."""
        return cls(InputTracker(), Path(tempfile.gettempdir()), {})

    def resolve_location(self, address: str) -> str:
        """Return the path or URL of `address`."""
        if address.startswith(VARIABLE_PREFIX):
            name = address.removeprefix(VARIABLE_PREFIX)
            self.input_tracker.track_variable(name, os.environ.get(name))
        location = expand_address(address, os.environ)
        if location.startswith(DEPENDENCY_PREFIX):
            upstream = location.removeprefix(DEPENDENCY_PREFIX).strip()
            if not (descriptor := self._dependencies.get(upstream)):
                advice = "If it has `windows`, only the same window of another pipeline can read one."
                raise NotFoundError(f"{upstream} has published no data package to read. {advice}")
            return os.path.relpath(descriptor)
        return location

    def resolve_local_path(self, address: str) -> Path:
        if "://" in (location := self.resolve_location(address)):
            raise SpecError(f"{redact_address(address)} must be a local path.", code="unsupported")
        return Path(location)

    def get_display_name(self, address: str, part: str = "") -> str:
        """Return the name of a file for messages, state and published data. It has no secret and no query."""
        location = resolve_package_path(self.resolve_location(address), part)
        if "://" not in location:
            return location
        if address.startswith(VARIABLE_PREFIX) or SECRET_PLACEHOLDER.fullmatch(address):
            return f"{address} {strip_url(part)}".strip()
        name = strip_url(resolve_package_path(address, part) if SECRET_PLACEHOLDER.search(address) else location)
        return redact(name, is_metadata=True) if is_http_url(name) else name  # user code may put a token in its path

    def get_part_address(self, address: str, part: str) -> str:
        """Return the address from which a later step can fetch a file that the package at `address` lists."""
        if not (is_http_url(part) or is_remote_file(address)):
            return self.get_display_name(address, part)
        # A `{secret.NAME}` in a third party's descriptor must not be expanded, or its server would receive it.
        return resolve_package_path(address, SECRET_PLACEHOLDER.sub(lambda match: quote(match[0]), part))

    def fetch_file(self, address: str, part: str = "", headers: Mapping[str, str] | None = None) -> LocalFile:
        """Return the file at `address`; or, given `part`, the file with that path in the package at `address`."""
        file = self.fetch_outer_file(address, part, headers)
        _, member = split_zip_member(resolve_package_path(self.resolve_location(address), part))
        return self._extract_member(file, member) if member else file

    def list_files(self, address: str, suffixes: Sequence[str] | None = None) -> list[str]:
        """Return the files that a glob, or a directory with `suffixes`, matches. Any other address gives ['']."""
        location, _ = split_zip_member(self.resolve_location(address))
        return self._list_files_with_suffixes(location, suffixes) if suffixes else self._expand_glob(address, location)

    def fetch_unpacked_files(self, address: str, match: str, options: Mapping[str, Any]) -> list[tuple[LocalFile, str]]:
        """Return the file `match` of `list_files`, decompressed, or its members; each with its content's suffix."""
        location, member = split_zip_member(self.resolve_location(address))
        file = self.fetch_outer_file(match or address, "", options.get("http_headers"))
        return self._decompress_file(file, match or location, member, options)

    def _decompress_file(
        self, file: LocalFile, location: str, member: str, options: Mapping[str, Any]
    ) -> list[tuple[LocalFile, str]]:
        file_name = get_file_name(location)
        compression = options.get("compression") or file_name.suffix[1:].lower()
        # If the server declared the compression as its Content-Encoding, the download is already decompressed.
        is_decoded = options.get("compression") == "gz" and is_http_url(location) and not _is_gzip(file.path)
        if compression in archives.DECOMPRESSORS and not is_decoded:
            path = archives.decompress_file(file.path, file.name, compression, self.temporary_directory)
            return [(LocalFile(path, file.name), get_file_name(file_name.stem).suffix)]
        if compression == "zip":
            names = _select_members(file, member or options.get("filename"))
            return [(self._extract_member(file, name), get_file_name(name).suffix) for name in names]
        return [(file, file_name.suffix)]

    def track_url(
        self, address: str, part: str = "", file: IO[bytes] | None = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Record the URL's current version as an input, and return it. The content is written to `file`, if given."""
        location = self.resolve_file_location(address, part)
        name = self._get_outer_name(address, part)
        if part_url := parse_url(part):
            register_url(part_url)
        expanded_headers = {key: expand_secrets(str(value), os.environ) for key, value in (headers or {}).items()}
        register_headers(expanded_headers)
        try:
            version = get_remote_store(location).download_file(
                location, name, file, expanded_headers, is_planning=False
            )
        except NotFoundError:
            self.record_url(address, part, None)
            raise
        if headers:  # they may be secret, so state cannot store them for a later request
            self.input_tracker.unchecked.add(f"read {name} with `http_headers`")
        elif version:
            self.record_url(address, part, version)
        else:
            self.input_tracker.unchecked.add(f"read {name}, which has no ETag or Last-Modified")
        return version

    def get_file_version(self, address: str, headers: Mapping[str, str] | None) -> Any:
        """Record the file as an input, and return its signature or its URL's version, without reading its content."""
        if is_remote_file(location := self.resolve_file_location(address, "")):
            version = self.track_url(address, headers=headers)
            # The version is stored under the source's name, which has no query.
            query = url.query if (url := parse_url(address)) else ""
            return {**version, "query": digest_value(query)} if version and query else version
        self.input_tracker.track_file(location)
        return get_file_signature(location)

    def record_url(self, address: str, part: str, version: object) -> None:
        """Record the URL as an input. `version` is a JSON value that planning compares with the current one."""
        name = self._get_outer_name(address, part)
        # The runner removes the secrets from these before it stores them.
        self.input_tracker.urls.append(UrlInput(address, part, name, version))

    def _get_outer_name(self, address: str, part: str) -> str:
        return split_zip_member(self.get_display_name(address, part))[0]

    def resolve_file_location(self, address: str, part: str) -> str:
        """Return the location of the file, or of the zip archive that contains it."""
        return split_zip_member(resolve_package_path(self.resolve_location(address), part))[0]

    def fetch_outer_file(self, address: str, part: str, headers: Mapping[str, str] | None) -> LocalFile:
        """Return the file, or the zip archive that contains it. Each URL is downloaded once."""
        location = self.resolve_file_location(address, part)
        name = self._get_outer_name(address, part)
        if "://" not in location:
            self._validate_variable(address)
            self.input_tracker.track_file(location)
            return LocalFile(_validate_regular_file(Path(location)), name)
        if not is_remote_file(location):
            raise SpecError(
                f"The URL scheme {location.partition('://')[0]}:// is not supported for files.", code="unsupported"
            )
        if location not in self._downloads:
            with tempfile.NamedTemporaryFile(dir=self.temporary_directory, prefix="download-", delete=False) as file:
                self.track_url(address, part, file, headers)
            self._downloads[location] = Path(file.name)
        return LocalFile(self._downloads[location], name)

    def is_malformed_variable(self, address: str) -> bool:
        """Return whether `env://NAME` is neither a URL nor a path. State must not record such a value as a file."""
        value = self.resolve_location(address)
        if (
            not address.startswith(VARIABLE_PREFIX)
            or is_remote_file(value)
            or is_local_path(value)
            or os.path.exists(value)
        ):
            return False
        self.input_tracker.unchecked.add(f"found no file at {address}")
        return True

    def _validate_variable(self, address: str) -> None:
        if self.is_malformed_variable(address):
            raise NotFoundError(
                f"{address} contains neither a URL, such as postgresql://host/name, nor the path of a file."
            )

    def _extract_member(self, archive: LocalFile, member: str) -> LocalFile:
        path = archives.extract_zip_member(*archive, member, self.temporary_directory)
        return LocalFile(path, f"{archive.name}#{member}")

    def _list_files_with_suffixes(self, path: str, suffixes: Sequence[str]) -> list[str]:
        """Return the files with `suffixes` under the directory `path`; or the file `path`, whose suffix is optional."""
        if not os.path.isdir(path):
            for file in (path, *(f"{path}.{suffix}" for suffix in suffixes)):
                self.input_tracker.track_file(file)
                if os.path.exists(file):
                    return [file]
            raise NotFoundError(f"There is no directory or file {path}, nor {path}.{suffixes[0]}.")
        suffix_pattern = "|".join(map(re.escape, suffixes))
        name_pattern = re.compile(rf"(?i)\.({suffix_pattern})(\.({'|'.join(archives.DECOMPRESSORS)}))?$")
        files = [
            os.path.join(path, name)
            for name in self.input_tracker.track_listing(path, "**")
            if name_pattern.search(name)
            and not _TEMPORARY_NAME.search(name)
            and os.path.basename(name) != DESCRIPTOR_FILE
        ]
        if not (files := list(filter(os.path.isfile, files))):
            raise NoFilesError(f"The directory {path} contains no .{suffixes[0]} file.")
        return files

    def _expand_glob(self, address: str, location: str) -> list[str]:
        """Return the files that match `location`, or [''] if it is not a glob."""
        if not has_magic(location) or is_http_url(location) or os.path.exists(location):
            return [""]
        if is_remote_file(location):
            matches = object_store.list_glob_matches(location, self.get_display_name(address))
            self.record_url(address, "", object_store.get_listing_version(matches))
        else:
            self._validate_variable(address)
            # Excel creates a lock file named ~$… for an open workbook.
            listing = self.input_tracker.track_listing(".", location)
            matches = [path for path in listing if os.path.isfile(path) and "~$" not in path]
        if not matches:
            raise NoFilesError(f"No file matches {self.get_display_name(address)}.")
        return matches


def _select_members(archive: LocalFile, pattern: str | None) -> list[str]:
    names = archives.list_zip_members(*archive)
    selected = [pattern] if pattern in names else sorted(fnmatch.filter(names, pattern or "*"))
    if not selected or (len(selected) > 1 and not pattern):
        example = f"{get_file_name(archive.name)}#{next(iter(names), 'data.csv')}"
        message = f"{archive.name} contains {format_list(names) or 'no files'}. Append a member or a glob: {example}"
        raise SpecError(message, code="ambiguous-member" if selected else "unknown-member")
    return selected


def _is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(GZIP_MAGIC)) == GZIP_MAGIC


def _validate_regular_file(path: Path) -> Path:
    if path.is_dir():
        raise SpecError(f"{path} is a directory, not a file.", code="not-a-file")
    if not path.exists():
        match = find_closest_match(path.name, os.listdir(path.parent)) if path.parent.is_dir() else None
        raise NotFoundError(f"There is no file {path}." + (f" Did you mean {path.with_name(match)}?" if match else ""))
    if not path.is_file():
        raise SpecError(f"{path} is not a regular file, so it cannot be read twice.", code="not-a-file")
    return path
