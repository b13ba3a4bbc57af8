"""Read access to a project: a cached plan, combined with the current run state."""

import asyncio
from collections import defaultdict

from streamdag.dashboard.queries import Json, Overview, ProjectReference, Query, QueryType
from streamdag.dashboard.worker_pool import WorkerPool
from streamdag.errors import NotFoundError
from streamdag.model.codec import encode_record
from streamdag.model.events import RunResult
from streamdag.model.service_records import parse_run_label

_PLAN_TIMEOUT_SECONDS = 300
_OUTPUT_TIMEOUT_SECONDS = 60
_REMOTE_PLAN_TTL_SECONDS = 30
_OUTPUT_TTL_SECONDS = 30


class DashboardService:
    def __init__(self, project_reference: ProjectReference) -> None:
        self.project_reference = project_reference
        # The pools are separate so that a slow diff does not block the list page.
        self._overview_pool = WorkerPool(project_reference, 1, _PLAN_TIMEOUT_SECONDS, _get_overview_min_ttl)
        self._details_pool = WorkerPool(project_reference, 1, _PLAN_TIMEOUT_SECONDS)
        self._output_pool = WorkerPool(project_reference, 2, _OUTPUT_TIMEOUT_SECONDS, lambda _: _OUTPUT_TTL_SECONDS)

    async def start(self) -> None:
        await self._overview_pool.start_worker()

    async def stop(self) -> None:
        for pool in (self._overview_pool, self._details_pool, self._output_pool):
            await pool.stop()

    async def get_pipelines(self, *, bypass_cache: bool = False) -> dict[str, Json]:
        """Return each pipeline's summary by id, with its runs in progress under `live`."""
        overview, live_runs = await self._get_overview_and_live_runs(bypass_cache)
        return {
            pipeline_id: {**summary, "live": live_runs.get(pipeline_id, [])}
            for pipeline_id, summary in overview.pipelines.items()
        }

    async def get_pipeline(self, pipeline_id: str, *, bypass_cache: bool = False) -> Json:
        if pipeline := (await self.get_pipelines(bypass_cache=bypass_cache)).get(pipeline_id):
            return pipeline
        raise NotFoundError(f"There is no pipeline {pipeline_id}.", code="unknown-pipeline")

    async def get_graph(self, *, bypass_cache: bool = False) -> Json:
        overview, _ = await self._get_overview_and_live_runs(bypass_cache)
        return overview.graph

    async def list_runs(self, pipeline_id: str) -> list[RunResult]:
        return await asyncio.to_thread(lambda: list(self.project_reference.open_project().state.list_runs(pipeline_id)))

    async def get_log(self, run_id: str) -> str:
        return await asyncio.to_thread(lambda: self.project_reference.open_project().state.logs.get(run_id) or "")

    async def query_details(self, query: Query) -> Json:
        """Execute a query that reads only specs and state."""
        result: Json = await self._details_pool.execute_query(query)
        return result

    async def query_output(self, query_type: QueryType, pipeline_id: str) -> Json:
        """Execute a query that reads a pipeline's tables. A new run invalidates the cached result."""
        last_run_ids = [run.run for run in (await self.list_runs(pipeline_id))[:1]]
        result: Json = await self._output_pool.execute_query(Query(query_type, pipeline_id), last_run_ids)
        return result

    async def _get_overview_and_live_runs(self, bypass_cache: bool) -> tuple[Overview, dict[str, list[Json]]]:
        live_runs = await asyncio.to_thread(self._read_live_runs)
        version = set(live_runs)  # so the cached overview is invalid once a pipeline starts or ends
        query = Query(QueryType.OVERVIEW)
        return await self._overview_pool.execute_query(query, version, bypass_cache=bypass_cache), live_runs

    def _read_live_runs(self) -> dict[str, list[Json]]:
        runs_by_pipeline = defaultdict(list)
        for label, run in sorted(self.project_reference.open_project().state.list_live_runs().items()):
            pipeline_id, window = parse_run_label(label)
            runs_by_pipeline[pipeline_id].append({**encode_record(run), "window": window})
        return dict(runs_by_pipeline)


def _get_overview_min_ttl(overview: Overview) -> float:
    return _REMOTE_PLAN_TTL_SECONDS if overview.uses_remote_servers else 0
