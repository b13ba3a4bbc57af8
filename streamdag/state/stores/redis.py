"""The Redis store's registration, which can be imported without the `redis` extra."""

from pathlib import Path

from streamdag.registry import import_extra
from streamdag.state.store import Store
lazy from streamdag.state.redis_store import RedisStore

ALSO = ("rediss", "unix")


def open_store(url: str, root: Path, project: str, instance: str) -> Store:
    import_extra("redis", "redis", "State in Redis")
    return RedisStore(url, project, instance)
