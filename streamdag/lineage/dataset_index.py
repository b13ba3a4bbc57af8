"""The datasets of every project that shares a store, named relative to one project, and an index over those names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from streamdag.model.database_schemes import find_database_scheme
from streamdag.model.registrations import PipelineRegistration
from streamdag.model.run_records import Success
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.registration import build_registration
from streamdag.spec.provenance import qualify_pipeline_id
from streamdag.state.repositories import State
from streamdag.storage.addresses import is_remote_file
from streamdag.storage.dataset_ids import SQLITE_PREFIX

_WINDOW_VARIABLE = re.compile(r"\$\{window\.\w+\}")
_WILDCARD = re.compile(r"[*?\[]|\$\{window\.")
_WINDOW_BOUND = re.compile(_WINDOW_VARIABLE.pattern + r"|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d\d:\d\d")


class ProjectView(NamedTuple):
    """A project that shares the store, with its ids and paths relative to `local_project`."""

    local_project: Project
    name: str | None  # None for `local_project` itself
    state: State
    registrations: dict[str, PipelineRegistration]

    def qualify_id(self, pipeline_id: str) -> str:
        return qualify_pipeline_id(self.name, pipeline_id)

    def get_root(self, pipeline_id: str) -> str:
        return self.registrations[pipeline_id].root or f"/{self.name}"

    def qualify_dataset_name(self, pipeline_id: str, dataset_name: str) -> str:
        """Convert a name in the pipeline's records to one that is relative to the root of `local_project`."""
        prefix, path = split_sqlite_prefix(dataset_name)
        if "://" in path:
            return dataset_name
        root = self.get_root(pipeline_id)
        # Two projects with the same root, as in containers, are on different file systems.
        if self.name and root == str(self.local_project.root):
            prefix += f"{self.name}:"
        return prefix + self.local_project.to_relative_path(os.path.join(root, path))


def get_local_project_view(planner: Planner) -> ProjectView:
    """Return the planner's project. Its registrations are built from its specs, and not read from the store."""
    graph = planner.graph
    registrations = {name: build_registration(planner.catalog, graph.pipelines[name]) for name in graph.order}
    return ProjectView(planner.project, None, planner.project.state, registrations)


def iter_remote_project_views(local_project: Project) -> Iterator[ProjectView]:
    for name in local_project.list_other_projects():
        state = local_project.open_project_state(name)
        yield ProjectView(local_project, name, state, state.registrations.get_all())


def split_sqlite_prefix(dataset_name: str) -> tuple[str, str]:
    """Return `sqlite:///`, or an empty string, and the rest of `dataset_name`."""
    return SQLITE_PREFIX if dataset_name.startswith(SQLITE_PREFIX) else "", dataset_name.removeprefix(SQLITE_PREFIX)


def list_input_files(success: Success | None) -> list[str]:
    """Return the files that the run read, other than Python source."""
    files = success.inputs.files if success else {}
    return [path for path, digest in files.items() if digest and not path.endswith(".py")]


def matches_glob(name: str, glob: str) -> bool:
    """Return whether `name` matches `glob`, in which a window variable counts as `*`."""
    glob = _WINDOW_VARIABLE.sub("*", glob)
    return ("**" in glob or name.count("/") == glob.count("/")) and fnmatchcase(name, glob.replace("**/", "*"))


def filter_by_glob(glob: str, paths: Iterable[str]) -> list[str]:
    """Return the `paths` that match `glob`, or an empty list if it has no wildcard."""
    return [path for path in paths if matches_glob(path, glob)] if _WILDCARD.search(glob) else []


class DatasetIndex:
    """Sets of strings by dataset name. A glob, or a name that contains a window, matches several names."""

    def __init__(self) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        self._window_patterns: set[str] = set()

    def add(self, dataset_name: str, value: str, *, has_windows: bool) -> None:
        key = _fold_table_case(dataset_name)
        if "://" in key and not is_remote_file(key):  # user code names only the database, and not the table
            self._values[key.partition("#")[0]].add(value)
        if has_windows and _WINDOW_BOUND.search(key):
            key = _WINDOW_BOUND.sub("*", key)
            self._window_patterns.add(key)
        self._values[key].add(value)

    def find(self, dataset_name: str) -> set[str]:
        name = _fold_table_case(dataset_name)
        if name in self._values:
            return self._values[name]
        keys = [pattern for pattern in self._window_patterns if matches_glob(name, pattern)]
        if wildcard := _WILDCARD.search(name):
            keys += [
                key for key in self._values if key.startswith(name[: wildcard.start()]) and matches_glob(key, name)
            ]
        return {value for key in keys for value in self._values[key]}


def _fold_table_case(dataset_name: str) -> str:
    database, separator, table = dataset_name.partition("#")
    scheme = find_database_scheme(dataset_name)
    return database + separator + table.lower() if scheme and scheme.is_case_insensitive else dataset_name
