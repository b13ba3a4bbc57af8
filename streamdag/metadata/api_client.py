"""The provider of metadata from a REST service."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from streamdag.errors import StreamdagError
from streamdag.metadata.base import BaseMetadataProvider
from streamdag.metadata.records import MetadataError, Record, WatermarkError, convert_errors
from streamdag.metadata.watermarks import to_json_text
from streamdag.model.config.diagnostics import KeyPath
from streamdag.storage.addresses import is_http_url
from streamdag.storage.credentials import register_credential
from streamdag.storage.http_client import (
    SUCCESS_STATUSES,
    HttpClient,
    HttpRequest,
    HttpResponse,
    HttpStatusError,
    RetryPolicy,
)

MAX_PAGES = 10_000
MAX_RETRY_DELAY_SECONDS = 300


class _Page(NamedTuple):
    records: list[Record]
    page_count: int
    record_count: object  # of all pages, if the service reports it


class APIClient(BaseMetadataProvider):
    """Retries the statuses 408, 429 and 5xx, and broken connections. An incomplete response is an error."""

    def __init__(
        self,
        *,
        base_url: str,
        api_key: str,
        workspace_id: str,
        enable_cache: bool = True,
        timeout: float = 30.0,
        max_retries: int = 3,
        retry_backoff: float = 1.0,
        page_size: int = 200,
        max_workers: int = 8,
        eager_prefetch: bool = False,
    ) -> None:
        api_key = api_key.strip()
        if not re.fullmatch(r"[!-~]+", api_key):
            raise MetadataError("`api_key` must be non-empty ASCII without spaces.", code="invalid-parameter")
        if not (is_http_url(base_url) and re.fullmatch(r"\w+://[^\s/@?#]+(/[^\s@?#]*)?", base_url)):
            message = "The API's URL must have the form https://host/path, without credentials or a query."
            raise MetadataError(message, code="invalid-parameter")
        self._workspace_url = f"{base_url.rstrip('/')}/workspaces/{_quote_segment(workspace_id)}"
        self._retry_policy = RetryPolicy(max(0, max_retries), retry_backoff, MAX_RETRY_DELAY_SECONDS)
        self._page_size = max(1, page_size)
        self._max_workers = max(1, max_workers)
        register_credential(api_key)
        self._headers = {"X-API-Key": api_key}
        self._client = HttpClient(timeout)
        super().__init__(enable_cache=enable_cache, eager_prefetch=eager_prefetch)

    def close(self) -> None:
        super().close()
        self._client.close()

    def _fetch_connections(self) -> list[Record]:
        return self._fetch_all_pages("connections")

    def _fetch_connection(self, connection_id: str) -> list[Record]:
        return self._fetch_object(f"connections/{_quote_segment(connection_id)}")

    def _fetch_dataflows(self) -> list[Record]:
        return self._fetch_all_pages("dataflows")

    def _fetch_dataflow(self, dataflow_id: str) -> list[Record]:
        return self._fetch_object(f"dataflows/{_quote_segment(dataflow_id)}")

    def _fetch_schema_hints(self) -> list[Record]:
        return self._fetch_all_pages("schema-hints")

    def get_watermark(self, dataflow_id: str) -> str | None:
        path = f"watermarks/{_quote_segment(dataflow_id)}"
        with convert_errors(WatermarkError):
            records = self._fetch_object(path)
        if not records:
            return None
        if "current_value" not in records[0].values:
            message = f"The response of {self._build_url(path)} has no `current_value`."
            raise WatermarkError(message, code="invalid-response")
        return to_json_text(records[0].values["current_value"])

    def update_watermark(
        self, dataflow_id: str, watermark_value: str, *, job_id: str | None = None, dataflow_run_id: str | None = None
    ) -> None:
        body = {"current_value": watermark_value, "job_id": job_id, "dataflow_run_id": dataflow_run_id}
        with convert_errors(WatermarkError):
            self._send_request(f"watermarks/{_quote_segment(dataflow_id)}", json_body=body)

    def _fetch_object(self, path: str) -> list[Record]:
        """Return a list of the record at `path`, which is empty if the record does not exist."""
        if (content := self._send_request(path, is_optional=True)) is None:
            # A wrong base URL, or a proxy without a backend, also responds with 404; then this request raises.
            self._fetch_page("connections", 1)
            return []
        body = self._parse_object(content, path)
        values = body["data"] if isinstance(body.get("data"), dict) else body
        return _exclude_deleted([Record(values, partial(_format_location, self._build_url(path)))])

    def _fetch_all_pages(self, path: str) -> list[Record]:
        pages = [self._fetch_page(path, 1)]
        executor = ThreadPoolExecutor(self._max_workers)
        try:
            pages += executor.map(partial(self._fetch_page, path), range(2, pages[0].page_count + 1))
        finally:
            executor.shutdown(cancel_futures=True)
        if not _are_pages_consistent(pages, id_key=f"{path.replace('-', '_').removesuffix('s')}_id"):
            raise MetadataError(
                f"The pages of {self._build_url(path)} are inconsistent. If the list was being edited, try again.",
                code="inconsistent-pages",
            )
        return _exclude_deleted([record for page in pages for record in page.records])

    def _fetch_page(self, path: str, page_number: int) -> _Page:
        query = urlencode({"page": page_number, "page_size": self._page_size})
        body = self._parse_object(self._send_request(path, query=query), path)
        location = f"{self._build_url(path)}, page {page_number}"
        match body:
            case {"data": list(items), "pagination": {"page": page, "total_pages": int(page_count)} as pagination} if (
                page == page_number and page_count >= (1 if items else 0) and all(type(item) is dict for item in items)
            ):
                if page_count > MAX_PAGES:
                    message = f"{location}: a list may have at most {MAX_PAGES:,} pages. Increase `page_size`."
                    raise MetadataError(message, code="limit-exceeded")
                records = [
                    Record(item, partial(_format_location, f"{location}, item {number}"))
                    for number, item in enumerate(items, 1)
                ]
                return _Page(records, page_count, pagination.get("total"))
        raise MetadataError(
            f"{location}: the response must have `data`, and `pagination` with this `page` and `total_pages`.",
            code="invalid-response",
        )

    def _parse_object(self, content: bytes | None, path: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(content or b""), dict):
                return body
        raise MetadataError(f"The response of {self._build_url(path)} is not a JSON object.", code="invalid-response")

    def _send_request(
        self, path: str, *, query: str = "", json_body: object = None, is_optional: bool = False
    ) -> bytes | None:
        """GET `path` and return the body, or PUT `json_body` to it. Return None for a 404 if `is_optional`."""
        if self._client.is_closed:
            raise MetadataError("The APIClient is closed.", code="provider-closed")
        name = self._build_url(path)
        url = f"{name}?{query}" if query else name
        try:
            if json_body is None:
                return self._client.send(HttpRequest(name, url, headers=self._headers), _read_body, self._retry_policy)
            headers = {**self._headers, "Content-Type": "application/json"}
            request = HttpRequest(name, url, "PUT", headers, json.dumps(json_body).encode())
            return self._client.send(request, lambda response: None, self._retry_policy, SUCCESS_STATUSES)
        except StreamdagError as error:
            status = error.status if isinstance(error, HttpStatusError) else None
            if is_optional and status == 404:
                return None
            advice = " Check the API key." if status in (401, 403) else ""
            raise MetadataError(f"{error}{advice}", code=error.code) from None

    def _build_url(self, path: str) -> str:
        return f"{self._workspace_url}/{path}"


def _are_pages_consistent(pages: list[_Page], id_key: str) -> bool:
    """Return False if the list changed between the requests, so that records may be missing or duplicated."""
    first_page = pages[0]
    records = [record for page in pages for record in page.records]
    ids = [str(record.values[id_key]) for record in records if record.values.get(id_key) is not None]
    return (
        all(len(page.records) == len(first_page.records) for page in pages[:-1])
        and (len(pages) == 1 or bool(pages[-1].records))
        and all(
            (page.page_count, page.record_count) == (first_page.page_count, first_page.record_count) for page in pages
        )
        and first_page.record_count in (None, len(records))
        and len(set(ids)) == len(ids)
    )


def _read_body(response: HttpResponse) -> bytes:
    return b"".join(response.iterate_body())


def _exclude_deleted(records: list[Record]) -> list[Record]:
    return [record for record in records if not record.values.get("deleted_at")]


def _quote_segment(name: str) -> str:
    """Escape `name` as one segment of a URL's path. `quote` alone would leave `..` unchanged."""
    return quote(name, safe="") if name.strip(".") else name.replace(".", "%2E")


def _format_location(record_location: str, key_path: KeyPath) -> str:
    return f"{record_location}, at {'.'.join(map(str, key_path))}" if key_path else record_location
