"""A dump of dataflows in a `flow:` step is published with the run, or the run reports that it is not."""

import zipfile

from support.project import assert_error, load, set_types


def write_flow(project, body):
    header = "import shutil\nfrom dataflows import *\ndef flow(parameters, datapackage, resources, stats):\n"
    project.write("dumping.py", f"{header}    {body}\n")
    return {"flow": "dumping"}


def test_dumps_to_files_are_staged(project):
    flow = write_flow(project, "return Flow(dump_to_zip('t.zip'), Flow(dump_to_path('out')), add_field('b', 'string'))")
    project.write("t.csv", "a\n1\n")
    assert "not staged" not in project.run(load(), flow, set_types(a="integer"))
    assert project.get_dirty_reasons() == {}
    project.write("t.csv", "a\n2\n")
    project.run(load(), flow, set_types(a="integer"), checks=[{"row_count": {"min": 2}}], status=1)
    assert (project / "out/t.csv").read_text() == "a\n1\n"
    assert zipfile.Path(project / "t.zip", "t.csv").read_text() == "a\n1\n"


def test_dump_that_later_code_may_read_is_written_at_once_and_reported(project):
    copy_zip = "finalizer(lambda: shutil.copy('t.zip', 'copy.zip'))"
    flow = write_flow(project, f"return Flow(dump_to_zip('t.zip'), {copy_zip})")
    project.write("t.csv", "a\n1\n")
    assert "ZipDumper is not staged" in project.run(load(), flow)
    assert zipfile.Path(project / "copy.zip", "t.csv").read_text() == "a\n1\n"


def test_dump_before_user_code_does_not_overwrite_a_source(project):
    project.write("t.csv", "a\n1\n")
    flow = write_flow(project, "return Flow(add_field('b', 'string'), dump_to_path('.'), finalizer(lambda: None))")
    assert_error(project.run_failing(load(), flow), "overwrites-input", "t.csv")
