"""Selecting the two versions of a pipeline's output that `diff` compares."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdag.errors import ConflictError, format_count
from streamdag.model.run_records import Success
from streamdag.model.version_locations import VersionLocations
from streamdag.planner.planner import Planner
from streamdag.publish.version_archive import VersionArchive
from streamdag.publish.version_locations import locate_published, locate_replaced, locate_retained
from streamdag.spec.pipeline import Pipeline


class DiffSide(NamedTuple):
    locations: VersionLocations
    status: str
    version: Success | None = None  # set for a version in the archive
    instance: str | None = None  # set for the published output of an instance
    notes: Sequence[str] = ()


def select_diff_sides(
    planner: Planner, pipeline: Pipeline, against: str | None = None, *, published: bool = False
) -> tuple[DiffSide, DiffSide]:
    """Return the new side and the old side. The new side is the held version, if there is one and not `published`."""
    archive = VersionArchive(planner.project, pipeline.id)
    history = archive.read_history()
    held = None if published else history.held

    def select_archived(success: Success, status: str, *, include_increments: bool = False) -> DiffSide:
        archive.verify_files(success, "compared", include_increments=include_increments)
        locations = locate_retained(planner, pipeline, archive, success, include_increments=include_increments)
        return DiffSide(locations, status, success)

    if held:
        new = select_archived(held.version.success, held.reason.value, include_increments=True)
    elif against:
        new = DiffSide(locate_published(planner, pipeline.id), "published", instance=pipeline.instance.name)
    elif history.retained:
        success = history.retained[0].success
        notes = [
            f"The table {load.table} received {format_count(load.row_count, 'row')}. Its earlier state is not retained."
            for load in success.table_loads
            if not load.is_overwrite
        ]
        new = select_archived(success, "published")._replace(notes=notes)
    else:
        raise ConflictError(f"No version of {pipeline.id} is retained.", code="no-version")
    if against:
        old = DiffSide(locate_published(planner.get_instance_planner(against), pipeline.id), against, instance=against)
    elif held:
        old = DiffSide(locate_replaced(planner, pipeline, new.locations), "published")
    elif len(history.retained) > 1:
        old = select_archived(history.retained[1].success, "before")
    else:
        old = DiffSide(VersionLocations(), "none")
    return new, old
