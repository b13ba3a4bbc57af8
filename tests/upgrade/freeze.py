"""`make fixtures COMMIT=…`: have a commit's own code write the fixtures of its version."""

import argparse
import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

from upgrade import scenario
from upgrade.archives import FIXTURES, configure_servers, configure_sqlite, pack_project

from support.project import REPOSITORY, Project
from support.servers import WebServer, run_postgresql_server, run_redis_server

# SIGKILL for the runner after its first database has committed, and before any other target has.
_KILL_HOOK = """
import itertools, os, signal, sqlalchemy
commit_numbers = itertools.count(1)
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "commit")
def kill_before_second_commit(connection):
    if next(commit_numbers) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
"""


def export_commit(commit, directory):
    """Lay out the commit's packages in `directory` as an installation has them."""
    content = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit, "streamdag", "processors"])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(directory)
    (directory / "processors").rename(directory / "streamdag/processors")


def run_scenario(project, web):
    """Run every pipeline, and leave the journal of a killed run. Return the pipelines' ids."""
    scenario.write_specs(project)
    scenario.write_padded(project, ["padded", *(f"{day}T00:00:00+00:00" for day in scenario.DAYS)])
    scenario.write_killed(project, 1)
    scenario.serve_values(project, web, 2)
    scenario.write_values(project, 2)
    for order_count in (2, 3):
        scenario.write_orders(project, order_count)
        project.run_command("run", "dirty")
    scenario.write_killed(project, 2)
    project.write("../hook/sitecustomize.py", _KILL_HOOK)
    project.environment["PYTHONPATH"] += f":{project.root.parent / 'hook'}"
    pipeline_ids = [entry["id"] for entry in project.run_json("plan")]
    assert "killed by signal 9" in project.run_command("run", "./killed", status=1)
    return pipeline_ids


def freeze_commit(commit, directory):
    export_commit(commit, directory / "code")
    with WebServer() as web, run_redis_server(directory) as redis_host, run_postgresql_server() as postgresql_url:
        for variant in ("sqlite", "redis"):
            project = Project(directory / variant / "project")
            project.always_spawns = True
            project.environment |= {"PYTHONPATH": str(directory / "code"), "PYTHONDONTWRITEBYTECODE": "1"}
            if variant == "sqlite":
                configure_sqlite(project)
            else:
                configure_servers(project, redis_host, postgresql_url)
            version = project.run_command("--version").split()[-1]
            archive_path = FIXTURES / version / f"{variant}.tar.xz"
            pack_project(project, run_scenario(project, web), archive_path)
            print(archive_path.relative_to(REPOSITORY))
        web.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    with tempfile.TemporaryDirectory() as temporary_directory:
        freeze_commit(parser.parse_args().commit, Path(temporary_directory).resolve())
