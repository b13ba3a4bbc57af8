"""A user's dump that would overwrite the rows of earlier runs or other windows is rejected, as a standard one is."""

from textwrap import dedent, indent

import pytest

from support.project import assert_error, load
from support.servers import Database

WINDOWS = {"cron": "0 0 * * *", "begin": "2024-01-30", "end": "2024-02-01"}
SQL_ARGUMENTS = "engine='sqlite:///x.db', tables={'t': {'resource_name': 't', 'mode': mode}}"


def create_native_step(signature, body, **parameters):
    header = f"""
        from streamdag import OutFile, OutPath, processor
        from streamdag.processors.dump_to_path import dump_to_path
        from streamdag.processors.dump_to_sql import dump_to_sql
        @processor
        def custom_dump(package, *, {signature}):
    """
    return {"code": dedent(header) + indent(body, "    "), "parameters": parameters}


def create_flow_step(link):
    source = f"""
        from dataflows import Flow, dump_to_path, dump_to_sql, dump_to_zip
        from datapackage_pipelines import lib
        from datapackage_pipelines.lib import dump_to_path as _
        from datapackage_pipelines.utilities.flow_utils import spew_flow
        from datapackage_pipelines.wrapper import ingest
        with ingest() as context:
            spew_flow(Flow({link}), context)
    """
    return {"code": dedent(source)}


def create_dumper_step(base, members=""):
    source = f"""
        from datapackage_pipelines.lib.dump.dumper_base import FileDumper
        from datapackage_pipelines.lib.dump.to_zip import ZipDumper
        class Dumper({base}):
            {members}
            def write_file_to_output(self, filename, path):
                open("out/t.csv", "w").write(path)
        Dumper()()
    """
    return {"code": dedent(source), "parameters": {"out-file": "out/t.zip"}}


@pytest.fixture
def published(project):
    project.write("t.csv", "id\n1\n")
    project.write("out/t.csv", "earlier rows")
    project.write("out/t.zip", "earlier rows")
    return project


@pytest.mark.parametrize(
    ("annotation", "target"),
    [("OutPath", "out"), ("OutFile", "new.json"), ("OutFile | None", "out/t.csv"), ("list[OutPath] | None", ["out"])],
)
def test_declared_output_is_spec_error(published, annotation, target):
    custom_dump = create_native_step(f"target: {annotation}", "pass", target=target)
    published.write_pipelines(
        p=[load(watermark="id"), custom_dump], q={"pipeline": [load(), custom_dump], "windows": WINDOWS}
    )
    reasons = published.get_dirty_reasons()
    assert "since the watermark" in reasons["./p"][0]
    assert "Each window would overwrite" in reasons["./q"][0]


@pytest.mark.parametrize(
    "custom_dump",
    [
        create_native_step("target: str", "dump_to_path(package, out_path=target)", target="out"),
        create_native_step("mode: str", f"dump_to_sql(package, {SQL_ARGUMENTS})", mode="rewrite"),
        create_dumper_step("FileDumper"),
        create_dumper_step("ZipDumper"),
        create_flow_step("Flow(dump_to_path('out'))"),
        create_flow_step("dump_to_zip('out/t.zip')"),
        create_flow_step("dump_to_sql({'t': {'resource-name': 't'}}, engine='sqlite:///x.db')"),
        create_flow_step("lib.dump_to_path.flow({'out-path': 'out'})"),
    ],
)
def test_undeclared_overwrite_after_watermark_fails_before_writing(published, custom_dump):
    assert_error(published.run_failing(load(watermark="id"), custom_dump), "unsafe-overwrite", "watermark")
    assert Database(f"sqlite:///{published / 'x.db'}")("select name from sqlite_master") == []


@pytest.mark.parametrize(
    "custom_dump",
    [
        create_native_step("day: str", "dump_to_path(package, out_path='out')", day="${window.since}"),
        create_dumper_step("FileDumper"),
        create_flow_step("dump_to_path('out')"),
    ],
)
def test_target_shared_by_windows_fails_before_writing(published, custom_dump):
    assert_error(published.run_failing(load(), custom_dump, windows=WINDOWS), "unsafe-overwrite", "${window.since}")


def test_target_derived_from_window_is_written(published):
    body = "dump_to_path(package, out_path='days/' + day[:10].replace('-', '/'))"
    published.run(load(), create_native_step("day: str", body, day="${window.since}"), windows=WINDOWS)
    assert [published.read_output(directory=f"days/2024/01/{day}") for day in (30, 31)] == ["id\n1\n"] * 2


def test_dumps_that_retain_earlier_rows_may_follow_watermark(published):
    append = create_native_step(
        "mode: str, engine: OutFile", f"dump_to_sql(package, {SQL_ARGUMENTS})", mode="append", engine="sqlite:///x.db"
    )
    for rows in ("1\n", "1\n2\n"):
        published.write("t.csv", f"id\n{rows}")
        published.run(load(watermark="id"), append, create_dumper_step("FileDumper", "overwrites_target = False"))
    assert Database(f"sqlite:///{published / 'x.db'}")("select id from t") == [(1,), (2,)]
