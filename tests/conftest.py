import os
import shutil

import pytest

from support.project import Project
from support.servers import (
    Database,
    WebServer,
    create_postgresql_database,
    find_postgresql_directory,
    run_postgresql_server,
    run_redis_server,
)


def pytest_addoption(parser):
    parser.addoption(
        "--fuse", action="store_true", help="swap the modes: fuse in the tests that are not marked `fused`"
    )


@pytest.fixture
def project(tmp_path, request):
    project = Project(tmp_path / "project")
    if bool(request.node.get_closest_marker("fused")) != request.config.getoption("--fuse"):
        project.environment["STREAMDAG_FUSE"] = "1"
    return project


@pytest.fixture(scope="session")
def redis_host(tmp_path_factory):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
    with run_redis_server(tmp_path_factory.mktemp("redis")) as host:
        yield host


@pytest.fixture(params=["sqlite", "redis"])
def stateful(request, project):
    """A project on each state store in turn."""
    if request.param == "redis":
        project.environment["DPP_REDIS_HOST"] = request.getfixturevalue("redis_host")
    return project


@pytest.fixture(scope="session")
def postgresql():
    if not find_postgresql_directory():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with run_postgresql_server() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, project):
    """An empty database of each type in turn, which is the project's DPP_DB_ENGINE."""
    url = f"sqlite:///{project / 'data.db'}"
    if request.param == "postgresql":
        url = create_postgresql_database(request.getfixturevalue("postgresql"))
    project.environment["DPP_DB_ENGINE"] = url
    return Database(url)


@pytest.fixture
def web():
    with WebServer() as server:
        yield server
        server.shutdown()
