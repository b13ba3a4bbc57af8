"""An ordered `map` on a thread pool, for functions that release the GIL, as polars and pyarrow do."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

WORKER_THREAD_COUNT = min(4, os.cpu_count() or 1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computing up to `threads` results ahead.

    The first item is processed in the calling thread, as callers often consume only one result.
    """
    items = iter(items)
    yield from map(function, islice(items, 1))
    if not (second := list(islice(items, 1))):
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in chain(second, items):
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
        except Exception:
            yield from (future.result() for future in pending)  # the results that precede the error are still valid
            raise
        while pending:
            yield pending.popleft().result()
