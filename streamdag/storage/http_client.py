"""The one HTTP client: statuses, retries, redirects and content codings, as RFC 9110 defines them."""

import base64
import logging
import re
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing
from dataclasses import field, replace
from datetime import UTC, datetime
from functools import cache
from itertools import count
from types import TracebackType
from typing import Self
lazy import ssl
lazy from email.utils import parsedate_to_datetime

lazy import httpx

from streamdag.errors import ConnectionFailedError
from streamdag.model.record import frozen_record
from streamdag.storage.content_coding import (
    ACCEPTED_CODINGS,
    IncompleteBodyError,
    decode_body,
    decode_gzip_file,
    parse_codings,
)

SUCCESS_STATUSES = range(200, 300)
_MAX_REDIRECTS = 20
# These describe the message rather than its sender, so they may follow a redirect to another origin.
_PUBLIC_HEADERS = ("accept", "accept-encoding", "content-type", "user-agent")


@frozen_record
class RetryPolicy:
    """408, 429, 5xx and transport errors are retried, after `Retry-After` or else an exponential backoff."""

    max_retries: int
    backoff_seconds: float
    max_delay_seconds: float  # a longer `Retry-After` fails at once
    # If false, a transport error is retried only if it occurred before the request was sent.
    resends_unanswered: bool = True


@frozen_record
class HttpRequest:
    name: str  # for messages, because the URL may be a secret
    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


class HttpStatusError(ConnectionFailedError):
    """The server responded with a status that the caller does not accept."""

    code = "http-status"

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message, is_retryable=_is_transient_status(status) or not status)
        self.status = status


def _is_transient_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


class HttpResponse:
    """A final response with an accepted status. Its body has not been read."""

    def __init__(self, response: httpx.Response, name: str, *, is_redirected: bool) -> None:
        self._response = response
        self._name = name
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self.redirect_target = (response.url.host, response.url.path) if is_redirected else None

    def iterate_body(self, *, is_gzip_file: bool = False) -> Iterator[bytes]:
        """Yield the decoded body, and raise if it is incomplete. `is_gzip_file` keeps a .gz file's compression."""
        codings = parse_codings(self.headers.get("content-encoding", ""), self._name)
        content_range = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", self.headers.get("content-range", ""))
        if content_range and int(content_range[2]) - int(content_range[1]) + 1 < int(content_range[3]):
            raise IncompleteBodyError(f"{self._name} returned only a part of its content: {content_range[0]}.")
        if self.headers.get("content-length") == "0":
            return iter(())
        decode = decode_gzip_file if is_gzip_file else decode_body
        return decode(self._response.iter_raw(), codings, self._name)


