import pytest

from support.relations import copy_sales_package


@pytest.fixture
def sales_project(project, monkeypatch):
    """A project that has the package sales/, and is the working directory."""
    copy_sales_package(project)
    monkeypatch.chdir(project.root)
    return project
