import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from support.project import assert_error, dump, load, set_types, step, wait_until


def build_csv(value):
    return "id,v\n" + "".join(f"{number},{value}\n" for number in range(3000))


@pytest.fixture
def published(stateful):
    """Return a project whose published value is 'old' and whose input value is 'new'."""
    project = stateful
    project.transform_csv(build_csv("old"))
    project.write("t.csv", build_csv("new"))
    return project


@pytest.mark.parametrize("is_after_dump", [False, True])
@pytest.mark.parametrize(
    ("fault", "code", "value"),
    [
        ("raise ValueError('boom')", "user-code", "ValueError: boom"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "process-died", "signal 9"),
        ("os._exit(0)", "process-died", "status 0"),
        ("raise SystemExit", "no-output-stream", "sending"),
    ],
)
def test_failing_step_changes_nothing(published, fault, code, value, is_after_dump):
    steps = [published.write_row_script("faulty", f"if index == 2000: {fault}"), dump()]
    output = published.run_failing(load(), *(reversed(steps) if is_after_dump else steps))
    assert_error(output, code, f"Step {3 if is_after_dump else 2}, faulty", value)
    assert not published.list_temporary_files()


def test_catching_every_exception_does_not_hide_an_interrupted_stream(published):
    suppressing = """
        from datapackage_pipelines.wrapper import ingest, spew
        _, package, resources = ingest()
        def rows():
            try:
                yield from next(resources)
            except:
                pass
        spew(package, [rows()])
    """
    exiting = published.write_row_script("exiting", "if index == 2000: os._exit(0)")
    assert "Step 2, exiting" in published.run_failing(
        load(), exiting, published.write_script("suppressing", suppressing), dump()
    )


@pytest.mark.parametrize("target", ["command", "runner"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signalled_run_leaves_no_process_or_temporary_file(published, signal_number, target):
    expected_files = published.read_files()
    stall = "import subprocess; subprocess.Popen(['sleep', '60']); open('stalled', 'w').close(); time.sleep(60)"
    published.write_pipelines(p=[load(), dump(), published.write_row_script("stall", stall)])
    command = published.start("run", "./p")
    wait_until((published / "stalled").exists)
    descendants = psutil.Process(command.pid).children(recursive=True)
    os.kill(command.pid if target == "command" else descendants[0].pid, signal_number)
    assert command.wait(10) == (1 if target == "runner" else -signal_number if signal_number == signal.SIGKILL else 130)
    assert all(process.status() == "zombie" for process in psutil.wait_procs(descendants, timeout=3)[1])
    if target == "runner":
        published.run_command()
    assert (published.read_files(), published.list_temporary_files()) == (expected_files, [])
    published.run(load(), dump())
    assert published.read_output() == build_csv("new")


@pytest.mark.parametrize("completed_moves", range(3))
def test_next_command_completes_a_crashed_publication(published, completed_moves):
    published.write("u.csv", build_csv("other"))
    published.write_pipelines(p=[load(), load("u"), dump()])
    crash = f"""
import os, sys
renames = []
def crash(event, arguments):
    if event == "os.rename" and ".streamdag-" in str(arguments[0]):
        renames.append(1)
        if len(renames) > {completed_moves}: os._exit(9)
sys.addaudithook(crash)
from streamdag.cli import main
main(["run", "./p"])"""
    assert subprocess.run([sys.executable, "-c", crash], cwd=published.root, env=published.environment).returncode == 1
    assert len(published.read_descriptor()["resources"]) == 1
    published.run_command()
    assert (published.read_output(), published.read_output("u"), published.list_temporary_files()) == (
        build_csv("new"),
        build_csv("other"),
        [],
    )
    assert published.get_dirty_reasons() == {}
    published.assert_valid()


def test_runs_of_one_pipeline_are_serialized(published):
    exclusive = "if not index: os.mkdir('busy'); time.sleep(0.3); os.rmdir('busy')"
    published.write_pipelines(p=[load(), published.write_row_script("exclusive", exclusive), dump()])
    assert [run.wait() for run in [published.start("run", "./p") for _ in range(3)]] == [0, 0, 0]
    assert published.read_output() == build_csv("new")


def test_later_step_cannot_read_a_file_that_the_run_replaces(published):
    reader = published.write_row_script("reader", "try: open('out/t.csv')\nexcept Exception: pass")
    assert_error(published.run_failing(load(), dump(), reader), "unpublished-input", "out/t.csv")
    published.run(load(), reader, dump())


@pytest.mark.parametrize("by_user_code", [False, True])
def test_source_is_never_overwritten(project, by_user_code):
    project.write("u.csv", build_csv("other"))
    reader = [
        step("load", from_="u.csv", name="t"),
        project.write_row_script("reader", "index or open('t.csv').close()"),
    ]
    project.write("t.csv", build_csv("raw"))
    output = project.run_failing(*(reader if by_user_code else [load()]), step("filter", in_=[{"id": 1}]), dump("."))
    assert_error(output, "overwrites-input", "t.csv")
    assert (project / "t.csv").read_text() == build_csv("raw")


def test_package_can_replace_itself(published):
    published.run(step("load", from_="out/t.csv"), step("filter", in_=[{"id": 1}]), dump())
    assert published.read_output() == "id,v\n1,old\n"


def test_unrelated_files_symbolic_links_and_permissions_are_preserved(published):
    published.write("out/notes.txt", "unrelated")
    (published / "out/t.csv").rename(published / "elsewhere.csv")
    (published / "out/t.csv").symlink_to("../elsewhere.csv")
    (published / "elsewhere.csv").chmod(0o600)
    published.run(load(), dump())
    assert (published / "out/notes.txt").read_text() == "unrelated"
    assert published.read_output("elsewhere", ".") == build_csv("new")
    assert (published / "elsewhere.csv").stat().st_mode & 0o777 == 0o600


def test_failed_first_run_creates_no_directory(project):
    project.write("t.csv", build_csv("x"))
    project.run_failing(load(), dump("new/out"), set_types(v="integer"))
    assert not (project / "new").exists()


def test_terminal_shows_the_row_count_and_rate_of_each_step(published):
    published.environment["TERM"] = "xterm"
    published.write_pipelines(p=[load(), published.write_row_script("slow", "time.sleep(0.0003)"), dump()])
    controller, terminal = pty.openpty()
    command = published.start("run", "./p", stdout=terminal, stderr=terminal)
    os.close(terminal)
    output = b""
    while b"SUCCESS" not in output:
        output += os.read(controller, 4096)
    assert command.wait() == 0
    assert b"3,000 rows" in output
    assert b"/s" in output
