"""Execution of queries in worker processes, with bounded concurrency, a timeout and a shared result cache."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from streamdag.dashboard.queries import ProjectReference, Query, QueryResult
from streamdag.errors import StreamdagError, format_count
from streamdag.process.channel import ChildProcess
from streamdag.redaction import registry

_MAX_CACHE_ENTRIES = 16
_MAX_PENDING_QUERIES = 16
_MAX_RESULT_BYTES = 64 << 20
_MAX_STALE_SECONDS = 5
_MIN_TTL_SECONDS = 1.5
_TTL_PER_CPU_SECOND = 15  # limits polling to a small fraction of one core, for a project of any size


class WorkerUnavailableError(StreamdagError):
    """The pool is overloaded or stopping."""

    code = "worker-unavailable"


class _Worker:
    """One worker process. It is spawned on first use, and again after it has exited."""

    def __init__(self, project_reference: ProjectReference, timeout_seconds: int) -> None:
        self._project_reference = project_reference
        self._timeout_seconds = timeout_seconds
        self._process: ChildProcess | None = None
        self._executor = ThreadPoolExecutor(1)  # one thread, so `close` runs after the request that it aborts
        self._is_shut_down = False

    async def execute_query(self, query: Query) -> QueryResult:
        with tempfile.TemporaryDirectory(prefix="streamdag-", ignore_cleanup_errors=True) as temporary_directory:
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    process = await self.start_process()
                    request = (self._project_reference, query, temporary_directory, self._timeout_seconds)
                    future = self._executor.submit(process.request, request, max_reply_bytes=_MAX_RESULT_BYTES)
                    result: QueryResult = await asyncio.wrap_future(future)
            except BaseException as error:
                await self.stop_process()
                if isinstance(error, TimeoutError):
                    message = f"The query timed out after {format_count(self._timeout_seconds, 'second')}."
                    return QueryResult(error=StreamdagError(message, code="timeout"))
                raise
        for secret in result.secrets:
            registry.add(secret)
        return result

    async def start_process(self) -> ChildProcess:
        if self._process and self._process.has_exited:
            await self.stop_process()
        if self._is_shut_down:
            raise WorkerUnavailableError("The dashboard is stopping.")
        if not self._process:
            self._process = ChildProcess.spawn("The dashboard's worker process", f"{__package__}.worker_process")
        return self._process

    async def stop_process(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            await asyncio.wrap_future(self._executor.submit(process.close))

    def shut_down(self) -> None:
        """Make the current query, and every later one, fail immediately."""
        self._is_shut_down = True
        if self._process:
            self._process.kill()


@dataclass
class _CacheEntry:
    refresh_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    result: QueryResult | None = None
    version: object = None
    queried_at: float = 0
    expires_at: float = 0


class WorkerPool:
    def __init__(
        self,
        project_reference: ProjectReference,
        worker_count: int,
        timeout_seconds: int,
        get_min_ttl: Callable[[Any], float] = lambda _: 0,
    ) -> None:
        """`get_min_ttl` returns the minimum number of seconds for which a query's value is cached."""
        self._workers = [_Worker(project_reference, timeout_seconds) for _ in range(worker_count)]
        self._get_min_ttl = get_min_ttl
        self._idle_workers = asyncio.LifoQueue[_Worker]()  # LIFO, so a second process starts only under contention
        self._cache: dict[Query, _CacheEntry] = {}
        for worker in self._workers:
            self._idle_workers.put_nowait(worker)

    async def execute_query(self, query: Query, version: object = None, *, bypass_cache: bool = False) -> Any:
        """Return the value of `query`, from the cache if an unexpired entry has this `version`.

        The value is shared between callers, which must not mutate it.
        """
        requested_at = time.monotonic()
        entry = self._get_cache_entry(query)
        # Stale-while-revalidate: during a refresh, other requests receive the previous result.
        can_use_stale = (
            entry.refresh_lock.locked() and entry.result and requested_at < entry.expires_at + _MAX_STALE_SECONDS
        )
        if bypass_cache or not can_use_stale:
            async with entry.refresh_lock:
                is_valid = not bypass_cache and entry.version == version and requested_at < entry.expires_at
                if not is_valid and entry.queried_at < requested_at:
                    await self._refresh_entry(entry, query, version)
        assert entry.result
        if entry.result.error:
            raise entry.result.error.with_traceback(None)
        return entry.result.value

    async def start_worker(self) -> None:
        """Spawn the worker that will receive the first query."""
        await self._workers[-1].start_process()

    async def stop(self) -> None:
        for worker in self._workers:
            worker.shut_down()
        idle_workers = [await self._idle_workers.get() for _ in self._workers]
        for worker in idle_workers:
            await worker.stop_process()
            self._idle_workers.put_nowait(worker)

    def _get_cache_entry(self, query: Query) -> _CacheEntry:
        """Return the entry for `query`. Adding one evicts the oldest entries that are not being refreshed."""
        if query not in self._cache:
            idle_queries = [key for key, entry in self._cache.items() if not entry.refresh_lock.locked()]
            if len(self._cache) - len(idle_queries) >= _MAX_PENDING_QUERIES:
                raise WorkerUnavailableError(f"The dashboard has {_MAX_PENDING_QUERIES} pending queries. Retry later.")
            for key in idle_queries[:-_MAX_CACHE_ENTRIES]:
                del self._cache[key]
        return self._cache.setdefault(query, _CacheEntry())

    async def _refresh_entry(self, entry: _CacheEntry, query: Query, version: object) -> None:
        worker = await self._idle_workers.get()
        try:
            queried_at = time.monotonic()
            result = await worker.execute_query(query)
        finally:
            self._idle_workers.put_nowait(worker)
        min_ttl = 0 if result.error else self._get_min_ttl(result.value)
        entry.result = result
        entry.version = version
        entry.queried_at = queried_at
        entry.expires_at = time.monotonic() + max(_MIN_TTL_SECONDS, result.cpu_seconds * _TTL_PER_CPU_SECOND, min_ttl)
