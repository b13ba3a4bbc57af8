"""Allowlists of the JSON keys that are sent under restricted access.

Errors, reasons, stats, check messages, parameters, field names and source addresses can all contain cells or secrets.
The allowlists therefore have only the names of pipelines, steps and checks, and titles, states, counts and times.
"""

from collections.abc import Callable
from typing import Any

from streamdag.dashboard.queries import Json

type ResponseFilter = Callable[[Any], Any]


def _allow_keys(*keys: str, **nested_filters: ResponseFilter) -> ResponseFilter:
    """Return a filter for an object or a list of objects. It retains `keys`, and applies `nested_filters` by key."""

    def filter_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filter_value, value))
        retained = {key: value[key] for key in keys if key in value}
        return retained | {key: apply(value[key]) for key, apply in nested_filters.items() if key in value}

    return filter_value


def filter_graph(graph: Json) -> Json:
    """Remove the source nodes, whose ids are addresses, and their edges."""
    nodes = [node for node in graph["nodes"] if not node["source"]]
    node_ids = {node["id"] for node in nodes}
    edges = [edge for edge in graph["edges"] if edge["from"] in node_ids and edge["to"] in node_ids]
    return {
        "nodes": _allow_keys("id", "label", "kind", "source", "project", "state", "inputs_known")(nodes),
        "edges": _allow_keys("from", "to", "type", "contract")(edges),
    }


remove_all_keys = _allow_keys()
filter_project = _allow_keys("name", "instance", "version", "restricted")
filter_pipeline = _allow_keys(
    *("id", "title", "description", "stage", "state", "dirty", "windows", "crontab", "next_run"),
    *("last_success", "row_count"),
    recent=_allow_keys("status", "started", "seconds"),
    live=_allow_keys("run", "started", "at", "window", steps=_allow_keys("name", "rows", "done")),
    runs=_allow_keys(
        "run", "status", "started", "seconds", "window", "rows", "step_seconds", checks=_allow_keys("name", "status")
    ),
    graph=filter_graph,
)
filter_windows = _allow_keys("cron", "timezone", "has_earlier", windows=_allow_keys("since", "until", "status"))
filter_dpp_status = _allow_keys(
    "id", "state", "message", "dirty", "success", "queued", "started", "ended", "last_success"
)
