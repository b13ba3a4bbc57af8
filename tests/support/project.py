"""A project in a temporary directory, used as a user would: through files and the command."""

import csv
import json
import os
import pickle
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent, indent

import pytest
import yaml

from streamdag.errors import StreamdagError
from support import fork_client

REPOSITORY = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("streamdag")
csv.field_size_limit(sys.maxsize)


def step(run, **parameters):
    """Return a step's definition. A trailing underscore is removed from each parameter, as in `from_`."""
    return {"run": run, "parameters": {key.rstrip("_"): value for key, value in parameters.items()}}


def load(name="t", **parameters):
    return step("load", from_=f"{name}.csv", name=name, **parameters)


def set_types(**fields):
    return step(
        "set_types",
        types={
            name: {"type": properties} if isinstance(properties, str) else properties
            for name, properties in fields.items()
        },
    )


def dump(path="out", **parameters):
    return step("dump_to_path", **{"out-path": path}, **parameters)


def assert_error(output, code, *values):
    """Assert that a command's `output` reports the error `code`, and names each of `values`."""
    __tracebackhide__ = True
    assert f"[{code}]" in output, output
    for value in values:
        assert str(value) in output, output


@contextmanager
def raises_error(code, *values):
    """Assert that the block raises a StreamdagError with `code`, whose message names each of `values`."""
    __tracebackhide__ = True
    with pytest.raises(StreamdagError) as raised:
        yield raised
    assert raised.value.code == code, f"{raised.value.code}: {raised.value}"
    for value in values:
        assert str(value) in str(raised.value), raised.value


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} seconds."
        time.sleep(0.01)


class Project:
    def __init__(self, root):
        self.root = root
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("DPP_", "STREAMDAG_"))
        }
        self.always_spawns = False  # for tests of start-up or imports: no command uses the fork server
        self._command_count = 0
        root.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, content):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def write_script(self, name, source):
        self.write(f"{name}.py", dedent(source))
        return step(name)

    def write_row_script(self, name, body):
        """Write a dpp-style step that runs `body` for each `row`, whose position is `index`."""
        imports = "import os, signal, time\nfrom datapackage_pipelines.wrapper import process\n"
        function = f"def process_row(row, index, spec, _, parameters, stats):\n{indent(dedent(body).strip(), '    ')}\n"
        return self.write_script(name, f"{imports}{function}    return row\nprocess(process_row=process_row)\n")

    def write_package(self, directory, *resources):
        self.write(f"{directory}/datapackage.json", json.dumps({"name": directory, "resources": resources}))

    def write_pipelines(self, directory=".", **definitions):
        """Write a spec. Each of `definitions` is a list of steps, or a complete definition."""
        spec = {
            name: {"pipeline": definition} if isinstance(definition, list) else definition
            for name, definition in definitions.items()
        }
        self.write(f"{directory}/pipeline-spec.yaml", yaml.safe_dump(spec, sort_keys=False))

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
        return subprocess.Popen([COMMAND, *arguments], cwd=self.root, env=self.environment, **options)

    def run_command(self, *arguments, status=0, **options):
        self._command_count += 1
        is_forkable = not self.always_spawns and options in ({}, {"stderr": subprocess.DEVNULL})
        if is_forkable and fork_client.can_fork(self.root, self.environment, self._command_count):
            exit_status, output = fork_client.run_forked(
                [COMMAND, *arguments], self.root, self.environment, with_stderr=not options, timeout=120
            )
        else:
            process = self.start(*arguments, **options)
            output = process.communicate(timeout=120)[0]
            exit_status = process.returncode
        assert exit_status == status, output
        return output

    def run_json(self, *arguments, status=0):
        return json.loads(self.run_command(*arguments, "--json", status=status, stderr=subprocess.DEVNULL))

    def run(self, *steps, status=0, **keys):
        """Write `steps` and `keys` as the pipeline ./p, run it, and return the output."""
        self.write_pipelines(p={"pipeline": list(steps), **keys})
        return self.run_command("run", "./p", "--verbose", status=status)

    def run_failing(self, *steps, **keys):
        before = self.read_files()
        output = self.run(*steps, status=1, **keys)
        assert self.read_files() == before
        return output

    def get_dirty_reasons(self, *selector):
        """Return the reasons of each dirty pipeline, by id."""
        return {entry["id"]: entry["reasons"] for entry in self.run_json("plan", *selector) if entry["dirty"]}

    def run_for_statuses(self, *arguments, status=0):
        """Run, and return the status of each pipeline that was not clean, by id."""
        results = self.run_json("run", *arguments, status=status)
        return {result["id"]: result["status"] for result in results if result["status"] != "clean"}

    def write_counting_script(self, name, body=""):
        """Write a step that counts its runs, for `count_runs`."""
        return self.write_row_script(
            name, f"if not index: open({str(self.root.parent / name)!r}, 'a').write('.')\n{body}"
        )

    def count_runs(self, name):
        return (self.root.parent / name).stat().st_size if (self.root.parent / name).exists() else 0

    def transform_csv(self, text, *steps, **parameters):
        """Load the CSV `text`, run `steps`, and return the dumped CSV."""
        self.write("t.csv", text)
        self.run(load(**parameters), *steps, dump())
        return self.read_output()

    def collect_rows(self, *steps, resource=None):
        """Return the rows that `steps` send, as a following dpp-style step receives them."""
        source = """
            import pickle
            from datapackage_pipelines.wrapper import ingest, spew
            _, package, resources = ingest()
            tables = {rows.spec["name"]: (rows.spec, [dict(row) for row in rows]) for rows in resources}
            with open("../rows.pickle", "wb") as file: pickle.dump(tables, file)
            spew({"resources": []}, [])
        """
        self.output = self.run(*steps, self.write_script("keep_rows", source))
        tables = pickle.loads((self.root.parent / "rows.pickle").read_bytes())
        self.resource, rows = tables[resource or list(tables)[-1]]
        self.fields = {field["name"]: field["type"] for field in self.resource["schema"]["fields"]}
        return rows

    def run_expecting_error(self, text, *steps, **parameters):
        self.write("t.csv", text)
        return self.run_failing(load(**parameters), *steps, dump())

    def read_output(self, name="t", directory="out"):
        return (self / directory / f"{name}.csv").read_bytes().decode().replace("\r\n", "\n")

    def read_descriptor(self, directory="out"):
        return json.loads((self / directory / "datapackage.json").read_bytes())

    def read_schema(self, name="t"):
        return next(resource["schema"] for resource in self.read_descriptor()["resources"] if resource["name"] == name)

    def read_types(self, name="t"):
        return [field["type"] for field in self.read_schema(name)["fields"]]

    def read_files(self, directory="out"):
        return {path: path.read_bytes() for path in (self / directory).rglob("*") if path.is_file()}

    def list_temporary_files(self):
        return [*self.root.rglob(".streamdag-*"), *self.root.glob(".streamdag/**/runs/*")]

    def assert_valid(self, directory="out"):
        import frictionless

        report = frictionless.Package(str(self / directory / "datapackage.json")).validate()
        assert report.valid, report.flatten(["type", "message"])[:5]
