"""The rules on imports that import-linter cannot check."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.util import find_spec

import grimp
import pytest

from support.project import REPOSITORY

IMPORT_ALL = """
import importlib, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
    for library in {libraries}:
        assert library not in sys.modules, f"{{name}} imports {{library}}"
"""


def test_light_modules_import_no_data_library_indirectly():
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [contract] = [contract for contract in contracts if "polars" in contract.get("forbidden_modules", ())]
    graph = grimp.build_graph("streamdag", cache_dir=None)
    modules = [name for root in contract["source_modules"] for name in (root, *graph.find_descendants(root))]
    script = IMPORT_ALL.format(libraries=contract["forbidden_modules"])
    result = subprocess.run([sys.executable, "-c", script, *sorted(modules)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    "path",
    [
        "streamdag/api/running.py",
        "streamdag/distributed/job_process.py",
        "streamdag/distributed/worker.py",
        "streamdag/dpp/step_api.py",
        "streamdag/executor/preload.py",
        "streamdag/runtime/wrapper_relay.py",
        "tests/support/fork_client.py",
    ],
)
def test_modules_named_in_strings_exist(path):
    """No type checker reads these names, and preloading suppresses import errors."""
    nodes = ast.walk(ast.parse((REPOSITORY / path).read_bytes()))
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    names = [match[1] for text in strings if (match := re.fullmatch(r"(streamdag(?:\.\w+)+)(:\w+)?", text))]
    assert names
    assert [name for name in names if not find_spec(name)] == []


def test_import_graph_has_no_cycle():
    graph = grimp.build_graph("streamdag", cache_dir=None)
    modules = graph.modules - {"streamdag"}  # it exports the public API lazily
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules  # a cycle raises CycleError
