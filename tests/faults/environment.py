"""A new project, or a published one whose input has changed. It is restored from a snapshot for each trial."""

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from faults import interposer, oracle, server_hooks
from faults.interposer import COMMAND_DEPTH, RUNNER_DEPTH, STEP_DEPTH
from faults.scenarios import NEW, OLD, SCENARIOS
from faults.services import PostgresqlService, RedisService

from streamdag import processors
from support import fork_client
from support.project import COMMAND, Project

_COMMAND_TIMEOUT_SECONDS = 150


class SharedResources(ExitStack):
    """The servers and the compiled interposer, which the environments of one process use in sequence."""

    def __init__(self, directory, *, uses_mounts):
        super().__init__()
        self.directory = directory.resolve()
        self.uses_mounts = uses_mounts
        self._library_path = interposer.compile_library(self.directory)

    @cached_property
    def redis(self):
        return RedisService(self, self.directory)

    @cached_property
    def postgresql(self):
        return PostgresqlService(self)

    def start_fork_server(self, module_names, hooks):
        """Start a server that has the interposer loaded, imports `module_names` and then calls `hooks`."""
        server = fork_client.ForkServer(
            (*module_names, *(f"{hook.__module__}:{hook.__name__}" for hook in hooks)),
            LD_PRELOAD=str(self._library_path),
            PYTHONPATH=str(Path(__file__).parents[1]),  # to import the hooks
        )
        self.callback(server.close)
        return server


class TrialEnvironment:
    """The environment of one scenario's trials, with its state in `store_name` (sqlite or redis).

    `overrides` replace fields of the scenario.
    """

    def __init__(self, resources, scenario_name, store_name, **overrides):
        self.name = f"{scenario_name}/{store_name}"
        self.uses_mounts = resources.uses_mounts
        self.scenario = SCENARIOS[scenario_name]._replace(**overrides)
        directory = resources.directory / f"{scenario_name}-{store_name}"
        self.project = Project(directory / "project")
        self._snapshot_directory = directory / "snapshot"
        self.temporary_directory = directory / "tmp"
        self.temporary_directory.mkdir()
        self.project.environment["TMPDIR"] = str(self.temporary_directory)
        self.services = {}
        self.redis = None
        self.postgresql = None
        if store_name == "redis":
            self.redis = self.services["redis"] = resources.redis
            self.redis.restore_snapshot({})
            self.project.environment["STREAMDAG_STATE"] = self.redis.url
        if self.scenario.uses_destination("postgresql"):
            self.postgresql = self.services["postgresql"] = resources.postgresql
            self.postgresql.drop_tables()
            self.project.environment["DPP_DB_ENGINE"] = f"{self.postgresql.url}?sslmode=disable&gssencmode=disable"

        self.scenario.write_project(self.project, NEW if self.scenario.is_first_run else OLD)
        self._server = self._start_fork_server(resources)
        if not self.scenario.is_first_run:
            self.check_output("run", "dirty")
        assert set(oracle.detect_versions(self)) == {OLD}

        self.scenario.write_project(self.project, NEW)
        _copy_tree(self.project.root, self._snapshot_directory)
        self._snapshot_records = self.redis.create_snapshot() if self.redis else None
        self.snapshot_tables = self.postgresql.create_snapshot() if self.postgresql else None
        self._baseline_calls = {}

    def _start_fork_server(self, resources):
        module_names = [
            *fork_client.list_preloaded_modules(["run"], self.project.root, self.project.environment),
            *(f"{processors.__name__}.{output.create_dump_step()['run']}" for output in self.scenario.outputs),
        ]
        hooks = [server_hooks.import_common_modules, server_hooks.install_call_labels]
        if self.scenario.uses_destination("delta"):
            hooks.append(server_hooks.import_delta_modules)
        if self.scenario.uses_destination("iceberg"):
            hooks.append(server_hooks.import_iceberg_modules)
        return resources.start_fork_server(module_names, hooks)

    def clear_directories(self):
        for directory in (self.project.root, self.temporary_directory):
            shutil.rmtree(directory)
            directory.mkdir()

    def restore_snapshot(self):
        _copy_tree(self._snapshot_directory, self.project.root)
        if self.redis:
            self.redis.restore_snapshot(self._snapshot_records)
        if self.postgresql:
            self.postgresql.restore_snapshot(self.snapshot_tables)

    def _run_command(self, *arguments, **variables):
        return self._server.run_command(
            [COMMAND, *arguments],
            self.project.root,
            self.project.environment | variables,
            with_stderr=True,
            timeout=_COMMAND_TIMEOUT_SECONDS,
        )

    def check_output(self, *arguments):
        """Run a command that must succeed, and return its output."""
        status, output = self._run_command(*arguments)
        assert status == 0, f"`streamdag {' '.join(arguments)}` failed: {output}"
        return output

    def run_pipeline(self, call_handler, *, is_fused):
        """Pass each intercepted call of a run to `call_handler`. Return the command's exit status and output."""
        return self.run_intercepted(call_handler, "run", "dirty", *(["--fuse"] if is_fused else []))

    def run_intercepted(self, call_handler, *arguments):
        with interposer.intercept_calls(call_handler) as variables:
            return self._run_command(*arguments, **variables)

    def get_baseline_calls(self, *, is_fused):
        """Return the calls of a run without a fault."""
        if is_fused not in self._baseline_calls:
            self.clear_directories()
            self.restore_snapshot()
            calls = []
            status, output = self.run_pipeline(calls.append, is_fused=is_fused)
            assert (status, set(oracle.detect_versions(self))) == (0, {NEW}), output
            self._baseline_calls[is_fused] = calls
        return self._baseline_calls[is_fused]

    def get_process_depths(self):
        """Map the pid of each process whose working directory is the project's root to its depth."""
        command_pid = self._server.command_pid
        depths = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/cwd") != str(self.project.root):
                    continue
                parent_pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
                if pid == command_pid:
                    depths[pid] = COMMAND_DEPTH
                else:
                    depths[pid] = RUNNER_DEPTH if parent_pid == command_pid else STEP_DEPTH
        return depths


def _copy_tree(source, target):
    """Preserve the hard links between outputs and retained versions, unless `target` spans several mounts."""
    if any(map(os.path.ismount, target.glob("*"))):
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        subprocess.run(["cp", "-a", f"{source}/.", target], check=True)
