import pytest

from streamdag.spec.yaml_file import YamlFile
from support.project import raises_error


@pytest.fixture
def write_yaml(tmp_path):
    def write_yaml(text):
        (tmp_path / "t.yaml").write_text(text)
        return YamlFile(tmp_path / "t.yaml", "t.yaml")

    return write_yaml


def test_duplicate_run_key_is_always_rejected(write_yaml):
    with raises_error("invalid-yaml", "t.yaml, line 2", "'run'"):
        write_yaml("run: a\nrun: b").load()


def test_other_duplicate_keys_are_rejected_only_on_request(write_yaml):
    file = write_yaml("name: a\nname: b")
    assert file.load() == {"name": "b"}
    with raises_error("invalid-yaml", "t.yaml, line 2", "'name'"):
        file.load(unique_keys=True)


@pytest.mark.parametrize("unique_keys", [False, True])
def test_key_may_override_a_merged_key(write_yaml, unique_keys):
    file = write_yaml("- &base {run: a}\n- {<<: *base, run: b}")
    assert file.load(unique_keys=unique_keys) == [{"run": "a"}, {"run": "b"}]


def test_location_is_that_of_the_nearest_existing_value(write_yaml):
    file = write_yaml("steps:\n- run: a\n- run: b\n  cache: true")
    assert file.describe_location(("steps", 1, "cache")) == "t.yaml, line 4"
    assert file.describe_location(("steps", 1, "absent")) == "t.yaml, line 3"
