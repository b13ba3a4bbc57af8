"""A project's Celery queue, on the Redis server that stores its state."""

import os
import ssl
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

lazy from kombu.exceptions import OperationalError
lazy from redis.connection import parse_url

from streamdag.errors import UsageError
from streamdag.registry import import_extra
from streamdag.spec.settings import read_settings
from streamdag.state.store import Store
lazy from streamdag.distributed.protocol import JobMessage
lazy from streamdag.state.redis_store import RedisStore

TASK_NAME = "streamdag.job"


def is_redis_url(url: str | None) -> bool:
    return url is not None and not url.startswith("sqlite")


def get_queue_name(root: Path) -> str:
    return f"streamdag:{read_settings(root).project or root}:queue"


def enable_reconnection(store: Store, cancel_fd: int | None = None) -> RedisStore:
    """Make `store` wait for a server that restarts, unless the pipe `cancel_fd` reaches EOF."""
    redis_store = cast("RedisStore", store)
    redis_store.set_reconnect_timeout(cancel_descriptor=cancel_fd)
    return redis_store


def create_celery_app(root: Path) -> Any:
    if not is_redis_url(state_url := read_settings(root).state):
        raise UsageError(
            "Workers need the state in Redis. Set STREAMDAG_STATE, or `state` in streamdag.yaml.", code="redis-required"
        )
    app = import_extra("celery", "celery", "Running on workers").Celery("streamdag", set_as_current=False)
    broker_url, tls_options = _to_broker_url(str(state_url))
    app.conf.update(
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        broker_use_ssl=tls_options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_default_queue=get_queue_name(root),
        task_serializer="json",
        accept_content=["json"],
        task_ignore_result=True,
        # On Redis, Celery redelivers an unacknowledged message after a fixed visibility timeout, whether or not its
        # worker is alive. So a message is acknowledged when it starts, none is prefetched, and leases detect a death.
        task_acks_late=False,
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # only silences a warning, without late acks
        worker_enable_remote_control=False,
        worker_redirect_stdouts=False,
    )
    return app


class JobQueue:
    """A command's side of the queue. Celery cannot tell whether a message is still queued, so messages are numbered."""

    def __init__(self, app: Any, store: RedisStore) -> None:
        self._app = app
        self._store = store
        self._name: str = app.conf.task_default_queue

    def send(self, message: JobMessage) -> int:
        """Return the message's position, or 0 if the broker was unreachable after Celery's retries."""
        with self._store.use_client() as client:
            position = int(client.zincrby(_get_positions_key(self._name), 1, "sent"))
        task_id = os.urandom(16).hex() if message.assisted_run_id else message.job_id
        arguments = [replace(message, queue_position=position).encode()]
        with suppress(OperationalError):
            self._app.send_task(TASK_NAME, arguments, task_id=task_id, argsrepr=message.pipeline_id)
            return position
        return 0

    def get_consumed_position(self) -> float:
        """Return the position up to which no message is queued any longer. The queue is first in, first out."""
        with (
            self._app.pool.acquire(block=True) as connection,
            suppress(OperationalError, *connection.connection_errors),
        ):
            if not connection.default_channel.queue_declare(self._name).message_count:
                return float("inf")
        with self._store.use_client() as client:
            return float(client.zscore(_get_positions_key(self._name), "received") or 0)


def record_received_position(store: RedisStore, queue_name: str, position: int) -> None:
    with store.use_client() as client:
        client.zadd(_get_positions_key(queue_name), {"received": position}, gt=True)


def _get_positions_key(queue_name: str) -> str:
    return f"{queue_name}:positions"


def _to_broker_url(state_url: str) -> tuple[str, dict[str, Any] | None]:
    """Return Celery's URL and TLS options. Celery parses a URL differently from redis-py, which the store uses."""
    try:
        options = parse_url(state_url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise UsageError("The `state` URL is not a valid Redis URL.", code="invalid-url") from None
    user, password = (quote(options.get(key, ""), safe="") for key in ("username", "password"))
    credentials = f"{user}:{password}@" if user or password else ""
    database = options.get("db", 0)
    if state_url.startswith("unix://"):
        return f"redis+socket://{credentials}{quote(options.get('path', ''))}?virtual_host={database}", None
    host = options.get("host", "localhost")
    if ":" in host:
        host = f"[{host}]"
    url = f"redis://{credentials}{host}:{options.get('port', 6379)}/{database}"
    if not state_url.startswith("rediss://"):
        return url, None
    # By default Celery does not verify the server's certificate.
    tls_options = {key: value for key, value in options.items() if key.startswith("ssl_")}
    return url, {"ssl_cert_reqs": ssl.CERT_REQUIRED} | tls_options
