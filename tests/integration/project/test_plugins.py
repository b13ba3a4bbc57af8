"""docs/example-plugin, installed with pip."""

import shutil
import subprocess
import sys

import pytest

from support.project import REPOSITORY, assert_error, dump, step
from support.servers import Database

# Its rows and its fingerprint are the text of a file, which is addressed relative to the pipeline.
NOTES_SOURCE = """
from pathlib import Path
from streamdag.connectors import source
from streamdag.formats.table import Records

class Source(source.Source):
    def get_fingerprint(self, partition):
        return Path(self.location.rpartition("@")[2]).read_text() or None

    def read_table(self, partition, request):
        return Records(self.name, [{"note": self.get_fingerprint(partition)}], request)
"""


@pytest.fixture(scope="session")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(REPOSITORY / "docs/example-plugin", directory / "source")
    (source / "fixed_width/sources/notes.py").write_text(NOTES_SOURCE)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", directory / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return directory / "site"


@pytest.fixture
def project(project, site_directory):
    project.environment["PYTHONPATH"] = str(site_directory)
    return project


def test_plugin_adds_processor_reader_and_writer(project):
    project.write("t.fwf", "id name\n7  Ann\n")
    project.run(
        step("load", from_="t.fwf", options={"widths": [3, 9]}),
        step("fixed.pad", field="id", width=3),
        dump(format="fwf"),
    )
    assert (project / "out/t.fwf").read_text() == "id        name      \n007       Ann       \n"
    assert "'fixed.pad'" in project.run_failing(step("fixed.pod"))
    assert "'width'" in project.run_failing(step("fixed.pad", field="id", widht=3))


def test_plugin_source_is_split_by_partition_and_is_clean_after_run(project):
    pad = {**step("fixed.pad", field="weekday", width=2), "split": True}
    project.run(step("load", from_="days://2023-2024", name="t"), pad, dump())
    lines = project.read_output().splitlines()
    assert (len(lines), lines[1], lines[-1]) == (732, "2023-01-01,07", "2024-12-31,02")
    assert project.get_dirty_reasons() == {}
    assert "days://2023-2024" in project.run_command("lineage")
    assert_error(project.run_failing(step("load", from_="dayz://2023-2024")), "unsupported", "dayz://")


def test_watermark_skips_loaded_partitions_of_plugin_source(project):
    append = step("dump_to_sql", engine="sqlite:///t.db", tables={"t": {"resource-name": "t", "mode": "append"}})
    steps = [step("load", from_="days://2023-2024", name="t", watermark="day"), append]
    project.run(*steps)
    assert "0 new of 0 rows read" in project.run(*steps)
    assert Database(f"sqlite:///{project / 't.db'}")("select count(*) from t") == [(731,)]


def test_plugin_source_is_dirty_when_fingerprint_changes_or_is_missing(project):
    project.environment["NOTES_PASSWORD"] = "swordfish"
    project.write("a/note.txt", "first")
    address = "notes://me:{secret.NOTES_PASSWORD}@note.txt"
    project.write_pipelines("a", p=[step("load", from_=address, name="t"), dump()])
    project.run_command("run", "./a/p")
    assert project.get_dirty_reasons() == {}
    project.write("a/note.txt", "second")
    assert list(project.get_dirty_reasons()) == ["./a/p"]
    project.run_command("run", "dirty")
    assert project.read_output(directory="a/out") == "note\nsecond\n"
    assert not any(b"swordfish" in content for content in project.read_files(".").values())
    project.write("a/note.txt", "")
    project.run_command("run", "dirty")
    assert list(project.get_dirty_reasons()) == ["./a/p"]


def test_generator_creates_pipeline(project):
    project.write("a/census.source-spec.yaml", "{title: Zoë's town, years: [2020]}")
    project.write("a/2020.csv", "people\n2\n3\n")
    [result] = project.run_json("run", "dirty")
    assert (result["id"], result["stats"]["people"], project.get_dirty_reasons()) == ("./a/zoes-town-2020", 5, {})


def test_invalid_source_spec_does_not_hide_other_pipelines(project):
    project.write("a/census.source-spec.yaml", "{title: T, years: 2020}")
    project.write("b/unknown.source-spec.yaml", "{}")
    project.write("c/census.source-spec.yaml", "{title: T, years: [1]}")
    listing = project.run_command()
    assert "$.years: 2020" in listing
    assert "datapackage_pipelines_unknown" in listing
    assert "- ./c/t-1 (*)\n" in listing
