"""The locations of a version of a pipeline's output: staged, retained in the archive, or published."""

import os
from collections.abc import Iterable
from dataclasses import replace

from streamdag.connectors.destination import get_table_destination
from streamdag.model.run_records import Success
from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite
from streamdag.model.version_locations import VersionLocations
from streamdag.model.write_modes import WriteMode
from streamdag.planner.planner import Planner
from streamdag.publish.version_archive import VersionArchive
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import resolve_table_target
from streamdag.storage.addresses import DESCRIPTOR_FILE, is_zip
from streamdag.storage.staging import FileMove


def locate_staged(
    planner: Planner, pipeline: Pipeline, outputs: Iterable[str], moves: list[FileMove], loads: list[TableLoad]
) -> VersionLocations:
    staged_paths = {move.target: move.staged for move in moves}
    return VersionLocations(_list_packages(planner, outputs), staged_paths, _locate_tables(pipeline, loads))


def locate_retained(
    planner: Planner, pipeline: Pipeline, archive: VersionArchive, success: Success, *, include_increments: bool
) -> VersionLocations:
    """Return the locations in `archive` of the files and tables that `success` published.

    Without `include_increments`, omit each table that `success` added rows to: its earlier state is not retained.
    A backup is omitted too, because only its destination can read it.
    """
    archived_paths = {
        planner.project.to_absolute_path(path): str(archive.get_file_path(digest))
        for path, digest in success.outputs.items()
    }
    loads = [
        replace(load, rows_path=str(archive.get_file_path(load.digest)))
        for load in success.table_loads
        if (include_increments or load.is_overwrite) and not load.is_backup
    ]
    return VersionLocations(_list_packages(planner, success.outputs), archived_paths, _locate_tables(pipeline, loads))


def locate_replaced(planner: Planner, pipeline: Pipeline, new: VersionLocations) -> VersionLocations:
    """Return what `new` would replace, even if state has no record. For a moved dump, that is its last package."""
    last = None if pipeline.window else planner.successes.get(pipeline.id)
    last_packages = _list_packages(planner, last.outputs) if last else []
    packages = [
        path if os.path.exists(path) or -index > len(last_packages) else last_packages[index]
        for index, path in enumerate(new.packages, -len(new.packages))  # dumps are paired from the last
    ]
    return VersionLocations(packages, {}, list(map(_remove_staged_rows, new.tables)))


def locate_published(planner: Planner, pipeline_id: str) -> VersionLocations:
    """Use the last success; or else the spec, because another machine may have published the output."""
    pipeline = planner.graph.pipelines.get(pipeline_id)
    if pipeline is None:
        return VersionLocations()
    if last := planner.project.state.successes.get(pipeline_id):
        return VersionLocations(_list_packages(planner, last.outputs), {}, _locate_tables(pipeline, last.table_loads))
    return VersionLocations(
        pipeline.datasets.output_packages, {}, _locate_tables(pipeline, _list_declared_loads(pipeline))
    )


def list_maintainable_tables(planner: Planner, pipeline_id: str) -> list[TableTarget]:
    """Return the maintainable tables in the spec, and those of the last run, which may include quarantine tables."""
    pipeline = planner.graph.pipelines[pipeline_id]
    last = planner.successes.get(pipeline_id)
    loads = [*_list_declared_loads(pipeline), *(last.table_loads if last else ())]
    return [
        resolve_table_target(pipeline, load)
        for load in loads
        if get_table_destination(load.destination).supports_maintenance
    ]


def get_write_modes(pipeline: Pipeline) -> set[WriteMode]:
    return {load.mode for load in _list_declared_loads(pipeline)}


def _list_declared_loads(pipeline: Pipeline) -> list[TableWrite]:
    return [] if pipeline.errors else [load for step in pipeline.steps for load in step.traits.table_writes]


def _remove_staged_rows(target: TableTarget) -> TableTarget:
    location, write = target
    return TableTarget(location, replace(write, rows_path="") if isinstance(write, TableLoad) else write)


def _list_packages(planner: Planner, outputs: Iterable[str]) -> list[str]:
    packages = (path for path in outputs if os.path.basename(path) == DESCRIPTOR_FILE or is_zip(path))
    return list(map(planner.project.to_absolute_path, packages))


def _locate_tables(pipeline: Pipeline, loads: Iterable[TableWrite]) -> list[TableTarget]:
    return [resolve_table_target(pipeline, load) for load in loads if not load.is_quarantine]
