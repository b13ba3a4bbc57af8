import os

from streamdag.storage.object_store import download_file, has_changed


def test_older_validator_is_a_change(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("a\n")
    version = download_file(path.as_uri(), "t.csv", None)
    assert not has_changed(path.as_uri(), "t.csv", version)
    os.utime(path, (1, 1))
    assert has_changed(path.as_uri(), "t.csv", version)
