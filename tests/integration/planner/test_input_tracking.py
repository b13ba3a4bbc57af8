import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import pytest

from streamdag.process.seccomp import get_architecture_name
from support.project import COMMAND, assert_error, dump, load, step, wait_until

pytestmark = [pytest.mark.fused, pytest.mark.skipif(not get_architecture_name(), reason="needs seccomp notifications")]

# A filter with a listener makes the kernel refuse a second one, as it does inside another streamdag's step.
RUN_UNDER_FILTER = """
import os, sys
from streamdag.process.seccomp import ARCHITECTURES, get_architecture_name, install_filter
os.set_inheritable(install_filter(ARCHITECTURES[get_architecture_name()], {}), True)
os.execv(sys.argv[1], sys.argv[1:])
"""
PROGRAM_OUTPUT = """printf '{"package": {"resources": []}}\\n{"end": {}}\\n'"""


def write_lookup(project, body, name="lookup"):
    """Write a step that runs `body` once."""
    project.write("t.csv", "a\n1\n")
    return project.write_row_script(name, body)


def write_files(project, *names, content="v\n1\n"):
    for name in names:
        project.write(name, content)


def insert_row(path):
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        database.executescript("create table if not exists t (v); insert into t values (1)")


def get_reasons(project):
    return set(project.get_dirty_reasons().get("./p", []))


def install_distribution(directory, name, module, version):
    shutil.rmtree(next(directory.glob(f"{name}-*"), directory / "missing"), ignore_errors=True)
    (directory / f"{name}-{version}.dist-info").mkdir(parents=True)
    (directory / f"{name}-{version}.dist-info/RECORD").write_text(f"{module}.py,,\n")
    (directory / f"{module}.py").write_text("")


def test_files_that_native_code_reads_are_inputs(project):
    body = """
    import duckdb, polars, pyarrow.csv, pyarrow.dataset, pyarrow.fs, sqlite3, threading
    thread = threading.Thread(target=pyarrow.csv.read_csv, args=["arrow.csv"]); thread.start(); thread.join()
    pyarrow.dataset.dataset("parts").to_table()
    pyarrow.fs.LocalFileSystem().get_file_info(["sized.txt", "absent.txt"])
    duckdb.sql("select * from 'duck*.csv'").fetchall()
    polars.sql("select * from read_csv('polars.csv')").collect()
    sqlite3.connect(":memory:").execute("attach ? as other", ["other.db"]).execute("select * from other.t")
    polars.select(a=1).write_csv("own.csv"); polars.read_csv("own.csv")
    """
    csv_names = ("arrow.csv", "duck1.csv", "polars.csv")
    write_files(project, *csv_names, "parts/_unread", "sized.txt", "unread.txt")
    pyarrow.parquet.write_table(pa.table({"v": [1]}), project / "parts/a.parquet")
    insert_row(project / "other.db")
    project.run(load(), {**write_lookup(project, body), "inputs": ["t.csv"]}, dump())
    write_files(project, *csv_names, "own.csv")
    project.write("unread.txt", "edited")
    assert get_reasons(project) == set()
    write_files(project, *csv_names, "duck2.csv", "parts/b.parquet", content="v\n2\n")
    insert_row(project / "other.db")
    assert get_reasons(project) == {
        *(f"{name} changed" for name in (*csv_names, "other.db")),
        *(f"{name} is new" for name in ("duck2.csv", "parts/b.parquet")),
    }


def test_own_database_and_archived_source_are_not_inputs(project):
    body = "os.path.exists('own.db'), os.listdir('.'), os.rename('t.csv', 'done.csv')"
    target = step("dump_to_sql", engine="sqlite:///own.db", tables={"t": {"resource-name": "t", "mode": "append"}})
    project.run(load(), step("sort", sort_by="{a}"), write_lookup(project, body), target)
    assert get_reasons(project) == set()


