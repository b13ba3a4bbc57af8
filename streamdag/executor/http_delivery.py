"""Sending HTTP requests from a child process, so that a slow or unreachable endpoint delays no run."""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from streamdag.errors import StreamdagError
from streamdag.process.channel import Channel, ChildProcess, redirect_to_null
from streamdag.storage.http_client import SUCCESS_STATUSES, HttpClient, HttpRequest, RetryPolicy

_TIMEOUT_SECONDS = 10
_DRAIN_SECONDS = 30  # after the command has closed the queue
_DEFAULT_WAIT_SECONDS = "0.5"
_MAX_PENDING_REQUESTS = 10_000
# A POST that got no response may have been processed, so it is not retried.
_RETRY_POLICY = RetryPolicy(max_retries=2, backoff_seconds=0.125, max_delay_seconds=20, resends_unanswered=False)


class HttpDeliveryQueue:
    """Delivers the requests to each URL in order."""

    def __init__(self, report_error: Callable[[str], None]) -> None:
        self._report_error = report_error
        self._child = ChildProcess.fork("The HTTP delivery process", _deliver_requests)

    def enqueue(self, request: HttpRequest) -> None:
        self._child.channel.send(request)

    def poll(self, timeout: float = 0) -> None:
        """Report delivery errors until `timeout` seconds have passed, or the child has exited."""
        deadline = time.monotonic() + timeout
        with suppress(TimeoutError, EOFError):
            while True:
                self._report_error(self._child.channel.receive(deadline - time.monotonic()))

    def close(self) -> None:
        """Wait up to STREAMDAG_HOOK_WAIT seconds. The child then delivers the remaining requests on its own."""
        self._child.channel.close_output()
        wait_seconds = os.environ.get("STREAMDAG_HOOK_WAIT") or _DEFAULT_WAIT_SECONDS
        if not re.fullmatch(r"\d{1,5}(\.\d+)?", wait_seconds):
            self._report_error(f"STREAMDAG_HOOK_WAIT must be a number of seconds, not {wait_seconds!r}.")
            wait_seconds = _DEFAULT_WAIT_SECONDS
        self.poll(float(wait_seconds))
        self._child.channel.close()
        os.waitpid(self._child.pid, os.WNOHANG)


def _deliver_requests(channel: Channel) -> None:
    for standard_fd in range(3):  # a reader of the command's output must not wait for this process
        redirect_to_null(standard_fd)
    queues: dict[str, SimpleQueue[HttpRequest | None]] = {}
    threads: list[threading.Thread] = []
    for request in channel:
        if request.url not in queues:
            queue = queues[request.url] = SimpleQueue()
            threads.append(threading.Thread(target=_post_requests, args=(queue, channel.send), daemon=True))
            threads[-1].start()
        if queues[request.url].qsize() < _MAX_PENDING_REQUESTS:
            queues[request.url].put(request)
    deadline = time.monotonic() + _DRAIN_SECONDS
    for queue in queues.values():
        queue.put(None)
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def _post_requests(queue: SimpleQueue[HttpRequest | None], report_error: Callable[[str], None]) -> None:
    """Once a request has failed, the next ones are neither retried nor reported until one succeeds."""
    is_failing = False
    with HttpClient(_TIMEOUT_SECONDS) as client:
        while request := queue.get():
            policy = replace(_RETRY_POLICY, max_retries=0) if is_failing else _RETRY_POLICY
            try:
                client.send(request, lambda response: None, policy, SUCCESS_STATUSES)
                is_failing = False
            except StreamdagError as error:
                if not is_failing:
                    report_error(f"An event was not delivered: {error}")
                is_failing = True
