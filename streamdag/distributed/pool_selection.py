"""The choice between local processes and workers. Celery's pool is imported only if it is used."""

from streamdag.executor.pool import JobPool, LocalPool
lazy from streamdag.distributed.celery_pool import CeleryPool


def get_pool_class(is_distributed: bool) -> type[JobPool]:
    return CeleryPool if is_distributed else LocalPool