def test_status_depends_on_what_the_call_reveals(project):
    body = """
    import pathlib, pyarrow.fs
    os.path.exists("tested"), pathlib.Path("absent").exists(), os.path.isdir("directory"), os.path.exists("out/t.csv")
    os.path.getsize("sized"), pathlib.Path("dated").stat(), pathlib.Path("link").resolve()
    [entry.stat().st_mtime for entry in os.scandir("scanned")], open("scanned/a").read()
    pyarrow.fs.LocalFileSystem().get_file_info("native")
    try: os.lstat("absent")
    except FileNotFoundError as error: assert error.filename == "absent"
    os.mkdir("removed"); os.chdir("removed"); os.rmdir("../removed"); assert os.path.isdir("/") and os.stat(".")
    """
    write_files(project, "tested", "sized", "dated", "native", "scanned/a", "directory/a")
    (project / "link").symlink_to("tested")
    project.run(load(), write_lookup(project, body), dump())
    write_files(project, "tested", "sized", "directory/b", "unrelated", content="v\n2\n")
    project.root = shutil.move(project.root, project.root.with_name("moved"))
    assert get_reasons(project) == set()
    write_files(project, "absent", "sized", content="longer")
    write_files(project, "dated", "native", "scanned/a")
    shutil.rmtree(project / "directory")
    (project / "link").unlink()
    (project / "link").symlink_to("sized")
    assert get_reasons(project) == {
        *(f"{name} changed" for name in ("sized", "dated", "native", "scanned/a", "link")),
        *("absent is new", "directory was deleted"),
    }


def test_variables_are_tracked_through_copies_and_views(project):
    keys = """
    import string
    copy = os.environ.copy()
    dict(os.environ)["A"], copy.get("B"), {**os.environ}.get("CI_JOB_ID"), os.environb.get(b"C")
    string.Template("$D").safe_substitute(os.environ)
    """
    items = "{name: value for name, value in os.environ.items() if name.startswith('APP_')}"
    project.write_pipelines(
        p=[load(), write_lookup(project, keys), dump()], q=[load(), write_lookup(project, items, "items")]
    )
    project.environment |= {"A": "1", "APP_TOKEN": "a-long-secret-value"}
    project.run_command("run", "dirty")
    assert b"a-long-secret-value" not in (project / ".streamdag/state.db").read_bytes()
    project.environment |= {"PWD": "/other", "SHLVL": "9", "GITHUB_RUN_ID": "7"}
    assert project.get_dirty_reasons() == {}
    names = ("A", "B", "C", "D", "CI_JOB_ID")
    project.environment |= dict.fromkeys((*names, "APP_MODE"), "2")
    reasons = project.get_dirty_reasons()
    assert set(reasons["./p"]) == {f"the variable {name} changed" for name in names}
    assert len(reasons["./q"]) == 1


def test_imported_distributions_are_tracked_by_version(project):
    libraries = project.root.parent / "site-packages"
    for name, module in {"py_rates": "rates", "unused": "unused"}.items():
        install_distribution(libraries, name, module, "1.0")
    (libraries / "loose.py").write_text("")
    body = "import rates, loose, yaml\ntry: import optional\nexcept ImportError: pass"
    project.run(load(), write_lookup(project, body), dump(), environment={"PYTHONPATH": str(libraries)})
    install_distribution(libraries, "unused", "unused", "2.0")
    install_distribution(libraries, "duckdb", "other", "0.1")
    assert get_reasons(project) == set()
    for name, module in {"py_rates": "rates", "optional": "optional", "PyYAML": "preloaded"}.items():
        install_distribution(libraries, name, module, "2.0")
    (libraries / "loose.py").write_text("# edited")
    assert get_reasons(project) == {
        *(f"the version of {name} changed" for name in ("py_rates", "optional", "pyyaml")),
        f"{libraries}/loose.py changed",
    }


def test_settings_of_an_imported_library_and_a_download_cache_are_inputs(project):
    libraries = project.root.parent / "site-packages"
    install_distribution(libraries, "settings", "settings", "1.0")
    (libraries / "settings.py").write_text(
        "import os, pathlib\nos.getenv('RATE'), dict(os.environ), os.environ.copy()\n"
        "pathlib.Path('rates.txt').read_text()"
    )
    body = """
    import settings
    if not os.path.exists("cached.txt"): open("cached.txt", "w").close()
    open("cached.txt").read()
    """
    write_files(project, "rates.txt")
    project.environment["UNREAD"] = "1"
    project.run(load(), write_lookup(project, body), dump(), environment={"PYTHONPATH": str(libraries)})
    project.environment["UNREAD"] = "2"
    assert get_reasons(project) == set()
    write_files(project, "rates.txt", "cached.txt", content="edited")
    project.environment["RATE"] = "2"
    assert get_reasons(project) == {"rates.txt changed", "cached.txt changed", "the variable RATE changed"}


def test_step_that_fails_on_a_missing_output_is_run_again_after_its_writer(project):
    bodies = {"tested": "assert os.path.exists('out/t.csv')", "listed": "os.listdir('out')"}
    readers = {name: [load(), write_lookup(project, body, name)] for name, body in bodies.items()}
    project.write_pipelines(**readers, writer=[load(), dump()])
    project.run_command("run", "dirty")
    assert project.get_dirty_reasons() == {}


