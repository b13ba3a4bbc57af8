"""The datasets that a pipeline reads and writes, according to the traits of its steps. No state is needed."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from streamdag.errors import StreamdagError
from streamdag.model.database_schemes import SQLITE, find_database_scheme
from streamdag.model.datasets import QUARANTINE_SUFFIX, DatasetId
from streamdag.model.query_tables import QueryTables, find_query_tables
from streamdag.model.table_loads import TableTarget, TableWrite
from streamdag.model.traits import DatasetRead, FileWrite
from streamdag.model.write_modes import WriteMode
from streamdag.registry import convert_plugin_errors
from streamdag.spec.signatures.reader import infer_reads
from streamdag.spec.step import Step
from streamdag.storage.addresses import (
    DEPENDENCY_PREFIX,
    DESCRIPTOR_FILE,
    VARIABLE_PREFIX,
    expand_address,
    get_sqlite_path,
    is_database_url,
    is_remote_file,
    is_zip,
    split_zip_member,
)
from streamdag.storage.dataset_ids import get_search_path, identify_dataset
from streamdag.storage.urls import strip_url
lazy from streamdag.connectors.destination import get_destination
lazy from streamdag.connectors.lakehouse.layout import get_iceberg_directory
lazy from streamdag.connectors.source import find_source_class
lazy from streamdag.model.traces import StoredTable
lazy from streamdag.sdk.stored_tables import get_public_location, list_queried_tables

_LOOPBACK_HOST = r"(?<=://)(?:localhost|\[::1\])(?=[:/])"


class DatasetInput(NamedTuple):
    id: DatasetId  # with no table, a database stands for all its tables
    is_required: bool


class DatasetOutput(NamedTuple):
    id: DatasetId
    write: FileWrite | TableWrite
    step_index: int
    replaces: bool  # whether it removes what any other writer wrote

    @property
    def is_directory(self) -> bool:
        return isinstance(self.write, FileWrite) and self.write.is_directory

    @property
    def quarantine_id(self) -> DatasetId:
        """The id of the table that would receive this table's quarantined rows."""
        location = self.id.location
        table = self.id.table
        return DatasetId(location, table + QUARANTINE_SUFFIX) if table else DatasetId(location + QUARANTINE_SUFFIX)

    def describe(self) -> str:
        """Return the dataset's name for a message, without secrets."""
        address = strip_url(self.write.address)
        if isinstance(self.write, FileWrite) or self.write.table == self.write.address:
            return repr(address)
        return f"{self.id.table or self.write.table!r} in {address}"


