"""Files on HTTP servers: downloads, and change detection."""

from collections.abc import Callable, Container, Mapping
from typing import IO

from streamdag.errors import NotFoundError
from streamdag.storage.addresses import get_file_name
from streamdag.storage.http_client import HttpClient, HttpRequest, HttpResponse, HttpStatusError, RetryPolicy
from streamdag.storage.input_tracker import create_hasher, digest_value

# The validators that identify a version of a URL, with 'target' if it redirects, and 'digest' if the validators are
# insufficient.
UrlVersion = dict[str, str]

_DOWNLOAD_TIMEOUT_SECONDS = 60
_CHECK_TIMEOUT_SECONDS = 10
_STEP_POLICY = RetryPolicy(max_retries=3, backoff_seconds=0.25, max_delay_seconds=300)
# Listing and planning wait for these requests.
_PLANNING_POLICY = RetryPolicy(max_retries=1, backoff_seconds=0.1, max_delay_seconds=5, resends_unanswered=False)


def download_file(
    url: str, name: str, file: IO[bytes] | None, headers: Mapping[str, str] | None = None, *, is_planning: bool = True
) -> UrlVersion:
    """Write the whole body to `file`, if there is one. The version is empty if the server gives no validator."""

    def read_response(response: HttpResponse) -> UrlVersion:
        version = _get_version(response)
        if is_planning and "etag" in version:  # state has a digest of this mapping, so its keys must not change
            version.pop("last-modified", None)
        # Last-Modified has a resolution of one second, so a second change within that second would be undetected.
        needs_digest = version.get("last-modified", "") == response.headers.get("date")
        if file:
            file.seek(0)
            file.truncate()
        digest = _copy_body(response, url, file) if file or needs_digest else ""
        return version | {"digest": digest} if needs_digest else version

    policy = _PLANNING_POLICY if is_planning else _STEP_POLICY
    return _send_request(
        HttpRequest(name, url, headers=headers or {}), read_response, _DOWNLOAD_TIMEOUT_SECONDS, policy, (200,)
    )


def has_changed(url: str, name: str, version: UrlVersion | None) -> bool:
    """Return whether the URL is no longer at `version`, which is None for one that was not found.

    It never sends If-Modified-Since, which compares dates by order: a restored, older file would appear unchanged.
    """
    is_conditional = version is not None and version.keys() - {"target"} == {"etag"} and version["etag"].isascii()

    def compare_response(response: HttpResponse) -> bool:
        if version is None:
            return True
        if "digest" in version:
            return _copy_body(response, url, None) != version["digest"]
        current = {**response.headers, "target": _digest_redirect_target(response)}
        if response.status == 304:
            current.setdefault("etag", version["etag"])
        # The weak comparison: a server adds W/ to the tag of a body that it compresses.
        return any(
            current.get(key, "").removeprefix("W/") != value.removeprefix("W/")
            for key, value in {"target": "", **version}.items()
        )

    request = HttpRequest(name, url, headers={"if-none-match": version["etag"]} if version and is_conditional else {})
    statuses = (200, 304) if is_conditional else (200,)
    try:
        return _send_request(request, compare_response, _CHECK_TIMEOUT_SECONDS, _PLANNING_POLICY, statuses)
    except NotFoundError:
        return version is not None


def _get_version(response: HttpResponse) -> UrlVersion:
    version = {name: response.headers[name] for name in ("etag", "last-modified") if name in response.headers}
    # A weak ETag may stay the same while the bytes change, so Last-Modified is compared too, if it is reliable.
    is_date_reliable = version.get("last-modified") != response.headers.get("date")
    if "etag" in version and not (version["etag"].startswith("W/") and is_date_reliable):
        version.pop("last-modified", None)
    target = _digest_redirect_target(response)
    return version | {"target": target} if version and target else version


def _digest_redirect_target(response: HttpResponse) -> str:
    """Return a digest of the redirect's target, without its query, because a signed query differs for each request."""
    return digest_value(response.redirect_target) if response.redirect_target else ""


def _copy_body(response: HttpResponse, url: str, file: IO[bytes] | None) -> str:
    """Write the body to `file`, if there is one, and return its digest."""
    digest = create_hasher()
    for chunk in response.iterate_body(is_gzip_file=_is_gzip_file(url)):
        digest.update(chunk)
        if file:
            file.write(chunk)
    return digest.hexdigest()


def _is_gzip_file(url: str) -> bool:
    return get_file_name(url).suffix.lower() in (".gz", ".tgz")


def _send_request[Result](
    request: HttpRequest,
    read_response: Callable[[HttpResponse], Result],
    timeout_seconds: float,
    policy: RetryPolicy,
    accepted_statuses: Container[int],
) -> Result:
    if _is_gzip_file(request.url) and "accept-encoding" not in map(str.lower, request.headers):
        request = HttpRequest(request.name, request.url, headers={"accept-encoding": "identity", **request.headers})
    try:
        with HttpClient(timeout_seconds) as client:
            return client.send(request, read_response, policy, accepted_statuses)
    except HttpStatusError as error:
        if error.status in (404, 410):
            raise NotFoundError(str(error)) from None
        raise
