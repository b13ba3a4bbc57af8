"""The event subscriber that posts to a pipeline's `hooks` and to an OpenLineage server."""

import os
from collections import deque
from typing import Any

from streamdag.errors import StreamdagError
from streamdag.executor.http_delivery import HttpDeliveryQueue
from streamdag.model.descriptor import to_json
from streamdag.model.events import Event, EventHandler, LogMessage, RunResult, RunStarted
from streamdag.planner.planner import Planner
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import expand_address
from streamdag.storage.credentials import register_credential, register_url
from streamdag.storage.urls import parse_url
lazy from streamdag.lineage.openlineage import build_openlineage_request
lazy from streamdag.storage.http_client import HttpRequest

_LOG_TAIL_LINES = 100


class EventNotifier:
    def __init__(self, planner: Planner, emit: EventHandler) -> None:
        """`emit` receives a notice for each distinct delivery error."""
        self._planner = planner
        self._emit = emit
        register_credential(os.environ.get("OPENLINEAGE_API_KEY", ""))
        if lineage_url := parse_url(os.environ.get("OPENLINEAGE_URL", "")):
            register_url(lineage_url)
        self._delivery_queue = HttpDeliveryQueue(self._report_error)
        self._jobs: dict[str, tuple[Pipeline, deque[str]]] = {}  # by label, with the tail of the log
        self._open_run_ids: dict[str, str] = {}  # by label, the run whose start OpenLineage has received
        self._reported_errors: set[str] = set()

    def notify_queued(self, pipeline: Pipeline) -> None:
        self._jobs[pipeline.label] = (pipeline, deque(maxlen=_LOG_TAIL_LINES))
        self._post_hooks(pipeline, "queue")

    def handle_event(self, event: Event) -> None:
        if event.pipeline not in self._jobs:
            pipeline = self._planner.graph.pipelines.get(event.pipeline)
            # The pipeline failed without a job. A result with stats summarizes windows, which have their own events.
            if pipeline and isinstance(event, RunResult) and not (event.success or event.stats):
                self._post_hooks(pipeline, "finish", success=False, errors=[event.error])
            return
        pipeline, log_tail = self._jobs[event.pipeline]
        match event:
            case RunStarted():
                self._post_hooks(pipeline, "start")
            case LogMessage():
                log_tail.extend(event.text.splitlines())
            case RunResult():
                del self._jobs[event.pipeline]
                self._post_hooks(pipeline, "progress", log=list(log_tail))
                if event.success:
                    self._post_hooks(pipeline, "finish", success=True, errors=[], stats=event.stats)
                else:
                    self._post_hooks(pipeline, "finish", success=False, errors=[event.error or "stopped"])
        if isinstance(event, RunStarted | RunResult) and os.environ.get("OPENLINEAGE_URL"):
            # An attempt that is retried sends no result of its own.
            if (open_run_id := self._open_run_ids.pop(event.pipeline, event.run)) != event.run:
                self._post_lineage(
                    pipeline, RunResult(event.pipeline, "failed", "The attempt failed.", run=open_run_id)
                )
            if isinstance(event, RunStarted):
                self._open_run_ids[event.pipeline] = event.run
            self._post_lineage(pipeline, event)

    def poll(self) -> None:
        self._delivery_queue.poll()

    def close(self) -> None:
        self._delivery_queue.close()

    def _post_hooks(self, pipeline: Pipeline, event_name: str, **fields: Any) -> None:
        # dpp's manual names the id `pipeline`, and dpp's code `pipeline_id`.
        payload = {"pipeline_id": pipeline.id, "pipeline": pipeline.id, "event": event_name, **fields}
        if pipeline.windows and pipeline.window:
            payload["window"] = pipeline.windows.format_timestamp(pipeline.window.since)
        for number, address in enumerate(pipeline.definition.hooks, 1):
            name = f"Hook {number} of {pipeline.id}"
            try:
                self._post_json(name, expand_address(address, pipeline.step_environment), {}, payload)
            except StreamdagError as error:
                self._report_error(f"{name} was not notified. {error}")

    def _post_lineage(self, pipeline: Pipeline, event: RunStarted | RunResult) -> None:
        try:
            if request := build_openlineage_request(self._planner, pipeline, event):
                self._post_json("OPENLINEAGE_URL", *request)
        except StreamdagError as error:
            self._report_error(f"OPENLINEAGE_URL was not notified. {error}")

    def _post_json(self, name: str, url: str, headers: dict[str, str], payload: dict[str, Any]) -> None:
        body = to_json(payload, ensure_ascii=True).encode()
        headers = {"Content-Type": "application/json", **headers}
        self._delivery_queue.enqueue(HttpRequest(name, url, "POST", headers, body))

    def _report_error(self, message: str) -> None:
        if message not in self._reported_errors:
            self._reported_errors.add(message)
            self._emit(LogMessage("", message, notice=True))