class PipelineDatasets:
    """Two views of one pipeline's datasets.

    The `list_` methods return ids for lineage, with no secret. The properties return the ids that decide the run
    order and ownership, in the form of `to_storage_id`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        packages: Sequence[str],
        declared_sources: Sequence[Mapping[str, str]],
        directory: str,
        environment: Mapping[str, str],
        window_placeholders: Mapping[str, str],
        *,
        has_windows: bool,
    ) -> None:
        """`window_placeholders` maps a substituted window bound to the variable that lineage shows instead."""
        self._steps = steps
        self._packages = packages
        self._declared_sources = declared_sources
        self._directory = directory
        self._environment = environment
        self._window_placeholders = window_placeholders
        self._has_windows = has_windows

    def list_inputs(self, *, is_absolute: bool = True, user_code_only: bool = False) -> list[DatasetId]:
        """Return the ids of the datasets that the steps and `dependencies` have an address for."""
        dataset_ids = []
        for read in self._iter_reads(user_code_only=user_code_only):
            location = self._get_public_location(read.address)
            stored = StoredTable(
                location=f"{location}#{read.member}" if read.member and "#" not in location else location
            )
            if read.table is not None:
                stored["table"] = read.table
            if read.query is not None:
                stored["query"] = read.query
            for table in list_queried_tables(stored):
                dataset_ids.append(identify_stored_table(table, self._directory if is_absolute else None))
        return dataset_ids

    def list_outputs(self) -> list[DatasetId]:
        """Return the ids of the packages, files and tables that the steps write."""
        dataset_ids = []
        for write in self._iter_writes():
            is_directory = isinstance(write, FileWrite) and write.is_directory
            location = self._get_public_location(write.address, DESCRIPTOR_FILE if is_directory else "")
            with suppress(StreamdagError):  # the step reports an unknown destination
                dataset_ids.append(self._identify_write(write, location))
        return dataset_ids

    def get_declared_sources(self) -> dict[str, str]:
        """Return the `kind` of each entry of the definition's `sources`, by name."""
        return {get_public_location("", source["name"]): source["kind"] for source in self._declared_sources}

    @cached_property
    def inputs(self) -> list[DatasetInput]:
        inputs: list[DatasetInput] = []
        for read in self._iter_reads():
            with suppress(StreamdagError, ValueError):  # the step reports an invalid address
                inputs += [DatasetInput(dataset_id, read.is_required) for dataset_id in self.identify_read(read)]
        return inputs

    @cached_property
    def input_ids(self) -> set[DatasetId]:
        return {dataset.id for dataset in self.inputs}

    @cached_property
    def outputs(self) -> list[DatasetOutput]:
        return [
            output
            for step_index, step in enumerate(self._steps)
            for write in step.traits.datasets_written
            if (output := self.identify_output(write, step_index))
        ]

    @cached_property
    def output_directories(self) -> list[str]:
        paths = (output.id.location for output in self.outputs if output.is_directory)
        return [os.path.dirname(path) for path in paths if "://" not in path]

    @cached_property
    def output_packages(self) -> list[str]:
        """The paths of descriptors and zips, in the order of their dumps."""
        paths = (output.id.location for output in self.outputs if output.is_directory or is_zip(output.id.location))
        return [path for path in paths if "://" not in path]

    def identify_read(self, read: DatasetRead) -> list[DatasetId]:
        location = expand_address(read.address, self._environment)
        tables = _list_read_tables(read, location)
        return [to_storage_id(_identify_location(location, table, self._directory)) for table in tables]

    def identify_output(self, write: FileWrite | TableWrite, step_index: int = 0) -> DatasetOutput | None:
        """Return None for a database in memory, and for an invalid address, which the step reports."""
        try:
            location = expand_address(write.address, self._environment)
            dataset_id = to_storage_id(self._identify_write(write, location))
        except StreamdagError, ValueError:
            return None
        if find_database_scheme(dataset_id.location) is SQLITE:
            return None
        if isinstance(write, TableWrite):
            return DatasetOutput(dataset_id, write, step_index, write.is_overwrite and not self._has_windows)
        if write.is_directory:
            dataset_id = DatasetId(os.path.join(dataset_id.location, DESCRIPTOR_FILE))
        replaces = write.mode is WriteMode.OVERWRITE or (write.mode is None and "://" not in location)
        return DatasetOutput(dataset_id, write, step_index, replaces)

    def _iter_reads(self, *, user_code_only: bool = False) -> Iterator[DatasetRead]:
        reads = [] if user_code_only else list(map(DatasetRead, self._packages))
        for step in self._steps:
            if step.runs_user_code or not user_code_only:
                reads += (*step.traits.datasets_read, *infer_reads(step.inputs, step.parameters))
        return (read for read in reads if read.address and not read.address.startswith(DEPENDENCY_PREFIX))

    def _iter_writes(self) -> Iterator[FileWrite | TableWrite]:
        return (write for step in self._steps for write in step.traits.datasets_written)

    def _identify_write(self, write: FileWrite | TableWrite, location: str) -> DatasetId:
        if "://" not in location or get_sqlite_path(location) or isinstance(write, FileWrite):
            location = identify_dataset(location, base_directory=self._directory).location
        if isinstance(write, FileWrite):
            return DatasetId(location)
        return get_destination(write.destination).get_dataset_id(TableTarget(location, write))

    def _get_public_location(self, address: str, file_name: str = "") -> str:
        """Return the location of `address`, or of `file_name` in that directory, without secrets."""
        location = address
        with suppress(StreamdagError):  # the step reports an undefined variable
            location = expand_address(address, self._environment)
        for bound, placeholder in self._window_placeholders.items():
            location = location.replace(bound, placeholder)
        return get_public_location(address, os.path.join(location, file_name) if file_name else location)


def identify_stored_table(stored: StoredTable, directory: str | None = None) -> DatasetId:
    """Return the id of a table in a trace or a spec. With the spec's `directory`, a path becomes absolute."""
    location = stored["location"]
    table = stored.get("table", "")
    return DatasetId(location, table) if is_remote_file(location) else _identify_location(location, table, directory)


def _identify_location(location: str, table: str, directory: str | None) -> DatasetId:
    if "://" in location and not (
        is_database_url(location) or is_remote_file(location) or location.startswith(VARIABLE_PREFIX)
    ):
        source_class = find_source_class(location, {"table": table})
        with convert_plugin_errors(source_class.__module__):
            return source_class.get_dataset_id(location, table)
    dataset_id = identify_dataset(location, table, directory)
    # A table at a path that is not a package is in a warehouse, which need not exist before its first dump.
    if table and "://" not in location and not (location.endswith(".json") or split_zip_member(location)[1]):
        return DatasetId(get_iceberg_directory(dataset_id.location, table))
    return dataset_id


def _list_read_tables(read: DatasetRead, location: str) -> list[str]:
    """Return each name that `read` may resolve to. An empty name is the whole of `location`."""
    scheme = find_database_scheme(location)
    tables = find_query_tables(read.query, scheme) if read.query and scheme else QueryTables((read.table or "",))
    names = list(tables.names)
    for schema in get_search_path(location)[1:]:
        names += [f"{schema}.{name}" for name in tables.names if name and "." not in name]
    return names if tables.is_complete else [*names, ""]


def to_storage_id(dataset_id: DatasetId) -> DatasetId:
    """Return `dataset_id` with the path of its SQLite file or zip as its location, as a run's inputs record it.

    All the names of the loopback host become one.
    """
    location = dataset_id.location
    if "://" not in location:
        return DatasetId(split_zip_member(location)[0]) if "#" in location else dataset_id
    location = get_sqlite_path(location) or re.sub(_LOOPBACK_HOST, "127.0.0.1", split_zip_member(location)[0])
    return DatasetId(location, dataset_id.table)


def compile_glob(pattern: str) -> re.Pattern[str]:
    return re.compile(glob.translate(pattern, recursive=True))
