"""The state stores, which are backed up and restored without streamdag. Restoring `{}` deletes the state."""

from stateful.targets import read_directory, replace_directory
lazy import redis


class DefaultState:
    def __init__(self, project, services):
        self.project = project

    @property
    def directory(self):
        return self.project / ".streamdag"

    def back_up(self):
        return read_directory(self.directory)

    def restore(self, backup):
        replace_directory(self.directory, backup)


class SqliteUrlState(DefaultState):
    def __init__(self, project, services):
        super().__init__(project, services)
        project.environment["STREAMDAG_STATE"] = f"sqlite:///{self.directory}/state.db"

    @property
    def directory(self):
        return self.project.root.parent / "state"


class RedisState:
    def __init__(self, project, services):
        self._url = project.environment["STREAMDAG_STATE"] = services.redis_url
        self.restore({})

    def back_up(self):
        with redis.Redis.from_url(self._url) as client:
            return {key: client.dump(key) for key in client.scan_iter() if client.ttl(key) == -1}  # a lock expires

    def restore(self, backup):
        with redis.Redis.from_url(self._url) as client:
            client.flushdb()
            for key, value in backup.items():
                client.restore(key, 0, value)


STATE_CLASSES = frozendict(default=DefaultState, url=SqliteUrlState, redis=RedisState)
