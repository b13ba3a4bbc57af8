"""The members of dpp's dumper classes that subclasses use or override."""

import hashlib
import zipfile
from textwrap import dedent

import pytest

from support.project import load, step

HEADER = """
import json, os
from datapackage_pipelines.lib.dump.dumper_base import DumperBase, FileDumper
from datapackage_pipelines.lib.dump.file_formats import CSVFormat
from datapackage_pipelines.lib.dump.to_path import PathDumper
from datapackage_pipelines.lib.dump.to_zip import ZipDumper
"""
SOURCE = "at,n\n3/25/2016 9:20,1\n3/25/2016 9:21,2\n"
FIRST_ROW = "at,n\n3/25/2016 9:20,1\n"


def run_dumper(project, source, **parameters):
    project.write("t.csv", SOURCE)
    project.write("dumper.py", f"{HEADER}{dedent(source)}\nDumper()()")
    return project.run(load(), step("dumper", **{"out-path": "out", **parameters}))


@pytest.mark.parametrize(
    "source",
    [
        """
        class Dumper(PathDumper):
            def rows_processor(self, resource, *arguments):
                return super().rows_processor((row for row in resource if row["n"] == "1"), *arguments)
        """,
        """
        class Dumper(PathDumper):
            def rows_processor(self, resource, spec, temp_file, writer, fields, datapackage):
                row = next(resource)
                self.file_formatters[spec["name"]].write_row(writer, row, fields)
                yield row
                self.inc_attr(spec, self.resource_bytes, temp_file.tell())
                self.set_attr(spec, self.resource_hash, self.hash_handler(temp_file).hexdigest())
                temp_file.close()
                self.write_file_to_output(temp_file.name, spec["path"])
        """,
        """
        class FirstRow(CSVFormat):
            def write_row(self, writer, row, fields):
                if row["n"] == "1":
                    super().write_row(writer, row, fields)

        class Dumper(PathDumper):
            def prepare_datapackage(self, package, parameters):
                package = super().prepare_datapackage(package, parameters)
                assert isinstance(self.file_formatters["t"], self.file_format_handlers["csv"])
                self.file_formatters["t"] = FirstRow()
                return package
        """,
    ],
)
def test_overriding_row_writing_takes_effect(in_process, source):
    run_dumper(in_process, source)
    content = (in_process / "out/t.csv").read_bytes()
    package = in_process.read_descriptor()
    assert in_process.read_output() == FIRST_ROW
    assert (package["bytes"], package["resources"][0]["hash"]) == (len(content), hashlib.md5(content).hexdigest())
    in_process.assert_valid()


def test_counters_are_set_before_handle_datapackage(in_process):
    source = """
        class Dumper(PathDumper):
            def initialize(self, parameters):
                super().initialize(parameters)
                self.resource_hash = "digests.md5"

            def prepare_datapackage(self, package, parameters):
                super().prepare_datapackage(package, parameters)["resources"][0]["schema"]["fields"][0]["title"] = "At"
                return package

            def handle_datapackage(self, package, parameters, stats):
                counters = [self.datapackage_rowcount, self.datapackage_bytes]
                package["observed"] = [self.get_attr(package, name) for name in counters] + [len(package["hash"])]
                super().handle_datapackage(package, parameters, stats)
    """
    run_dumper(in_process, source, counters={"datapackage-rowcount": "totals.rows"})
    package = in_process.read_descriptor()
    [resource] = package["resources"]
    assert (package["observed"], package["totals"]) == ([2, resource["bytes"], 32], {"rows": 2})
    assert (len(resource["digests"]["md5"]), "hash" in resource) == (32, False)
    assert resource["schema"]["fields"][0]["title"] == "At"


def test_zip_file_takes_members_until_finalize(in_process):
    source = """
        class Dumper(ZipDumper):
            def handle_datapackage(self, *arguments):
                super().handle_datapackage(*arguments)
                self.zip_file.writestr("README", "a")

            def finalize(self):
                self.zip_file.writestr("LICENSE", "b")
                super().finalize()
    """
    run_dumper(in_process, source, **{"out-file": "out.zip"})
    assert zipfile.ZipFile(in_process / "out.zip").namelist() == ["t.csv", "datapackage.json", "README", "LICENSE"]


def test_row_dumper_reports_counters(in_process):
    source = """
        class Dumper(DumperBase):
            def handle_resource(self, resource, spec, parameters, datapackage):
                return resource
    """
    assert run_dumper(in_process, source).stats["count_of_rows"] == 2
