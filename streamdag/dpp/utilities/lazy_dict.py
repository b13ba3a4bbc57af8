"""`datapackage_pipelines.utilities.lazy_dict`."""

from functools import cached_property
from typing import Any

from streamdag.columnar.rows import LazyMapping


class LazyDict(LazyMapping):
    """A mapping whose subclass supplies the items in `_evaluate`, on first use. `dirty` is true after a change."""

    dirty = False

    def _evaluate(self) -> dict[Any, Any]:
        raise NotImplementedError

    @cached_property
    def inner(self) -> dict[Any, Any]:
        return self._evaluate()

    def __getitem__(self, key: Any) -> Any:
        return self.inner[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.inner[key] = value
        self.dirty = True

    def __delitem__(self, key: Any) -> None:
        del self.inner[key]
        self.dirty = True
