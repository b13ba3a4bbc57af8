import pytest

from support.metadata_fixtures import MetadataService, store_in_database, store_in_file, store_in_service
from support.servers import create_postgresql_database


@pytest.fixture
def service():
    with MetadataService() as server:
        yield server
        server.shutdown()


@pytest.fixture
def store_metadata(request):
    """A function that stores a project's metadata in `backend`, and returns a function that opens the provider."""

    def store_in_backend(project, content, backend):
        if backend == "api":
            return store_in_service(project, content, request.getfixturevalue("service"))
        if backend == "sqlite":
            return store_in_database(project, content, f"sqlite:///{project / 'metadata.db'}")
        if backend == "postgresql":
            url = create_postgresql_database(request.getfixturevalue("postgresql"))
            return store_in_database(project, content, url)
        return store_in_file(project, content, backend)

    return store_in_backend
