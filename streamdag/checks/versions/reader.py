"""Opening the tables of two versions, so that corresponding tables have the same name."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.spool import Spool
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.formats.datapackage.stored_package import StoredPackage, is_package
from streamdag.model.descriptor import EXTERNAL_FOREIGN_KEYS, Descriptor, get_streamed_resources
from streamdag.model.version_locations import VersionLocations
from streamdag.sdk.workspace import TemporaryWorkspace
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.resolver import AddressResolver, LocalFile
lazy from streamdag.checks.destination_tables import open_destination_table

_MAX_BATCH_BYTES = 8 << 20


class _DumpedTable(NamedTuple):
    resource_name: str
    dump_label: str  # distinguishes the dumps of one resource
    table: VersionTable


@contextmanager
def open_temporary_engine(memory_limit: int) -> Iterator[DuckDBEngine]:
    """Yield an engine for reading versions outside a run, within `memory_limit` bytes."""
    with TemporaryWorkspace() as workspace:
        yield DuckDBEngine(workspace.path, int(memory_limit * 0.4), min(_MAX_BATCH_BYTES, memory_limit // 120))


def open_version_pair(
    new: VersionLocations, old: VersionLocations, engine: DuckDBEngine
) -> tuple[dict[str, VersionTable], dict[str, VersionTable]]:
    """Return the tables by resource name. Other dumps of a resource are `NAME#2`, `NAME#sql`, etc."""
    versions = [
        [*_open_packages(locations, engine), *_open_destinations(locations, engine)] for locations in (new, old)
    ]
    primary_labels: dict[str, str] = {}
    for name, label, _ in (*versions[0], *versions[1]):
        primary_labels.setdefault(name, label)
    new_tables, old_tables = (
        {name if primary_labels[name] == label else f"{name}#{label}": table for name, label, table in tables}
        for tables in versions
    )
    return new_tables, old_tables


def _open_packages(locations: VersionLocations, engine: DuckDBEngine) -> Iterator[_DumpedTable]:
    resolver = _SubstitutingResolver(locations.substitute_paths, engine)
    create_spool = partial(Spool, directory=engine.directory)
    for number, path in enumerate(reversed(locations.packages), 1):
        address = os.path.relpath(path)
        if not (os.path.exists(locations.substitute_paths.get(path, path)) and is_package(address, resolver)):
            continue
        package = StoredPackage(address, resolver)
        for resource in get_streamed_resources(package.descriptor):
            read = partial(package.read_batches, resource, engine.batch_bytes, create_spool)
            foreign_keys = _list_external_foreign_keys(package, resource["name"])
            table = VersionTable(resource, read, partial(_get_declared_row_count, resource), foreign_keys)
            yield _DumpedTable(resource["name"], str(number), table)


def _open_destinations(locations: VersionLocations, engine: DuckDBEngine) -> Iterator[_DumpedTable]:
    dump_counts = Counter[str]()
    for target in locations.tables:
        name = target.write.resource
        dump_counts[name] += 1
        if table := open_destination_table(target, engine):
            yield _DumpedTable(name, "sql" if dump_counts[name] == 1 else f"sql{dump_counts[name]}", table)


def _list_external_foreign_keys(package: StoredPackage, name: str) -> list[Descriptor]:
    resources = package.original_descriptor["resources"]
    schemas = (resource.get("schema") for resource in resources if resource.get("name") == name)
    return [key for schema in schemas if isinstance(schema, dict) for key in schema.get(EXTERNAL_FOREIGN_KEYS) or ()]


def _get_declared_row_count(resource: Mapping[str, object]) -> int | None:
    row_count = resource.get("count_of_rows")
    return row_count if type(row_count) is int else None


class _SubstitutingResolver(AddressResolver):
    """Reads a staged or an archived file instead of the published file that `substitute_paths` maps to it."""

    def __init__(self, substitute_paths: Mapping[str, str], engine: DuckDBEngine) -> None:
        super().__init__(InputTracker(), engine.directory, {})
        self._substitute_paths = substitute_paths

    def fetch_outer_file(self, address: str, part: str, headers: Mapping[str, str] | None) -> LocalFile:
        location = self.resolve_file_location(address, part)
        if substitute_path := self._substitute_paths.get(os.path.realpath(location)):
            return super().fetch_outer_file(substitute_path, "", None)._replace(name=location)
        return super().fetch_outer_file(address, part, headers)
