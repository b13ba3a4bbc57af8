"""Files in S3 and the other stores that fsspec supports. It has the same interface as `http_store`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from glob import has_magic
from typing import IO, Any

from streamdag.errors import ConnectionFailedError, NotFoundError, SpecError, StreamdagError
from streamdag.registry import import_extra
from streamdag.storage.http_store import UrlVersion
from streamdag.storage.input_tracker import digest_value

_VALIDATOR_KEYS = ("ETag", "etag", "generation", "modify", "mtime")


def download_file(
    url: str, name: str, file: IO[bytes] | None, headers: Mapping[str, str] | None = None, *, is_planning: bool = True
) -> UrlVersion:
    """Copy the object to `file`, if given, and return its version. `headers` and `is_planning` apply only to HTTP."""
    with _open_file_system(url, name) as (file_system, path):
        metadata = file_system.info(path)
        if metadata["type"] != "file":
            raise SpecError(f"{name} is a directory, not a file.", code="not-a-file")
        if file:
            file_system.get_file(path, file.name)
            if (size := file.seek(0, 2)) != metadata["size"]:
                message = f"{name} was truncated or modified: received {size:,} of {metadata['size']:,} bytes."
                raise ConnectionFailedError(message, code="incomplete-body")
    return _get_version(metadata)


def list_glob_matches(url: str, name: str) -> list[str]:
    """Return the URLs of the files that match the glob `url`."""
    with _open_file_system(url, name) as (file_system, path):
        keys = sorted(
            key for key, metadata in file_system.glob(path, detail=True).items() if metadata["type"] == "file"
        )
    return [url.removesuffix(path) + key for key in keys]


def get_listing_version(urls: list[str]) -> UrlVersion:
    return {"listing": digest_value(urls)}


def has_changed(url: str, name: str, version: UrlVersion | None) -> bool:
    try:
        if has_magic(url) and "listing" in (version or {}):
            return get_listing_version(list_glob_matches(url, name)) != version
        return download_file(url, name, None) != version
    except NotFoundError:
        return version is not None


def _get_version(metadata: Mapping[str, Any]) -> UrlVersion:
    validators = [str(metadata[key]) for key in _VALIDATOR_KEYS if metadata.get(key)]
    return {"stamp": digest_value((validators[0], metadata["size"]))} if validators else {}


@contextmanager
def _open_file_system(url: str, name: str) -> Iterator[tuple[Any, str]]:
    fsspec = import_extra("fsspec", "s3", f"Reading {name}")
    try:
        yield fsspec.url_to_fs(url, skip_instance_cache=True, use_listings_cache=False)
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {name}.") from None
    except StreamdagError:
        raise
    except Exception as error:  # each store's client has its own exception classes
        raise ConnectionFailedError(f"{name} could not be read: {error or type(error).__name__}") from None
