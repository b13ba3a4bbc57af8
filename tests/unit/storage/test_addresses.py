import pytest

from streamdag.storage.addresses import expand_address, resolve_package_path, split_zip_member, validate_package_path
from support.project import raises_error


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("data.ZIP#a/b.csv", ("data.ZIP", "a/b.csv")),
        ("https://h/data.zip?v=1#b.csv", ("https://h/data.zip?v=1", "b.csv")),
        ("report#1.csv", ("report#1.csv", "")),
    ],
)
def test_only_a_zip_archive_has_a_member(location, expected):
    assert split_zip_member(location) == expected


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("package", "package/t.csv"),
        ("package/datapackage.json", "package/t.csv"),
        ("package.zip#root/datapackage.json", "package.zip#root/t.csv"),
        ("https://h/package", "https://h/package/t.csv"),
        ("https://h/package/datapackage.json", "https://h/package/t.csv"),
    ],
)
def test_package_path_is_relative_to_the_descriptor(location, expected):
    assert resolve_package_path(location, "t.csv") == expected


@pytest.mark.parametrize("path", ["/t.csv", "~/t.csv", "a/../../t.csv", "a\\..\\t.csv", "s3://b/t.csv", ["t.csv"]])
def test_path_outside_the_package_is_rejected(path):
    with raises_error("unsafe-path", "Resource 't'", repr(path)):
        validate_package_path(path, "Resource 't'")


@pytest.mark.parametrize("address", ["env://SOURCE", "{secret.SOURCE}", "https://h/t.csv?key={secret.SOURCE}"])
def test_unset_variable_is_named(address):
    with raises_error("missing-variable", "SOURCE"):
        expand_address(address, {})
