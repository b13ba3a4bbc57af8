"""The scheduler: it runs dirty pipelines at start-up, then each pipeline on its schedule, with its dirty dependants."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from streamdag.distributed.broker import enable_reconnection, is_redis_url
from streamdag.errors import StreamdagError
from streamdag.executor.orchestrator import Orchestrator
from streamdag.executor.pool import JobPool
from streamdag.model.config.time_validators import get_next_tick
from streamdag.model.events import EventHandler, LogMessage
from streamdag.model.options import RunOptions
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.spec_digests import compute_spec_settings, compute_step_digests
from streamdag.process.heartbeat import write_heartbeat
from streamdag.process.supervision import ProcessSupervisor, fork_process, interrupt_on_parent_exit
from streamdag.publish.journal import recover_project
from streamdag.scheduler.ticks import TickClaim, get_next_ticks
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.settings import read_settings
from streamdag.storage.input_tracker import digest_value


class Scheduler:
    """Forks a process for each group of related pipelines, so that a long run delays no unrelated pipeline."""

    def __init__(
        self,
        open_project: Callable[[], Project],
        options: RunOptions,
        pool_class: type[JobPool],
        on_event: EventHandler,
    ) -> None:
        self._open_project = open_project
        self._options = options
        self._pool_class = pool_class
        self._on_event = on_event
        self._groups = ProcessSupervisor()
        self._reserved_ids: dict[int, set[str]] = {}  # by pid, the pipelines that the group may run
        self._spec_digests: dict[str, str] = {}
        self._edited_ids: set[str] = set()  # new or edited pipelines that were dirty
        self._next_ticks: dict[str, float] = {}
        self._reload_error = ""

    def run(self, concurrency: int, poll_seconds: float) -> None:
        """Run until interrupted. Every child has exited and cleaned up before the exception propagates."""
        cancel_read_fd, cancel_write_fd = os.pipe()
        self._reload_specs()  # an error at start-up is fatal
        reloaded_at = time.time()
        try:
            while True:
                write_heartbeat("scheduler")
                now = time.time()
                has_new_tick = any(reloaded_at < tick <= now for tick in self._next_ticks.values())
                if has_new_tick or now - reloaded_at >= poll_seconds:
                    reloaded_at = now
                    self._try_reload_specs()
                while len(self._groups) < concurrency and (root_ids := self._select_next_group(now)):
                    self._start_group(root_ids, now, cancel_read_fd)
                self._groups.poll()
        finally:
            os.close(cancel_write_fd)
            self._groups.wait_all()

    def _reload_specs(self) -> None:
        project = self._open_project()
        planner = Planner(project)
        digests = {pipeline.id: _digest_spec(planner, pipeline) for pipeline in planner.graph.pipelines.values()}
        edited_ids = [
            pipeline_id for pipeline_id, digest in digests.items() if self._spec_digests.get(pipeline_id) != digest
        ]
        dirty_ids = {entry.id for entry in planner.plan(edited_ids, max_reasons=1) if entry.is_dirty}
        self._next_ticks = get_next_ticks(project.state, planner.graph.pipelines.values())
        self._uses_redis = is_redis_url(read_settings(project.root).state)
        self._planner = planner
        self._spec_digests = digests
        self._edited_ids = (self._edited_ids | dirty_ids) & digests.keys()

    def _try_reload_specs(self) -> None:
        try:
            self._reload_specs()
            self._reload_error = ""
        except (StreamdagError, OSError) as error:
            self._next_ticks = {}  # missed ticks stay due in the state
            if self._reload_error != str(error):
                self._reload_error = str(error)
                self._on_event(LogMessage("", f"Scheduling is paused until this error is fixed: {error}", notice=True))

    def _select_next_group(self, now: float) -> set[str]:
        """Return the pipeline with the oldest due tick, and the other waiting pipelines that are ordered with it."""
        reserved_ids = set().union(*self._reserved_ids.values())
        due_ids = [pipeline_id for pipeline_id, tick in self._next_ticks.items() if tick <= now]
        candidates = (*sorted(due_ids, key=self._next_ticks.__getitem__), *sorted(self._edited_ids))
        waiting_ids = [pipeline_id for pipeline_id in candidates if pipeline_id not in reserved_ids]
        if self._reload_error or not waiting_ids:
            return set()
        return _find_related(self._planner.graph, waiting_ids)

    def _start_group(self, root_ids: set[str], now: float, cancel_fd: int) -> None:
        graph = self._planner.graph
        due_ids = {pipeline_id for pipeline_id in root_ids if self._next_ticks.get(pipeline_id, now + 1) <= now}
        edited_ids = self._edited_ids & root_ids
        self._edited_ids -= root_ids
        for pipeline_id in due_ids:
            self._next_ticks[pipeline_id] = get_next_tick(str(graph.pipelines[pipeline_id].definition.crontab), now)
        pid = fork_process(lambda: self._run_in_child(due_ids, edited_ids, cancel_fd), keep_fds=[cancel_fd])
        self._reserved_ids[pid] = graph.find_descendants(root_ids)

        def handle_exit(status: int) -> None:
            del self._reserved_ids[pid]
            if status:
                for pipeline_id in edited_ids:  # so that the next reload plans it again
                    self._spec_digests.pop(pipeline_id, None)

        self._groups.watch(pid, {}, handle_exit)

    def _run_in_child(self, due_ids: set[str], edited_ids: set[str], cancel_fd: int) -> None:
        with suppress(KeyboardInterrupt):
            interrupt_on_parent_exit(cancel_fd)
            if self._uses_redis:
                os.dup2(cancel_fd, 0)  # runners inherit stdin
                enable_reconnection(self._planner.project.state.store, cancel_fd=0)
            try:
                self._run_group(due_ids, edited_ids)
            except (StreamdagError, OSError) as error:
                self._on_event(LogMessage("", str(error), notice=True))
                os._exit(1)

    def _run_group(self, due_ids: set[str], edited_ids: set[str]) -> None:
        """Claim the ticks of `due_ids`, then run the claimed pipelines, `edited_ids` and their dependants as one group.

        The ticks stay due until the dependants have run, so that another scheduler can finish the group.
        """
        planner = self._planner
        now = time.time()
        claims, ceded_ids = self._claim_ticks(due_ids, now)
        recover_project(planner.project)
        planner.reload()
        graph = planner.graph
        covering_runs = {pipeline_id: claim.find_covering_run() for pipeline_id, claim in claims.items()}
        ticking_ids = {pipeline_id for pipeline_id, run in covering_runs.items() if run is None}
        selected_ids = graph.find_descendants(ticking_ids | (edited_ids - ceded_ids))
        for pipeline_id, run in covering_runs.items():
            if run and run.success:
                selected_ids |= graph.find_descendants([pipeline_id]) - {pipeline_id}
        selection = {
            pipeline_id: pipeline_id in ticking_ids for pipeline_id in graph.order if pipeline_id in selected_ids
        }
        results = {}
        if selection:
            orchestrator = Orchestrator(planner, self._options, self._on_event, self._pool_class)
            results = dict(zip(selection, orchestrator.run_pipelines(selection, now), strict=True))
        for pipeline_id, claim in claims.items():
            claim.complete(results.get(pipeline_id))

    def _claim_ticks(self, due_ids: set[str], now: float) -> tuple[dict[str, TickClaim], set[str]]:
        """Return the claims, and the pipelines that another scheduler has claimed, with their descendants."""
        graph = self._planner.graph
        claims: dict[str, TickClaim] = {}
        ceded_ids: set[str] = set()
        for pipeline_id in graph.order:
            if pipeline_id not in due_ids or pipeline_id in ceded_ids:
                continue
            claim = TickClaim(self._planner.project.state, graph.pipelines[pipeline_id], now)
            if not claim.lock.acquire():
                ceded_ids |= graph.find_descendants([pipeline_id])
            elif claim.is_due():
                claims[pipeline_id] = claim
            else:
                claim.lock.release()
        return claims, ceded_ids


def _digest_spec(planner: Planner, pipeline: Pipeline) -> str:
    project = planner.project
    spec = (compute_step_digests(project, pipeline), compute_spec_settings(project, pipeline), pipeline.windows)
    return digest_value((spec, planner.graph.list_errors(pipeline), planner.graph.declared_dependencies[pipeline.id]))


def _find_related(graph: DependencyGraph, pipeline_ids: Sequence[str]) -> set[str]:
    """Return the first of `pipeline_ids`, and the others that are transitively linked to it by a common descendant."""
    related = {pipeline_ids[0]}
    while (expanded := graph.find_ancestors(graph.find_descendants(related)).intersection(pipeline_ids)) != related:
        related = expanded
    return related
