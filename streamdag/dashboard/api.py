"""The JSON API of the pages. Each function returns unfiltered data; its route selects the response filter."""

from dataclasses import asdict

from streamdag import __version__
from streamdag.dashboard.queries import Json, Query, QueryType
from streamdag.dashboard.request_context import RequestContext
from streamdag.errors import NotFoundError, UsageError, format_value
from streamdag.model.descriptor import to_json
from streamdag.model.events import RunResult

_MAX_PAGE_DIGITS = 5


async def get_project(context: RequestContext) -> Json:
    project = context.service.project_reference
    return {
        "name": project.root.name,
        "instance": project.instance,
        "version": __version__,
        "restricted": context.is_restricted,
    }


async def list_pipelines(context: RequestContext) -> list[Json]:
    pipelines = await context.service.get_pipelines(bypass_cache=context.bypass_cache)
    # Stats and logs can be large, and the list page shows neither.
    return [
        {**pipeline, "last_stats": None, "live": [{**run, "log": ""} for run in pipeline["live"]]}
        for pipeline in pipelines.values()
    ]


async def get_graph(context: RequestContext) -> Json:
    return await context.service.get_graph(bypass_cache=context.bypass_cache)


async def get_pipeline(context: RequestContext) -> Json:
    service = context.service
    pipeline_id = context.pipeline_id
    pipeline = await service.get_pipeline(pipeline_id, bypass_cache=context.bypass_cache)
    runs = await service.list_runs(pipeline_id)
    # A short run is never observed live, so the cached plan can be older than the latest run.
    if [run.started for run in runs[:1]] != [run["started"] for run in pipeline["recent"][:1]]:
        pipeline = await service.get_pipeline(pipeline_id, bypass_cache=True)
    graph = _select_neighbors(await service.get_graph(), pipeline_id)
    return {**pipeline, "runs": list(map(_serialize_run, runs)), "graph": graph}


async def get_log(context: RequestContext) -> Json:
    run_id = context.parameters.get("run")
    if run_id is None or run_id not in (run.run for run in await context.service.list_runs(context.pipeline_id)):
        raise NotFoundError(f"The history of {context.pipeline_id} has no run {run_id!r}.", code="unknown-run")
    return {"text": await context.service.get_log(run_id)}


async def get_spec(context: RequestContext) -> Json:
    return await context.service.query_details(Query(QueryType.SPEC, context.pipeline_id))


async def get_windows(context: RequestContext) -> Json:
    page = context.parameters.get("page", "0")
    if not page.isdecimal() or len(page) > _MAX_PAGE_DIGITS:
        message = f"`page` must be an integer from 0 to {'9' * _MAX_PAGE_DIGITS}; got {format_value(page)}."
        raise UsageError(message, code="invalid-argument")
    return await context.service.query_details(Query(QueryType.WINDOWS, context.pipeline_id, (int(page),)))


async def get_tables(context: RequestContext) -> Json:
    return await context.service.query_output(QueryType.TABLES, context.pipeline_id)


async def get_diff(context: RequestContext) -> Json:
    return await context.service.query_output(QueryType.DIFF, context.pipeline_id)


def _select_neighbors(graph: Json, pipeline_id: str) -> Json:
    """Return the subgraph of `pipeline_id`, its edges and their other ends."""
    edges = [edge for edge in graph["edges"] if pipeline_id in (edge["from"], edge["to"])]
    node_ids = {pipeline_id, *(edge[end] for edge in edges for end in ("from", "to"))}
    return {"nodes": [node for node in graph["nodes"] if node["id"] in node_ids], "edges": edges}


def _serialize_run(run: RunResult) -> Json:
    """Return `run` with its stats as text, because a browser rounds large integers and rejects NaN."""
    stats = [(name, value if isinstance(value, str) else to_json(value)) for name, value in run.stats.items()]
    return {**asdict(run), "stats": stats}
