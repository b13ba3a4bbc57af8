"""dpp's JSON API, and its names for pipeline states."""

from streamdag.dashboard import api
from streamdag.dashboard.queries import Json
from streamdag.dashboard.request_context import RequestContext
from streamdag.storage.input_tracker import digest_value


def get_dpp_state(pipeline: Json) -> str:
    """Return dpp's state, which reflects the last run and ignores whether `pipeline` is dirty."""
    if pipeline["errors"]:
        return "INVALID"
    if pipeline["live"]:
        return "RUNNING"
    if not pipeline["recent"]:
        return "INIT"
    has_failed_window = pipeline["windows"] and pipeline["windows"]["error"]
    return "SUCCEEDED" if pipeline["recent"][0]["status"] == "succeeded" and not has_failed_window else "FAILED"


async def list_statuses(context: RequestContext) -> list[Json]:
    pipelines = await context.service.get_pipelines(bypass_cache=context.bypass_cache)
    return [_build_status(pipelines[pipeline_id]) for pipeline_id in sorted(pipelines)]


async def get_status(context: RequestContext) -> Json:
    pipeline = await context.service.get_pipeline(context.pipeline_id, bypass_cache=context.bypass_cache)
    status = _build_status(pipeline)
    if context.is_restricted:  # the response filter would remove the other keys
        return status
    runs = await context.service.list_runs(context.pipeline_id)
    definition = (await api.get_spec(context))["definition"]
    last_error = runs[0].error if runs and not pipeline["live"] else ""
    return status | {
        "cache_hash": digest_value(definition),
        "reason": await _get_last_log(context, pipeline),
        "error_log": pipeline["errors"] or last_error.splitlines(),
        "pipeline": definition,
        "source": None,
    }


async def get_log(context: RequestContext) -> Json:
    pipeline = await context.service.get_pipeline(context.pipeline_id)
    return {"text": (await _get_last_log(context, pipeline) or "").split("\n")}


async def get_spec(context: RequestContext) -> Json:
    return {"text": (await api.get_spec(context))["text"].split("\n")}


def _build_status(pipeline: Json) -> Json:
    state = get_dpp_state(pipeline)
    last_run = (pipeline["live"] or pipeline["recent"] or [{}])[0]
    has_ended = "seconds" in last_run
    return {
        "id": pipeline["id"],
        "state": state,
        "message": state.capitalize(),
        "dirty": pipeline["dirty"],
        "success": last_run["status"] == "succeeded" if has_ended else None,
        "queued": last_run.get("started"),
        "started": last_run.get("started"),
        "ended": last_run["started"] + last_run["seconds"] if has_ended else None,
        "last_success": pipeline["last_success"],
        "stats": pipeline["last_stats"] if has_ended else None,
        "trigger": None,
    }


async def _get_last_log(context: RequestContext, pipeline: Json) -> str | None:
    if pipeline["live"]:
        return str(pipeline["live"][0]["log"])
    runs = await context.service.list_runs(context.pipeline_id)
    return await context.service.get_log(runs[0].run) if runs else None
