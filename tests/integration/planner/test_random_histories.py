"""Random edits, deletions, failures and kills. After each, `run dirty` must run exactly the pipelines that changed.

STREAMDAG_TEST_SEEDS and STREAMDAG_TEST_ROUNDS make it a longer campaign.
"""

import os
import random
import shutil
import time

import psutil
import pytest

from support.project import Project, dump, load, step

# Each pipeline's files, and its upstream. `reader` reads its upstream from user code, and is first in the spec.
SOURCES = {
    "reader": ["u.csv", "lookup.py"],
    "base": ["t.csv"],
    "left": ["suffix.py", "helper.py", "lookup.txt"],
    "right": [],
}
UPSTREAM = {"reader": ["left"], "base": [], "left": ["base"], "right": ["base"]}
ORDER = ["base", "left", "right", "reader"]


class ProjectModel:
    def __init__(self, project, rng):
        self.project = project
        self.rng = rng
        self.row_limits = dict.fromkeys(ORDER, 9)
        self.last_builds = {}  # the inputs and the outputs of each pipeline's last success
        for name in ("t.csv", "u.csv", "lookup.py", "suffix.py", "helper.py", "lookup.txt"):
            self.edit_file(name)
        project.write_row_script("faulty", "if os.path.lexists('FAULT'): exec(os.readlink('FAULT'))")
        self.write_spec()

    def edit_file(self, name):
        """Draw from few values, so that an edit often restores an earlier one or changes nothing downstream."""
        value, dropped = self.rng.choices("xy", k=2)
        if name == "suffix.py":
            self.project.write_row_script(
                "suffix", f"import helper; row['v'] += helper.A + open('lookup.txt').read() + {value!r}"
            )
        elif name == "lookup.py":
            self.project.write_row_script("lookup", f"row['v'] += open('left/t.csv').read().split()[1]  # {value}")
        else:
            table = f"v,dropped\n{value},{dropped}\n"
            self.project.write(name, {"helper.py": f"A = {value!r}", "lookup.txt": value}.get(name, table))

    def write_spec(self):
        def load_package(url):
            return step("load_resource", url=url, resource="t")

        steps = {
            "reader": [load("u"), step("lookup")],
            "base": [load(), step("delete_fields", fields=["dropped"])],
            "left": [load_package("dependency://./base"), {**step("suffix"), "cache": True}, step("faulty")],
            "right": [load_package("base/datapackage.json")],
        }
        self.project.write_pipelines(
            **{name: [*steps[name], step("printer", num_rows=self.row_limits[name]), dump(name)] for name in steps}
        )

    def read_outputs(self, name, project=None):
        return {path.name: data for path, data in (project or self.project).read_files(name).items()}

    def read_inputs(self, name):
        files = [(self.project / file).read_bytes() for file in SOURCES[name]]
        upstream = [self.read_outputs(upstream_name) for upstream_name in UPSTREAM[name]]
        # `reader` reads one file, and `right` the descriptor too.
        return (
            files,
            self.row_limits[name],
            [outputs.get("t.csv") if name == "reader" else outputs for outputs in upstream],
        )

    def apply_random_change(self):
        rng = self.rng
        name = rng.choice(ORDER)
        change_type = rng.choice(["edit", "edit", "edit", "spec", "output", "cache"])
        if change_type == "edit":
            self.edit_file(rng.choice([file for files in SOURCES.values() for file in files]))
        elif change_type == "spec":
            self.row_limits[name] = rng.choice([8, 9])
            self.write_spec()
        elif files := sorted(self.project.read_files(name if change_type == "output" else ".cache")):
            rng.choice([os.unlink, lambda path: path.write_text("corrupt")])(rng.choice(files))

    def run_dirty(self, fault=None):
        """Run the dirty pipelines, and compare the status of each with the model."""
        earlier_outputs = {name: self.read_outputs(name) for name in ORDER}
        if fault:
            (self.project / "FAULT").symlink_to(fault)
        process = self.project.start("run", "dirty", "--concurrency", self.rng.choice("12"))
        output = process.communicate()[0]
        (self.project / "FAULT").unlink(missing_ok=True)
        has_failed = False
        for name in ORDER:
            has_changed = self.last_builds.get(name) != (self.read_inputs(name), earlier_outputs[name])
            has_changed |= bool(fault) and name == "left"  # it tests whether FAULT exists
            must_run = has_changed and not (has_failed and name == "reader")
            assert (f"RUNNING ./{name}" in output) == must_run or not self.last_builds.get(name), (name, output)
            if must_run and fault and name == "left":
                assert (process.returncode, self.read_outputs(name)) == (1, earlier_outputs[name])
                has_failed = True
            elif must_run:
                self.last_builds[name] = (self.read_inputs(name), self.read_outputs(name))
        assert has_failed or process.returncode == 0, output

    def kill_run(self):
        """Start a run and kill it after a random delay.

        The model then trusts the plan on which pipelines finished. The comparison with a full run verifies that.
        """
        process = self.project.start("run", "dirty")
        time.sleep(self.rng.uniform(0.15, 0.8))
        descendants = psutil.Process(process.pid).children(recursive=True)
        for target in [process, *self.rng.choice([[], descendants])]:
            if target is process or target.is_running():
                target.kill()
        process.communicate()
        psutil.wait_procs(descendants, timeout=3)
        plan = self.project.get_dirty_reasons()
        for name in ORDER:
            if all(reason.startswith("waits on") for reason in plan.get(f"./{name}", [])):
                self.last_builds[name] = (self.read_inputs(name), self.read_outputs(name))

    def assert_equals_full_run(self):
        directory = self.project.root.with_name("fresh")
        shutil.rmtree(directory, ignore_errors=True)
        reference = Project(shutil.copytree(self.project.root, directory, ignore=shutil.ignore_patterns(".*", *ORDER)))
        reference.run_command("run", "base,left,right")
        reference.run_command("run", "reader")
        assert [self.read_outputs(name) for name in ORDER] == [self.read_outputs(name, reference) for name in ORDER]
        assert (self.project.get_dirty_reasons(), self.project.list_temporary_files()) == ({}, [])


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMDAG_TEST_SEEDS", 1))))
def test_run_dirty_runs_exactly_the_changed_pipelines(stateful, seed):
    rng = random.Random(f"{seed} {'DPP_REDIS_HOST' in stateful.environment}")
    model = ProjectModel(stateful, rng)
    model.run_dirty()
    for _ in range(int(os.environ.get("STREAMDAG_TEST_ROUNDS", 12))):
        for _ in range(rng.randint(1, 3)):
            model.apply_random_change()
        fault = rng.choice([None, None, "kill", "1 / 0", "os.kill(os.getpid(), 9)"])
        if fault == "kill":
            model.kill_run()
        elif fault:
            model.run_dirty(fault)
        model.run_dirty()
        model.assert_equals_full_run()
