import gzip
import io
import threading
import time
import zlib
from compression import zstd
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from streamdag.storage import http_store
from streamdag.storage.http_client import SUCCESS_STATUSES, HttpClient, HttpRequest, RetryPolicy
from streamdag.storage.input_tracker import digest_value
from support.content_codings import ENCODERS
from support.project import dump, raises_error, step

BODY = b"id\n" + b"".join(b"%d\n" % index for index in range(2000))
MONDAY = "Mon, 06 Jan 2025 10:00:00 GMT"
TUESDAY = "Tue, 07 Jan 2025 10:00:00 GMT"


class ScriptedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append(
            SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        )
        responses = self.server.responses
        status, headers, content = responses.pop(0) if len(responses) > 1 else responses[0]
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()  # with no Content-Length, only the coding shows that a body is truncated
        self.wfile.write(content)

    do_POST = do_GET


@pytest.fixture
def start_server():
    """Start a server that sends `responses` in order, and repeats the last."""
    servers = []

    def start(*responses):
        server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler)
        server.responses = list(responses)
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def delays(monkeypatch):
    recorded_delays = []
    monkeypatch.setattr(time, "sleep", recorded_delays.append)
    return recorded_delays


def download_body(url, headers=None):
    file = io.BytesIO()
    http_store.download_file(url, "t.csv", file, headers, is_planning=False)
    return file.getvalue()


