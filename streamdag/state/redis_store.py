"""State on a Redis server, with leases as locks."""

import json
import os
import select
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self, cast

import redis
from redis.backoff import AbstractBackoff, ExponentialBackoff
from redis.retry import Retry

from streamdag.errors import SpecError, StateLostError, StreamdagError
from streamdag.process.locks import Lock
from streamdag.state.store import FORMAT_VERSION, RecordChange, Store, validate_format_version
from streamdag.storage.urls import strip_url

LEASE_SECONDS = 30.0
_POLL_SECONDS = 0.1

# A holder subscribes to a channel named for its token, so a closed connection frees its lock immediately.
# The lease's expiry covers a holder whose machine or network failed without closing the connection.
_ACQUIRE = """
local holder = redis.call('get', KEYS[1])
if holder and holder ~= ARGV[1] and redis.call('pubsub', 'numsub', holder)[2] > 0 then return 0 end
redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2])
return 1"""
_IS_HELD = "local holder = redis.call('get', KEYS[1]) return holder and redis.call('pubsub', 'numsub', holder)[2]"
_RENEW = "if redis.call('get', KEYS[1]) == ARGV[1] then redis.call('pexpire', KEYS[1], ARGV[2]) end"
# KEYS: the format key, the leases, then a hash for each change.
# ARGV: the format version, the number of leases, their tokens, then a field and a value for each change.
# Returns the store's format version, or 0 if a lease was lost.
_WRITE = """
local version, lease_count = tonumber(redis.call('get', KEYS[1]) or 0), tonumber(ARGV[2])
if version > tonumber(ARGV[1]) then return version end
for i = 2, lease_count + 1 do
    if redis.call('get', KEYS[i]) ~= ARGV[i + 1] then return 0 end
end
if version < tonumber(ARGV[1]) then redis.call('set', KEYS[1], ARGV[1]) end
for i = lease_count + 2, #KEYS do
    local field, value = ARGV[2 * i - lease_count - 1], ARGV[2 * i - lease_count]
    if value == 'null' then redis.call('hdel', KEYS[i], field) else redis.call('hset', KEYS[i], field, value) end
end
return tonumber(ARGV[1])"""


class _ReconnectBackoff(AbstractBackoff):
    """Raises after `timeout`. A limit on retries would not work, because redis-py nests its retry loops."""

    def __init__(self, timeout: float, cancel_descriptor: int | None = None) -> None:
        self._timeout = timeout
        self._cancel_descriptors = [] if cancel_descriptor is None else [cancel_descriptor]
        self.first_failure_time: float | None = None

    def __deepcopy__(self, _: object) -> Self:
        return self  # all connections share one timeout

    def compute(self, failures: int) -> float:
        self.first_failure_time = self.first_failure_time or time.monotonic()
        elapsed = time.monotonic() - self.first_failure_time
        # The first failure may only mean that a pooled connection is stale.
        if failures > 1 and (elapsed >= self._timeout or select.select(self._cancel_descriptors, [], [], 0)[0]):
            raise redis.RedisError(f"it has not answered for {elapsed:.0f} s.")
        return _POLL_SECONDS


