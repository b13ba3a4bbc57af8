import pytest

from support.in_process import InProcessProject


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return InProcessProject(tmp_path)
