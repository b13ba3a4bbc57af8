"""The conditions that prevent a dirty pipeline from running without `--force`."""

from streamdag.errors import format_list
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.spec_digests import compute_step_digests
from streamdag.spec.pipeline import Pipeline


def find_orphaned_watermark(project: Project, pipeline: Pipeline) -> str | None:
    """Return an error message if a load appears to have been renamed, because it would load every row again."""
    load_names = set(filter(None, (step.watermark_name for step in pipeline.steps)))
    stored_names = set(project.state.watermarks.get(pipeline.id) or ()) if load_names else set()
    if load_names <= stored_names or stored_names <= load_names:
        return None
    return (
        f"State has a watermark for {format_list(sorted(stored_names - load_names))}, "
        f"and none for {format_list(sorted(load_names - stored_names))}. "
        "If the load was renamed, restore its name, or add --full-refresh, which replaces the rows of its tables. "
        "--force loads every row in addition to them."
    )


def get_unready_reason(planner: Planner, pipeline_id: str) -> str | None:
    """Return why an unselected dependency cannot be used, in the cases that dpp also rejects."""
    pipeline = planner.graph.pipelines[pipeline_id]
    success = planner.successes.get(pipeline_id)
    if planner.graph.list_errors(pipeline):
        return "is invalid"
    if success is None:
        return "has never succeeded"
    if pipeline_id in planner.catalog.failures and planner.change_detector.list_dirty_reasons(pipeline, 1):
        return "failed when it last ran"
    if compute_step_digests(planner.project, pipeline) != success.step_digests:
        return "has not run since its spec changed"
    return None