@pytest.mark.parametrize("status", [201, 202, 203, 204, 206, 300, 302, 304, 400])
def test_only_the_body_of_a_200_response_is_data(start_server, status):
    server = start_server((status, {}, b""))
    with raises_error("http-status", "t.csv", status):
        download_body(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize("status", [404, 410])
def test_missing_url_is_not_found(start_server, status):
    with raises_error("not-found", "t.csv", status):
        download_body(start_server((status, {}, b"")).url)


@pytest.mark.parametrize(
    ("coding", "content"),
    [
        *((coding, encode(BODY)) for coding, encode in ENCODERS.items()),
        ("X-GZIP", gzip.compress(BODY[:9]) + gzip.compress(b"") + gzip.compress(BODY[9:])),
        ("zstd", zstd.compress(BODY[:9]) + zstd.compress(BODY[9:])),
        ("deflate", zlib.compress(BODY, wbits=-zlib.MAX_WBITS)),
        ("deflate, identity, gzip", gzip.compress(zlib.compress(BODY))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_coding_is_decoded_and_must_be_complete(start_server, delays, coding, content):
    truncated_response = (200, {"Content-Encoding": coding}, content[:-1])
    assert download_body(start_server(truncated_response, (200, {"Content-Encoding": coding}, content)).url) == BODY
    with raises_error("incomplete-body", "t.csv"):
        download_body(start_server(truncated_response).url)


@pytest.mark.parametrize(
    ("headers", "content"),
    [
        *(({"Content-Encoding": label}, BODY) for label in ("ISO-8859-1", "windows-1252", "binary", "text/csv")),
        ({"Content-Encoding": "gzip, charset=UTF-8"}, gzip.compress(BODY) + b"\r\n\0"),
        ({"Content-Range": f"bytes 0-{len(BODY) - 1}/{len(BODY)}"}, BODY),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_complete_body_with_nonstandard_headers_is_accepted(start_server, headers, content):
    assert download_body(start_server((200, headers, content)).url) == BODY


@pytest.mark.parametrize(
    ("headers", "content", "code", "detail"),
    [
        ({"Content-Range": "bytes 0-3/99"}, BODY[:4], "incomplete-body", "bytes 0-3/99"),
        ({"Content-Encoding": "gzip"}, gzip.compress(BODY) + b"\n\x1f", "incomplete-body", "gzip"),
        ({"Content-Encoding": "gzip"}, gzip.compress(BODY) + b"Fatal error", "incomplete-body", "gzip"),
        ({"Content-Encoding": "base64"}, BODY, "unsupported", "'base64'"),
    ],
    ids=["range", "member", "text", "base64"],
)
def test_partial_or_encoded_200_response_is_rejected(start_server, delays, headers, content, code, detail):
    with raises_error(code, "t.csv", detail):
        download_body(start_server((200, headers, content)).url)


def test_non_ascii_etag_is_compared_without_a_conditional_request(start_server):
    server = start_server((200, {"ETag": '"é"'}, BODY))
    assert not http_store.has_changed(server.url, "t.csv", http_store.download_file(server.url, "t.csv", None))


def test_unknown_coding_and_short_body_are_rejected(start_server, delays):
    with raises_error("unsupported", "Content-Encoding 'compress'"):
        download_body(start_server((200, {"Content-Encoding": "compress"}, BODY)).url)
    with raises_error("connection-failed", "t.csv"):
        download_body(start_server((200, {"Content-Length": "99999"}, BODY)).url)


def test_gz_file_keeps_exactly_one_compression(start_server, delays):
    file = gzip.compress(BODY)
    for coding, content in [("gzip", file), ("gzip", gzip.compress(file)), ("zstd", zstd.compress(file)), ("", file)]:
        assert download_body(start_server((200, {"Content-Encoding": coding}, content)).url + "/t.csv.gz") == file
    with raises_error("incomplete-body", "gzip"):
        download_body(start_server((200, {"Content-Encoding": "gzip"}, file[:-3])).url + "/t.csv.gz")


def test_declared_compression_may_arrive_as_the_content_coding(project, start_server):
    server = start_server((200, {"Content-Encoding": "gzip"}, gzip.compress(b"a\n1\n")))
    project.run(step("load", from_=f"{server.url}/export", name="t", compression="gz"), dump())
    assert project.read_output() == "a\n1\n"


@pytest.mark.parametrize(
    ("status", "headers", "expected_delay"),
    [
        (408, {}, 0.25),
        (500, {"Retry-After": "soon"}, 0.25),
        (429, {"Retry-After": "7"}, 7),
        (503, {"Date": MONDAY, "Retry-After": "Mon, 06 Jan 2025 10:01:30 GMT"}, 90),
        (503, {"Date": MONDAY, "Retry-After": "Mon Jan  6 10:00:09 2025"}, 9),
        (503, {"Retry-After": MONDAY}, 0),
    ],
)
def test_retry_waits_for_retry_after(start_server, delays, status, headers, expected_delay):
    assert download_body(start_server((status, headers, b"wait"), (200, {}, BODY)).url) == BODY
    assert delays == [expected_delay]


def test_retry_after_beyond_the_limit_fails_immediately(start_server, delays):
    server = start_server((429, {"Retry-After": formatdate(time.time() + 86_400, usegmt=True)}, b""))
    with raises_error("http-status", "429", "300 s") as raised:
        download_body(server.url)
    raised.match(r"86,[34]\d\d s")
    server.responses = [(503, {"Retry-After": "6"}, b"")]
    with raises_error("http-status", "503", " 6 s", " 5 s"):
        http_store.has_changed(server.url, "t.csv", {"etag": '"1"'})
    assert (delays, len(server.requests)) == ([], 2)


def test_credentials_follow_only_same_origin_redirects(start_server):
    origin = start_server()
    other_origin = start_server()
    redirects = [(302, {"Location": url}, b"") for url in ("/a", f"{origin.url}/b", other_origin.url)]
    origin.responses = [*redirects, (200, {}, BODY)]
    other_origin.responses = [(307, {"Location": f"{origin.url}/back"}, b"")]
    assert download_body(origin.url.replace("//", "//ann:p%40ss@"), {"X-Key": "k", "Cookie": "c=1"}) == BODY
    received = [
        [request.headers[name] for name in ("Authorization", "X-Key", "Cookie")]
        for request in (*origin.requests, *other_origin.requests)
    ]
    assert received == [["Basic YW5uOnBAc3M=", "k", "c=1"]] * 3 + [[None] * 3] * 2


def test_redirect_loop_is_an_error(start_server):
    with raises_error("too-many-redirects", "20"):
        download_body(start_server((302, {"Location": "/"}, b"")).url)


@pytest.mark.parametrize(
    ("status", "expected_methods"),
    [(303, ["POST", "GET", "GET"]), *((status, ["POST"] * 3) for status in (301, 302, 307, 308))],
)
def test_only_303_turns_a_post_into_a_get(start_server, delays, status, expected_methods):
    server = start_server((status, {"Location": "/next"}, b""), (503, {}, b""), (204, {}, b""))
    with HttpClient(5) as client:
        request = HttpRequest("hook", server.url, "POST", body=b"{}")
        assert client.send(request, lambda response: response.status, RetryPolicy(1, 0, 1), SUCCESS_STATUSES) == 204
    expected_requests = [(method, b"{}" if method == "POST" else b"") for method in expected_methods]
    assert [(request.method, request.body) for request in server.requests] == expected_requests


@pytest.mark.parametrize(
    ("before", "after", "is_changed"),
    [
        ({"Last-Modified": TUESDAY}, {"Last-Modified": MONDAY}, True),
        ({"Last-Modified": MONDAY}, {"Last-Modified": MONDAY, "ETag": '"1"'}, False),
        ({"ETag": '"1"', "Last-Modified": MONDAY}, {"ETag": '"1"', "Last-Modified": TUESDAY}, False),
        ({"ETag": '"1"'}, {"ETag": 'W/"1"'}, False),
        ({"ETag": 'W/"1"'}, {"ETag": 'W/"2"'}, True),
        ({"ETag": 'W/"1"', "Last-Modified": MONDAY}, {"ETag": 'W/"1"', "Last-Modified": MONDAY}, False),
        ({"ETag": 'W/"1"', "Last-Modified": MONDAY}, {"ETag": 'W/"1"', "Last-Modified": TUESDAY}, True),
        ({"ETag": '"1"'}, {}, True),
    ],
)
def test_validators_are_compared_for_equality(start_server, before, after, is_changed):
    server = start_server((200, before, BODY), (200, after, BODY))
    version = http_store.download_file(server.url, "t.csv", None, is_planning=False)
    assert http_store.has_changed(server.url, "t.csv", version) == is_changed
    assert "If-Modified-Since" not in server.requests[1].headers


def test_versions_of_release_0_1_0_compare_as_unchanged(start_server):
    response = (200, {"ETag": 'W/"1"', "Last-Modified": MONDAY}, BODY)
    server = start_server(response)
    assert http_store.download_file(server.url, "t.csv", None) == {"etag": 'W/"1"'}
    assert not http_store.has_changed(server.url, "t.csv", {"etag": 'W/"1"'})
    server.responses = [(302, {"Location": "/v1.csv?signature=new"}, b""), (304, {}, b"")]
    assert not http_store.has_changed(
        server.url, "t.csv", {"etag": '"1"', "target": digest_value(("127.0.0.1", "/v1.csv"))}
    )