class HttpClient:
    """A thread-safe HTTP client. Close it before a fork, because no connection may be open across a fork."""

    def __init__(self, timeout_seconds: float) -> None:
        """Create the client. `timeout_seconds` limits each connect, write and read, and not a whole request."""
        for library in ("httpx", "httpcore"):  # they would log each URL, including its password
            logging.getLogger(library).setLevel(logging.WARNING)
        self._client = httpx.Client(
            timeout=timeout_seconds, verify=_create_ssl_context(), headers={"accept-encoding": ACCEPTED_CODINGS}
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    @property
    def is_closed(self) -> bool:
        return self._client.is_closed

    def close(self) -> None:
        self._client.close()

    def send[Result](
        self,
        request: HttpRequest,
        read_response: Callable[[HttpResponse], Result],
        policy: RetryPolicy,
        accepted_statuses: Container[int] = (200,),
    ) -> Result:
        """Return `read_response(response)`. It is called again on a retry, so it must be idempotent.

        No error message quotes a body or a header, because a server may echo a credential.
        """
        chain = _RedirectChain(self._client, request)
        for retry_count in count():
            delay = min(policy.backoff_seconds * 2 ** min(retry_count, 30), policy.max_delay_seconds)
            try:
                with closing(chain.follow_redirects()) as response:
                    if response.status_code in accepted_statuses:
                        return read_response(HttpResponse(response, request.name, is_redirected=chain.is_redirected))
            except IncompleteBodyError as incomplete:
                error: ConnectionFailedError = incomplete
                is_retryable = policy.resends_unanswered
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as cause:
                error = ConnectionFailedError(_describe_exception(request.name, cause))
                is_retryable = _is_retryable_exception(cause, policy)
            else:
                status = response.status_code
                message = chain.describe_status(response)
                is_retryable = _is_transient_status(status)
                if is_retryable and (requested_delay := _parse_retry_after(response.headers)) is not None:
                    delay = requested_delay
                if delay > policy.max_delay_seconds:
                    message += f", and requests a wait of {delay:,.0f} s; the limit is {policy.max_delay_seconds:g} s"
                    is_retryable = False
                error = HttpStatusError(f"{message}.", status)
            if not is_retryable or retry_count >= policy.max_retries:
                break
            time.sleep(delay)
        raise error


class _RedirectChain:
    """The requests that one attempt makes."""

    def __init__(self, client: httpx.Client, request: HttpRequest) -> None:
        self._client = client
        self._first_request = request
        self.is_redirected = self._has_dropped_headers = False

    def follow_redirects(self) -> httpx.Response:
        """Return the first response that is not a redirect with a `Location`. The caller closes it."""
        request = self._first_request
        self.is_redirected = self._has_dropped_headers = False
        for _ in range(_MAX_REDIRECTS + 1):
            request = _move_credentials_to_header(request)
            message = self._client.build_request(
                request.method, request.url, headers=request.headers, content=request.body
            )
            response = self._client.send(message, stream=True)
            if not response.next_request:
                return response
            response.close()
            self.is_redirected = True
            request = replace(request, url=str(response.next_request.url))
            if _get_origin(response.next_request.url) != _get_origin(message.url):
                headers = {name: value for name, value in request.headers.items() if name.lower() in _PUBLIC_HEADERS}
                self._has_dropped_headers |= headers != request.headers
                request = replace(request, headers=headers)
            # 301 and 302 keep the method too: as a GET, a POST would seem delivered and be lost.
            if response.status_code == 303 and request.method != "GET":
                headers = {name: value for name, value in request.headers.items() if name.lower() != "content-type"}
                request = replace(request, method="GET", headers=headers, body=None)
                self._first_request = request  # the server has processed the body, so a retry must not repeat it
        raise ConnectionFailedError(
            f"{request.name} redirects more than {_MAX_REDIRECTS} times.", code="too-many-redirects"
        )

    def describe_status(self, response: httpx.Response) -> str:
        status = response.status_code
        message = f"{self._first_request.name} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if response.is_success:
            return f"{message}, and only the body of a 200 response is data"
        if status in (301, 302, 303, 307, 308):
            return f"{message} with no Location header"
        if status in (401, 403) and self._has_dropped_headers:
            return f"{message} after a redirect to another origin, which is sent no credentials. Use the final URL"
        return message


def _move_credentials_to_header(request: HttpRequest) -> HttpRequest:
    """Return `request` with the user and password of its URL in an `Authorization` header.

    They then follow the same redirects as any other header.
    """
    url = httpx.URL(request.url)
    if not url.userinfo:
        return request
    headers = {name: value for name, value in request.headers.items() if name.lower() != "authorization"}
    headers["authorization"] = f"Basic {base64.b64encode(f'{url.username}:{url.password}'.encode()).decode()}"
    return replace(request, url=str(url.copy_with(userinfo=b"")), headers=headers)


def _get_origin(url: httpx.URL) -> tuple[str, str, int]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


def _is_retryable_exception(error: Exception, policy: RetryPolicy) -> bool:
    if isinstance(error, httpx.ConnectError):
        return True
    is_permanent = isinstance(error, httpx.LocalProtocolError | httpx.UnsupportedProtocol)
    return policy.resends_unanswered and isinstance(error, httpx.TransportError) and not is_permanent


def _describe_exception(name: str, error: Exception) -> str:
    if isinstance(error, httpx.LocalProtocolError | UnicodeEncodeError):  # their messages would quote the header
        return f"{name} could not be requested: the values of `http_headers` must be ASCII, each on one line."
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return f"{name} could not be reached: {str(error).rstrip('.') or type(error).__name__}."
    detail = str(error).rstrip(".") if isinstance(error, httpx.TransportError) else ""
    return f"{name} could not be read: {detail or type(error).__name__}."


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds. A date is relative to the response's `Date`, as the two clocks may differ."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
        return float(value)
    if not (retry_time := _parse_date(value)):
        return None
    response_time = _parse_date(headers.get("date", "")) or datetime.now(UTC)
    return max(0, (retry_time - response_time).total_seconds())


def _parse_date(text: str) -> datetime | None:
    try:
        timestamp = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC)


@cache
def _create_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()
