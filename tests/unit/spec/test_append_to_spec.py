import pytest
import yaml

from streamdag.spec.serialization import append_to_spec
from support.project import raises_error

NEW_PIPELINE = "new:\n  pipeline: [{run: printer}]\n"


@pytest.mark.parametrize("original", ["# only a comment", "a: {pipeline: []}", "---\r\na: &x .nan\r\nb: *x\r\n"])
def test_existing_content_is_preserved(tmp_path, original):
    path = tmp_path / "spec.yaml"
    path.write_bytes(original.encode())
    append_to_spec(path, NEW_PIPELINE, "# heading\n")
    assert path.read_bytes().startswith(original.encode())
    assert list(yaml.safe_load(path.read_bytes())) == [*(yaml.safe_load(original) or ()), "new"]


@pytest.mark.parametrize(
    ("original", "code"),
    [
        ("{a: 1}\n", "spec-not-appendable"),
        ("  a: 1\n", "spec-not-appendable"),
        ("a: 1\n...\n", "spec-not-appendable"),
        ("a: |+\n  text\n", "spec-not-appendable"),
        ("- a\n", "spec-not-appendable"),
        ("a: [", "invalid-yaml"),
        ("new: 1", "duplicate-pipeline"),
    ],
)
def test_spec_that_cannot_be_appended_to_is_unchanged(tmp_path, original, code):
    path = tmp_path / "spec.yaml"
    path.write_text(original)
    with raises_error(code, "spec.yaml"):
        append_to_spec(path, NEW_PIPELINE, "")
    assert path.read_text() == original