def test_native_connection_and_process_are_uncheckable(project):
    body = """
    import _socket, ctypes
    libc, connection = ctypes.CDLL(None), _socket.socket(_socket.AF_UNIX)
    address = bytes(ctypes.c_ushort(_socket.AF_UNIX)) + b"absent.sock"
    libc.connect(connection.fileno(), address, len(address)), libc.system(b"true")
    """
    project.run(load(), {**write_lookup(project, body), "inputs": ["t.csv"]})
    assert {reason.partition(",")[0] for reason in get_reasons(project)} == {
        "lookup opened a socket",
        "lookup started a process",
    }


def test_native_read_of_an_unpublished_file_fails(project):
    reader = write_lookup(project, "import pyarrow.csv; pyarrow.csv.read_csv('out/t.csv')")
    assert_error(project.run_failing(load(), dump(), reader), "unpublished-input", "out/t.csv")


def test_subprocess_has_no_filter(project):
    body = """
    import subprocess
    status = subprocess.check_output(["cat", "/proc/self/status"], text=True)
    assert os.system("cat /proc/self/status > status.txt") == 0
    row["a"] = [line for line in (status + open("status.txt").read()).splitlines() if line.startswith("Seccomp_f")]
    row["a"] = " ".join(line.split()[1] for line in row["a"])
    """
    with open("/proc/self/status") as status:
        filter_count = next(line.split()[1] for line in status if line.startswith("Seccomp_filters"))
    assert (
        project.transform_csv("a\nx\n", project.write_row_script("spawn", body))
        == f"a\n{filter_count} {filter_count}\n"
    )


def test_daemon_with_the_filter_outlives_the_run(project):
    body = """
    read_fd, write_fd = os.pipe()
    if not os.fork():
        os.setsid(); os.closerange(0, 1024)
        deadline = time.time() + 20
        while not os.path.exists("continue") and time.time() < deadline: time.sleep(0.02)
        open("done", "w").close(); os._exit(0)
    os.close(write_fd); os.read(read_fd, 1)
    """
    project.run(load(), write_lookup(project, body))
    project.write("continue", "")
    wait_until((project / "done").exists)


def test_files_that_a_program_opens_are_inputs(project):
    project.write("shell.sh", f"cat rates.txt > /dev/null; [ -e marker ]; echo 1 > own.txt; {PROGRAM_OUTPUT}")
    project.write("program.py", "import json, os; os.system('sh shell.sh')")
    write_files(project, "rates.txt", "unrelated.txt")
    project.run({"exec": f"{sys.executable} program.py", "inputs": ["unrelated.txt"]})
    write_files(project, "own.txt", "rates.txt", "new.txt")
    assert get_reasons(project) == set()
    write_files(project, "rates.txt", "marker", content="edited")
    assert get_reasons(project) == {"rates.txt changed", "marker is new"}


def test_unobserved_native_library_is_uncheckable(project):
    pure = """
    import polars, sqlite3, yaml
    open("python.txt").read(), os.path.exists("marker"), polars.read_csv("polars.csv")
    sqlite3.connect(":memory:").execute("attach 'other.db' as other").execute("select * from other.t")
    """
    native = "import polars, pyarrow.csv; polars.sql(\"select * from read_csv('polars.csv')\")"
    write_files(project, "python.txt", "polars.csv")
    project.write("shell.sh", PROGRAM_OUTPUT)
    insert_row(project / "other.db")
    project.write_pipelines(
        p=[load(), write_lookup(project, pure), step("sort", sort_by="{a}"), dump()],
        native=[load(), {**write_lookup(project, native, "native"), "inputs": ["t.csv"]}],
        program=[{"exec": "sh shell.sh", "inputs": ["shell.sh"]}],
    )
    command = [sys.executable, "-c", RUN_UNDER_FILTER, COMMAND, "run", "dirty"]
    subprocess.run(command, cwd=project.root, env=project.environment, check=True)
    reasons = project.get_dirty_reasons()
    assert [reason.partition(",")[0] for reason in reasons.pop("./native")] == [
        "native used polars SQL",
        "native used pyarrow",
    ]
    assert "cannot observe" in reasons.pop("./program")[0]
    assert reasons == {}
    write_files(project, "python.txt", "polars.csv", "marker", content="edited")
    insert_row(project / "other.db")
    assert get_reasons(project) == {
        "marker is new",
        *(f"{name} changed" for name in ("python.txt", "polars.csv", "other.db")),
    }
