"""A file that a dump copies is checked against the schema that is published with it."""

import pytest

from support.project import dump, step

pytestmark = pytest.mark.fused

SCHEMA = {
    "fields": [{"name": "id", "type": "integer", "constraints": {"minimum": 1}}, {"name": "v"}],
    "primaryKey": "id",
}


def test_copied_file_is_published_unchanged_only_if_it_is_valid(project):
    steps = [step("add_resource", name="t", url="t.csv", path="t.csv", schema=SCHEMA), dump()]
    valid_text = "id;v\n01;a\n2;b\n"
    project.write("t.csv", valid_text)
    project.run(*steps)
    invalid_texts = {
        "cast-failed": "id,v\nx,a\n",
        "constraint-violated": "id,v\n0,a\n",
        "key-violated": "id,v\n1,a\n1,b\n",
        "header-mismatch": "code,name\n1,a\n",
    }
    for code, text in invalid_texts.items():
        project.write("t.csv", text)
        assert f"[{code}]" in project.run(*steps, status=1)
    assert project.read_output() == valid_text