class RedisStore(Store):
    """Each instance of each project has its own format version, and a hash for each record type."""

    def __init__(self, url: str, project: str, instance: str) -> None:
        self._name = f"Redis at {strip_url(url)}"
        self._instance = instance
        self._prefix = f"streamdag:{project}:{instance}:"
        self._format_key = f"{self._prefix}format"
        self._backoff = _ReconnectBackoff(0)
        try:
            self._client = redis.Redis.from_url(
                url,
                decode_responses=True,
                encoding_errors="surrogateescape",
                socket_connect_timeout=5,
                socket_timeout=30,
                retry=Retry(ExponentialBackoff(cap=0.5, base=0.05), 3),
            )
            self._client.connection_pool.make_connection()
        except (ValueError, TypeError) as error:
            raise SpecError(f"The URL of {self._name} is invalid: {error}", code="invalid-state-url") from None
        with self.use_client() as client:
            validate_format_version(int(client.get(self._format_key) or 0), self._name)

    def get_all(self, record_type: str) -> dict[str, Any]:
        with self.use_client() as client:
            return {key: json.loads(value) for key, value in client.hgetall(self._get_hash_key(record_type)).items()}

    def get(self, record_type: str, key: str) -> Any:
        with self.use_client() as client:
            return json.loads(client.hget(self._get_hash_key(record_type), key) or "null")

    def write(self, changes: Iterable[RecordChange], held_locks: Sequence[Lock] = ()) -> None:
        leases = cast(Sequence[Lease], held_locks)
        keys = [self._format_key, *(lease.key for lease in leases)]
        arguments = [FORMAT_VERSION, len(leases), *(lease.token for lease in leases)]
        for record_type, key, value in changes:
            keys.append(self._get_hash_key(record_type))
            arguments += [key, json.dumps(value)]
        with self.use_client() as client:
            version = client.eval(_WRITE, len(keys), *keys, *arguments)
        if not version:
            raise StateLostError(
                f"This run lost its lock in {self._name}, so another run may hold the lock now.", code="lock-lost"
            )
        validate_format_version(version, self._name)

    def list_projects(self, record_type: str) -> list[str]:
        suffix = f":{self._instance}:records:{record_type}"
        with self.use_client() as client:
            keys = set(client.scan_iter(f"streamdag:*:records:{record_type}", count=10_000))
        return sorted(key.removeprefix("streamdag:").removesuffix(suffix) for key in keys if key.endswith(suffix))

    def create_lock(self, name: str) -> Lock:
        return Lease(self, f"{self._prefix}lock:{name}")

    def is_locked(self, name: str) -> bool:
        with self.use_client() as client:
            return bool(client.eval(_IS_HELD, 1, f"{self._prefix}lock:{name}"))

    def set_reconnect_timeout(self, seconds: float = 60, cancel_descriptor: int | None = None) -> None:
        """Retry each later command for up to `seconds`, or until the pipe `cancel_descriptor` closes."""
        self._backoff = _ReconnectBackoff(seconds, cancel_descriptor)
        self._client.set_retry(Retry(self._backoff, -1))

    def close_idle_connections(self) -> None:
        """Close the pool's idle connections without waiting for the garbage collector."""
        self._client.connection_pool.disconnect(inuse_connections=False)

    @contextmanager
    def use_client(self) -> Iterator[Any]:
        """Yield the client, and convert its errors to `StateLostError`."""
        try:
            yield self._client
            self._backoff.first_failure_time = None
        except redis.RedisError as error:
            raise StateLostError(f"Cannot use the state in {self._name}: {error}") from None

    def _get_hash_key(self, record_type: str) -> str:
        return f"{self._prefix}records:{record_type}"


class Lease(Lock):
    def __init__(self, store: RedisStore, key: str) -> None:
        self._store = store
        self.key = key
        self.token = f"streamdag:holder:{os.urandom(16).hex()}"
        self._subscription: Any = None
        self._released = threading.Event()

    def acquire(self) -> bool:
        with self._store.use_client() as client:
            if self._subscription is None:
                self._subscription = client.pubsub()
                self._subscription.subscribe(self.token)
                self._subscription.get_message(timeout=30)  # the server's confirmation
            if not client.eval(_ACQUIRE, 1, self.key, self.token, int(LEASE_SECONDS * 1000)):
                return False
        threading.Thread(target=self._renew_until_released, daemon=True).start()
        return True

    def release(self) -> None:
        self._released.set()
        self._set_expiry(0)

    def _renew_until_released(self) -> None:
        renewed_at = time.monotonic()
        while not self._released.wait(_POLL_SECONDS):
            with suppress(redis.RedisError):
                self._subscription.get_message()  # subscribes again after a restart of the server
            if time.monotonic() - renewed_at > LEASE_SECONDS / 5:
                renewed_at = time.monotonic()
                self._set_expiry(LEASE_SECONDS)
        self._subscription.close()

    def _set_expiry(self, seconds: float) -> None:
        # If the server is unreachable the lease expires, and any write that it guards is rejected.
        with suppress(StreamdagError), self._store.use_client() as client:
            client.eval(_RENEW, 1, self.key, self.token, int(seconds * 1000))
