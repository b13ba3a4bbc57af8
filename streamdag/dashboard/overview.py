"""The overview query: one plan of the whole project, shared by the list, the graph and the badges."""

import time
from collections.abc import Sequence
from math import isfinite

from streamdag.dashboard.queries import Json, Overview
from streamdag.lineage.graph import build_lineage_graph
from streamdag.model.config.time_validators import get_next_tick
from streamdag.model.events import RunResult
from streamdag.planner.planner import PlanEntry, Planner
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import get_sqlite_path

_MAX_RECENT_RUNS = 12
_MAX_ERROR_LENGTH = 300


def build_overview(planner: Planner) -> Overview:
    entries = planner.plan(list(planner.graph.pipelines))
    graph = build_lineage_graph(planner, entries)
    histories = planner.project.state.histories.get_all()
    states = {node["id"]: node["state"] for node in graph["nodes"] if not (node["source"] or node["project"])}
    pipelines = {
        entry.id: _summarize_pipeline(
            planner.graph.pipelines[entry.id], entry, states[entry.id], histories.get(entry.id, ())
        )
        for entry in entries
    }
    return Overview(pipelines, dict(graph), _uses_remote_servers(planner))


def _summarize_pipeline(pipeline: Pipeline, entry: PlanEntry, state: str | None, runs: Sequence[RunResult]) -> Json:
    next_run = get_next_tick(pipeline.definition.crontab, time.time()) if pipeline.definition.crontab else None
    last_success = next((run for run in runs if run.status == "succeeded"), None)
    row_count = last_success and last_success.stats.get("count_of_rows")
    return {
        "id": pipeline.id,
        "title": pipeline.definition.title,
        "description": pipeline.definition.description,
        "stage": pipeline.stage,
        "state": state,
        "dirty": entry.is_dirty,
        "reasons": entry.format_reasons(),
        "errors": entry.errors,
        "windows": entry.windows,
        "crontab": pipeline.definition.crontab,
        "next_run": next_run if next_run and isfinite(next_run) else None,
        "last_success": last_success and last_success.started + last_success.seconds,
        "row_count": row_count if type(row_count) is int and not pipeline.windows else None,
        "last_error": runs[0].error[:_MAX_ERROR_LENGTH] if runs else "",
        "last_stats": runs[0].stats if runs else None,
        "recent": [
            {"status": run.status, "started": run.started, "seconds": round(run.seconds, 3)}
            for run in runs[:_MAX_RECENT_RUNS]
        ],
    }


def _uses_remote_servers(planner: Planner) -> bool:
    """Return whether planning sends requests to an HTTP or a database server."""
    successes = planner.successes.values()
    addresses = [
        *(table.address for success in successes for table in success.table_loads),
        *(address for pipeline in planner.graph.pipelines.values() for address in pipeline.depends_on.packages),
    ]
    has_remote_address = any("://" in address and not get_sqlite_path(address) for address in addresses)
    urls = (url for success in successes for url in success.inputs.urls)
    return has_remote_address or any(not get_sqlite_path(url.address) for url in urls)
