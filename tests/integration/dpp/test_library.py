"""The base classes of dumpers, formatters and loaders that projects import from dpp."""

import pytest

from support.project import assert_error, load, set_types, step
from support.servers import Database

pytestmark = pytest.mark.fused

UPLOADER = """
import os, shutil
from datapackage_pipelines.lib.dump.to_path import PathDumper

class Uploader(PathDumper):
    def handle_resource(self, resource, spec, parameters, datapackage):
        return super().handle_resource((row for row in resource if row["a"] != "0"), spec, parameters, datapackage)

    def finalize(self):
        assert not os.path.exists("../offline")
        shutil.copytree(self.out_path, "../uploaded", dirs_exist_ok=True)

Uploader()()
"""


def test_finalize_runs_only_after_output_is_published(project):
    uploader = {**project.write_script("upload", UPLOADER), "parameters": {"out-path": "out"}}
    project.write("t.csv", "a\n0\nx\n")
    project.run_failing(load(), uploader, set_types(a="integer"))
    assert not (project / "../uploaded").exists()
    project.write("../offline", "")
    assert_error(project.run(load(), uploader, status=1), "user-code", "published", "`finalize`")
    [reason] = project.get_dirty_reasons()["./p"]
    assert "`finalize`" in reason
    (project / "../offline").unlink()
    project.run_command("run", "dirty")
    assert (
        project.read_output(directory="../uploaded"),
        project.get_dirty_reasons(),
        project.list_temporary_files(),
    ) == ("a\nx\n", {}, [])


def test_failed_finalize_is_not_retried_after_append(project):
    project.write("t.csv", "a\n1\n")
    project.write("../offline", "")
    table = step("dump_to_sql", engine="sqlite:///x.db", tables={"t": {"resource-name": "t", "mode": "append"}})
    uploader = {**project.write_script("upload", UPLOADER), "parameters": {"out-path": "out"}}
    counter = project.write_counting_script("counter")
    project.run(load(), counter, table, uploader, retries=1, status=1)
    assert project.count_runs("counter") == 1
    assert Database(f"sqlite:///{project / 'x.db'}")("select a from t") == [(1,)]


def test_custom_dumpers_receive_files_and_rows(project):
    source = """
    import shutil
    from datapackage_pipelines.lib.dump.dumper_base import DumperBase, FileDumper

    class CopyingDumper(FileDumper):
        def write_file_to_output(self, filename, path):
            shutil.copy(filename, "sent-" + path)

    class CountingDumper(DumperBase):
        def handle_resource(self, resource, spec, parameters, datapackage):
            for row in resource:
                self.inc_attr(self.stats, "sent.rows", 1)
                yield row
    """
    project.write("t.csv", "a\n1\n")
    project.write_script("dumpers", source)
    output = project.run(
        load(), *({"code": f"import dumpers; dumpers.{name}()()"} for name in ("CopyingDumper", "CountingDumper"))
    )
    assert project.read_output("sent-t", ".") == "a\n1\n"
    assert '"sent": {"rows": 1}' in output


def test_file_formatter_writes_output_and_is_tracked(project):
    source = """
    from datapackage_pipelines.lib.dump.file_formats import CSVFormat

    class TextFormat(CSVFormat):
        def prepare_resource(self, resource):
            resource.update(path=resource["name"] + ".txt", format="txt")
        def initialize_file(self, file, headers):
            return file
        def write_transformed_row(self, writer, row, fields):
            writer.write(" ".join(row.values()) + ";")
    """
    project.write_script("formats", source)
    project.write("t.csv", "a,b\n1.50,31/01/2020\n")
    project.run(
        load(), step("dump.to_path", out_path="out", format="txt", **{"file-formatters": {"txt": "formats.TextFormat"}})
    )
    assert (project / "out/t.txt").read_text() == "1.50 31/01/2020;"
    project.write_script("formats", source + "# edited")
    assert project.get_dirty_reasons() == {"./p": ["formats.py changed"]}


def test_resource_loader_subclass_edits_parameters_and_package(project):
    source = """
    from datapackage_pipelines.cli import cli
    from datapackage_pipelines.lib.load_resource import ResourceLoader
    from datapackage_pipelines.utilities.stat_utils import STATS_DPP_KEY

    class Loader(ResourceLoader):
        def process_datapackage(self, package):
            package.descriptor["resources"][0]["schema"]["fields"][0]["type"] = "integer"
            package.commit()
            return package

    loader = Loader()
    loader.parameters["url"] = "other/datapackage.json"
    loader()
    """
    project.write("other/u.csv", "a\n01\n2\n")
    project.write_package("other", {"name": "u", "path": "u.csv", "schema": {"fields": [{"name": "a"}]}})
    loader = {**project.write_script("loader", source), "parameters": {"resource": "u", "limit-rows": 1}}
    assert (project.transform_csv("b\nx\n", loader), project.read_output("u")) == ("b\nx\n", "a\n1\n")
