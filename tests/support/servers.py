"""Real servers on the loopback address, for tests."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

lazy import psutil

from support.project import wait_until

PASSWORD = "s3cret"


def is_alive(process):
    """Return whether the psutil `process` exists, and is not a zombie."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def run_redis_server(directory, *settings, port=None):
    port = port or find_free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", directory, *settings]
    with subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: _is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_postgresql_directory():
    """Return the directory of the server's programs, which Debian does not put on the PATH."""
    initdb_path = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return initdb_path and Path(initdb_path).resolve().parent


@contextmanager
def run_postgresql_server():
    with create_postgresql_cluster() as run_server, run_server() as url:
        yield url


@contextmanager
def create_postgresql_cluster():
    """Yield a context manager that runs a server on the same data each time, and stops it as in a crash."""
    program_directory = find_postgresql_directory()
    port = find_free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, **user)
        options = {"cwd": directory, "stdout": subprocess.DEVNULL, **user}
        initdb_options = [
            "-D",
            "data",
            "-U",
            "tester",
            "--pwfile=password",
            "-A",
            "password",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run([program_directory / "initdb", *initdb_options], check=True, **options)
        server_command = [
            program_directory / "postgres",
            "-D",
            "data",
            "-F",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]

        @contextmanager
        def run_server():
            with subprocess.Popen(server_command, stderr=subprocess.DEVNULL, **options) as process:
                try:
                    ready_command = [program_directory / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                    wait_until(lambda: not subprocess.run(ready_command).returncode)
                    yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}"
                finally:
                    process.send_signal(signal.SIGQUIT)

        yield run_server


def create_postgresql_database(server_url):
    """Create an empty database with a random name, and return its URL."""
    name = f"d{os.urandom(6).hex()}"
    Database(f"{server_url}/postgres")(f"create database {name}")
    return f"{server_url}/{name}"


class Database:
    """A test database. Calling it with a statement returns the rows."""

    def __init__(self, url):
        import sqlalchemy

        self.url = url
        self.is_sqlite = url.startswith("sqlite")
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT")

    def __call__(self, statement):
        with self.engine.connect() as connection:
            result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return list(map(tuple, result)) if result.returns_rows else None


@contextmanager
def run_s3_server():
    """Run a mock S3 server, and yield the environment variables that direct a client to it."""
    port = find_free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: _is_listening(port))
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": "testing",
                "AWS_SECRET_ACCESS_KEY": "testing",
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        finally:
            process.kill()


class WebServer(ThreadingHTTPServer):
    """Serves `pages`, which maps a path to a body and headers. It records each request and response status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}
        self.failures = []  # error statuses for the next requests, last first
        self.authorization = None  # the header's required value
        self.paths = []
        self.request_headers = []
        self.posts = []
        self.statuses = []
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(204)
        self.end_headers()

    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        server.request_headers.append(self.headers)
        body, headers = server.pages.get(self.path.partition("?")[0], (None, {}))
        is_unmodified = "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]
        status = server.failures.pop() if server.failures else 404 if body is None else 304 if is_unmodified else 200
        status = 401 if server.authorization and self.headers["Authorization"] != server.authorization else status
        status = 302 if "Location" in headers else status
        server.statuses.append(status)
        data = (body.encode() if isinstance(body, str) else body) if status == 200 else b""
        self.send_response_only(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
