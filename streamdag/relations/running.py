"""Running a relation graph as pipelines: one for each relation, and one that dumps the package.

The pipelines are a separate project under .streamdag/. Each reads its pickled plan from a file, a tracked input.
"""

import copyreg
import operator
import os
import pickle
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import cloudpickle
import polars as pl

from streamdag import api
from streamdag.process.locks import FileLock, hold_lock
from streamdag.process.user_paths import is_user_path
from streamdag.relations.column_origins import find_column_origins
from streamdag.relations.export import validate_output_paths
from streamdag.relations.graph import RelationGraph
from streamdag.relations.relation import Call, Relation, Source, substitute_relations
from streamdag.relations.resources import get_output_filename, validate_no_object_columns
from streamdag.relations.steps import PackagePlan, ParquetScan, ResourcePlan, write_parquet
from streamdag.relations.stored_table import list_input_files
from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.input_tracker import digest_file, digest_value

_PACKAGE_PIPELINE = "(package)"  # `_escape_name` never returns a parenthesis
_STEP_FUNCTIONS = {"compute": "compute_relation", "gather": "gather_package"}


def _reduce_lazy_import(proxy: Any) -> tuple[Any, ...]:
    """Pickle an unresolved `lazy import`, which may be a function's global, as its value."""
    return operator.getitem, ([proxy.resolve()], 0)


# polars pickles functions with its own pickler, so the reducer must be global.
copyreg.pickle(types.LazyImportType, _reduce_lazy_import)


def run_graph(graph: RelationGraph, out: str | os.PathLike[str], options: dict[str, Any]) -> api.Outcomes:
    working_directory = Path(options.pop("root", ".")).resolve()
    output_directory = working_directory / out
    if not graph.relations and not graph.assets:
        raise ValueError("The DAG is empty. Add a relation before calling `run`.")
    filenames = [*(_get_dump_path(graph, name) for name in graph.relations), DESCRIPTOR_FILE]
    validate_output_paths((output_directory / name for name in filenames), list_input_files(graph.relations.values()))
    project_name = digest_value(os.path.relpath(output_directory, working_directory))[:16]
    root = working_directory / ".streamdag" / "relations" / project_name
    (root / "plans").mkdir(parents=True, exist_ok=True)
    with hold_lock(FileLock(root)):
        writer = _PlanWriter(root, working_directory)
        definitions = {}
        for name in graph.list_computed_relations():
            plan = _build_relation_plan(graph, name, writer.write_source)
            ref_names = graph.relations[name].get_ref_names()
            definitions[_escape_name(name)] = writer.build_pipeline("compute", name, plan, ref_names)
        package_plan = _build_package_plan(graph)
        definition = writer.build_pipeline("gather", _PACKAGE_PIPELINE, package_plan, set(package_plan.column_origins))
        definition["pipeline"].append({"run": "dump_to_path", "parameters": {"out-path": str(output_directory)}})
        writer.remove_unused_files()
        return api.run({**definitions, _PACKAGE_PIPELINE: definition}, root=root, **{"dirty": True, **options})


def _get_dump_path(graph: RelationGraph, name: str) -> str:
    """Return the path, relative to the output directory, that the dump writes the relation `name` to."""
    if not (resource := graph.get_stored_resource(name)):
        return get_output_filename(name)
    path = PurePosixPath(resource.path if isinstance(resource.path, str) and "://" not in resource.path else "")
    return str(path.with_suffix(".csv")) if path.name else f"{name}.csv"


def _escape_name(name: str) -> str:
    """Return a pipeline name for `name`, without the characters that are special in a selector."""
    return re.sub(r"[^\w.-]|^\.", lambda match: f"={ord(match[0]):x}=", name)


def _build_relation_plan(
    graph: RelationGraph, name: str, write_source: Callable[[pl.LazyFrame], ParquetScan]
) -> ResourcePlan | list[Relation]:
    if resource := graph.get_stored_resource(name):
        return ResourcePlan(resource.to_resolved_descriptor(), resource._base)
    copies: dict[int, Relation] = {}
    for subrelation in graph.relations[name].list_subrelations():
        match node := subrelation.node:
            case Source(read_frame):
                validate_no_object_columns(name, read_frame())
                node = Source(write_source(read_frame()))
            case Call(function, arguments, options):
                node = Call(function, *substitute_relations((arguments, options), lambda operand: copies[id(operand)]))
        copies[id(subrelation)] = Relation(node)
    # Each operand precedes its users in this list, so that pickle does not recurse through a long chain.
    return list(copies.values())


def _build_package_plan(graph: RelationGraph) -> PackagePlan:
    resources = []
    column_origins = {}
    for name in graph.relations:
        resource = graph.get_stored_resource(name)
        resources.append(ResourcePlan(graph.get_declared_descriptor(name), resource._base if resource else None))
        if not resource:
            column_origins[name] = find_column_origins(graph, name)
    resources += [ResourcePlan(asset.to_resolved_descriptor(), asset._base) for asset in graph.assets.values()]
    return PackagePlan(graph.properties, resources, column_origins)


def _build_python_path() -> str:
    """Return the caller's own directories in `sys.path`, as a function in a plan may belong to one of its modules."""
    directories = dict.fromkeys(os.path.abspath(entry) for entry in sys.path if os.path.isdir(entry or "."))
    return os.pathsep.join(directory for directory in directories if is_user_path(directory + os.sep))


class _PlanWriter:
    """Writes the input files of the generated project in `root`."""

    def __init__(self, root: Path, working_directory: Path) -> None:
        self._root = root
        self._working_directory = working_directory
        self._used_paths: set[Path] = set()

    def build_pipeline(self, step_name: str, name: str, plan: Any, upstream_names: set[str]) -> dict[str, Any]:
        """Write `plan`, and return the definition of a pipeline whose step `step_name` runs it."""
        path = self._root / "plans" / f"{digest_value((step_name, name))[:8]}-{_escape_name(name)[:60]}"
        try:
            content = cloudpickle.dumps(plan)
        except (TypeError, RuntimeError, pickle.PicklingError) as error:
            raise ValueError(f"Relation {name!r} cannot be pickled for its process: {error}") from None
        if not path.exists() or path.read_bytes() != content:
            path.write_bytes(content)
        self._used_paths |= {path, ParquetScan.for_result(self._root, name).path}
        function_name = _STEP_FUNCTIONS[step_name]
        working_directory = os.path.relpath(self._working_directory, self._root)
        step = {
            "run": step_name,
            "code": f"from streamdag.relations.steps import {function_name}; {function_name}()",
            "parameters": {"plan": path.name, "name": name, "working_directory": working_directory},
        }
        return {
            "pipeline": [step],
            "keep_versions": 0,
            "dependencies": [{"pipeline": f"./{_escape_name(upstream)}"} for upstream in sorted(upstream_names)],
            "environment": {"PYTHONPATH": _build_python_path()},
        }

    def write_source(self, frame: pl.LazyFrame) -> ParquetScan:
        """Write `frame` to a file that is named for its digest, as only its content shows whether it has changed."""
        temporary_path = self._root / "plans" / "source.tmp"
        write_parquet(frame, temporary_path)
        path = temporary_path.with_name(f"{digest_file(temporary_path)}.parquet")
        if path.exists():
            temporary_path.unlink()
        else:
            temporary_path.replace(path)
        self._used_paths.add(path)
        return ParquetScan(path)

    def remove_unused_files(self) -> None:
        for path in {*self._root.glob("plans/*"), *self._root.glob("results/*")} - self._used_paths:
            path.unlink()
