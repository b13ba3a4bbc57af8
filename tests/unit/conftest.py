import pytest

from support.in_process import InProcessProject


@pytest.fixture
def in_process(tmp_path):
    return InProcessProject(tmp_path / "project")
