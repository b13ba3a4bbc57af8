"""Run small pipelines on streamdag and on dpp, and check that both write the same data.

Each file in cases/ maps names to cases. A case has these keys:

    pipeline   The steps, which write under out/. `- NAME: PARAMETERS` is short for `run` and `parameters`.
    upstream   The steps of a pipeline `./upstream` that it depends on.
    files      Inputs that no step names. Those that a step names are copied from inputs/ or binary_inputs.py.
    differs    The difference in docs/from-dpp.md that the case demonstrates. The outputs must then differ.

Any other key, such as `environment`, is copied to the spec.
"""

import argparse
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import binary_inputs
import yaml
from output_diff import describe_differences

COMPARE_DIRECTORY = Path(__file__).parent.resolve()
sys.path.append(str(COMPARE_DIRECTORY.parent))
from harness import DATA_DIRECTORY, STREAMDAG, install_dpp  # noqa: E402

INPUTS_DIRECTORY = COMPARE_DIRECTORY / "inputs"
CACHE_DIRECTORY = DATA_DIRECTORY / "compare"  # dpp's outputs, by the digest of the project
TIMEOUT_SECONDS = 120
PASSING_STATUSES = {"same", "listed"}


class RunError(Exception):
    """The failure of a benchmarked command. The exception's arguments are the lines to print."""


def expand_step(step):
    if "run" in step or "flow" in step:
        return step
    [(name, parameters)] = step.items()
    return {"run": name, "parameters": parameters or {}}


def serialize_spec(case):
    pipelines = {}
    settings = {key: value for key, value in case.items() if key not in ("upstream", "files", "differs")}
    if "upstream" in case:
        pipelines["upstream"] = {"pipeline": [expand_step(step) for step in case["upstream"]]}
        settings["dependencies"] = [{"pipeline": "./upstream"}]
    if "pipeline" in case:
        pipelines["main"] = settings | {"pipeline": [expand_step(step) for step in case["pipeline"]]}
    return yaml.safe_dump(pipelines, sort_keys=False)


def collect_project_files(case):
    """Map the name of each file in the project of `case` to its bytes, or to a function that writes it."""
    spec_text = serialize_spec(case)
    files = {"pipeline-spec.yaml": spec_text.encode()} if "pipeline" in case else {}
    referenced_stems = {*re.findall(r"[\w-]+", spec_text), *(name.split(".")[0] for name in case.get("files", []))}
    text_inputs = {
        str(path.relative_to(INPUTS_DIRECTORY)): path.read_bytes()
        for path in sorted(INPUTS_DIRECTORY.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    inputs = text_inputs | binary_inputs.WRITERS
    return files | {name: content for name, content in inputs.items() if re.split("[./]", name)[0] in referenced_stems}


def compute_project_digest(files):
    # A workbook contains its creation time, so a generated file is represented by its generator's code and input.
    generator_bytes = Path(binary_inputs.__file__).read_bytes() + binary_inputs.SALES_PATH.read_bytes()
    contents = {name: generator_bytes if callable(content) else content for name, content in files.items()}
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def write_project(files, directory):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if callable(content):
            content(path)
        else:
            path.write_bytes(content)


def run_project(executable, files, directory):
    """Write `files` to `directory`, run every pipeline with `executable`, and return the output directory."""
    output_directory = directory / "out"
    output_directory.mkdir(parents=True)
    write_project(files, directory)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("DPP_", "STREAMDAG_"))}
    environment |= {
        "PATH": f"{executable.parent}{os.pathsep}{environment['PATH']}",
        "PYTHONPATH": str(directory / "site"),
        "PYTHONUTF8": "1",
    }
    with subprocess.Popen(
        [executable, "run", "all"],
        cwd=directory,
        env=environment,
        start_new_session=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            log, _ = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            log = f"Timed out after {TIMEOUT_SECONDS} seconds"
    if process.returncode or not any(output_directory.iterdir()):
        raise RunError(f"{executable.name} failed", *log.strip().splitlines()[-10:])
    return output_directory


def check_case(dpp_path, case):
    """Return the status of `case`, and the lines that explain it."""
    files = collect_project_files(case)
    expected_directory = CACHE_DIRECTORY / compute_project_digest(files)
    with tempfile.TemporaryDirectory() as temporary_directory:
        try:
            if not expected_directory.exists():
                dpp_directory = run_project(dpp_path, files, Path(temporary_directory, "dpp"))
                partial_directory = expected_directory.with_suffix(".partial")
                shutil.copytree(dpp_directory, partial_directory, dirs_exist_ok=True)
                partial_directory.rename(expected_directory)
            actual_directory = run_project(STREAMDAG, files, Path(temporary_directory, "streamdag"))
        except RunError as error:
            return "FAILED", error.args
        differences = list(describe_differences(expected_directory, actual_directory))
    if "differs" not in case:
        return "DIFFERENT" if differences else "same", differences
    if differences:
        return "listed", [case["differs"]]
    return "FAILED", [f"The outputs are equal, but must differ: {case['differs']}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[""], help="run only the cases whose names contain one of these")
    substrings = parser.parse_args().names
    cases = {
        f"{path.stem}/{name}": case
        for path in sorted((COMPARE_DIRECTORY / "cases").glob("*.yaml"))
        for name, case in yaml.safe_load(path.read_bytes()).items()
        if any(substring in f"{path.stem}/{name}" for substring in substrings)
    }
    if not cases:
        parser.error(f"no case name contains any of {substrings}")
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    status_counts = Counter()
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(partial(check_case, install_dpp()), cases.values())
        for name, (status, lines) in zip(cases, results, strict=True):
            status_counts[status] += 1
            print(f"{status:<10}{name}", *lines, sep="\n" + " " * 12, flush=True)
    print(f"{len(cases)} pipelines:", ", ".join(f"{count} {status}" for status, count in status_counts.most_common()))
    return 0 if status_counts.keys() <= PASSING_STATUSES else 1


if __name__ == "__main__":
    sys.exit(main())
