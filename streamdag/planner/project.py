"""One instance of a project: a directory of specs, and its state."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamdag.errors import UsageError
from streamdag.spec.settings import Settings, read_settings
from streamdag.spec.variables import Instance
from streamdag.state import DEFAULT_INSTANCE, open_store
from streamdag.state.repositories import State
from streamdag.storage.dataset_ids import SQLITE_PREFIX
from streamdag.storage.input_tracker import digest_value
lazy from streamdag.state.segments import SegmentReader


class Project:
    def __init__(self, root: Path, instance: str | None = None, overrides: Mapping[str, Any] | None = None) -> None:
        self.root = root.resolve()
        self.overrides = overrides or {}
        settings = read_settings(self.root)
        self.name = settings.project or str(self.root)
        self.declared_name = settings.project or ""
        self.instance = resolve_instance(instance, settings, self.overrides)
        is_default = self.instance.name == DEFAULT_INSTANCE
        self.is_declared = is_default or self.instance.name in settings.instances
        self.state_directory = self.root / ".streamdag" / ("" if is_default else f"instances/{self.instance.name}")
        self.state = State(open_store(settings.state, self.root, settings.project, self.instance.name))
        self._state_url = settings.state
        self._path_prefix = os.path.join(self.root, "")

    @property
    def shares_state(self) -> bool:
        return self._state_url is not None

    def open_project_state(self, project_name: str) -> State:
        """Return the state of another project in the shared store, for the instance of the same name."""
        return State(open_store(self._state_url, self.root, project_name, self.instance.name))

    def create_segment_reader(self) -> SegmentReader:
        return SegmentReader(self._state_url, self.root, self.name, self.instance.name)

    def list_other_projects(self) -> list[str]:
        """Return the other projects that have registered pipelines in the shared store."""
        if not self.shares_state:
            return []
        return [name for name in self.state.registrations.list_projects() if name != self.name]

    def get_writer_id(self, pipeline_id: str) -> str:
        """Return the identity of a pipeline in the tables that it writes. It does not depend on `root`."""
        return digest_value((self.declared_name, pipeline_id))[:16]

    def format_command(self, subcommand: str, pipeline_id: str, *options: str) -> str:
        """Return a command line for this instance, in backticks, for a message."""
        instance_option = [] if self.instance.name == DEFAULT_INSTANCE else ["--instance", self.instance.name]
        return f"`{shlex.join(['streamdag', subcommand, pipeline_id, *options, *instance_option])}`"

    def to_relative_path(self, path: str | Path) -> str:
        """Return the absolute `path` as state stores it: relative if it is under `root`, so the project can move."""
        return f"{os.fspath(path).removesuffix('/')}/".removeprefix(self._path_prefix).removesuffix("/") or "."

    def to_relative_table_name(self, name: str) -> str:
        """Like `to_relative_path`, for a table's `name`, which may be the URL of a SQLite file."""
        if name.startswith(SQLITE_PREFIX):
            return SQLITE_PREFIX + self.to_relative_path(name.removeprefix(SQLITE_PREFIX))
        return self.to_relative_path(name)

    def to_absolute_path(self, path: str) -> str:
        if path.startswith("/") or "://" in path:
            return path
        return str(self.root) if path == "." else self._path_prefix + path

    def resolve_links(self, path: str) -> str:
        """Return the stored `path` with symbolic links resolved, as the paths of outputs are stored."""
        return self.to_relative_path(os.path.realpath(self.to_absolute_path(path)))


def resolve_instance(name: str | None, settings: Settings, overrides: Mapping[str, Any]) -> Instance:
    name = name or os.environ.get("STREAMDAG_INSTANCE") or DEFAULT_INSTANCE
    instance = Instance(name, {**settings.instances.get(name, {}), **overrides}, settings.instances)
    if error := instance.find_name_error(name):
        raise UsageError(error, code="unknown-instance")
    return instance
