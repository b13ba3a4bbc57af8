import asyncio
import os

import pytest

from streamdag.dashboard.queries import ProjectReference, Query, QueryType
from streamdag.dashboard.worker_pool import WorkerPool
from support.project import load, raises_error

OVERVIEW = Query(QueryType.OVERVIEW)


@pytest.fixture(autouse=True)
def local_state(monkeypatch):
    for name in ("STREAMDAG_STATE", "DPP_REDIS_HOST"):
        monkeypatch.delenv(name, raising=False)


def test_result_is_shared_until_its_version_changes(project):
    async def run_queries():
        pool = WorkerPool(ProjectReference(project.root, "default", {}), 1, 120, get_min_ttl=lambda _: 3600)
        first, *others = await asyncio.gather(*(pool.execute_query(OVERVIEW) for _ in range(30)))
        project.write_pipelines(p=[load()])
        cached = await pool.execute_query(OVERVIEW)
        refreshed = await pool.execute_query(OVERVIEW, version="new")
        await pool.stop()
        assert all(overview is first for overview in (*others, cached))
        assert (list(first.pipelines), list(refreshed.pipelines)) == ([], ["./p"])

    asyncio.run(run_queries())


def test_query_times_out(project):
    async def run_queries():
        with raises_error("timeout", "1 second"):
            await WorkerPool(ProjectReference(project.root, "default", {}), 1, 1).execute_query(OVERVIEW)

    os.mkfifo(project / "streamdag.yaml")  # reading it blocks forever
    asyncio.run(run_queries())
