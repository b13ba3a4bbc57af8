"""The temporary resources for reading packages outside a run."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.resolver import AddressResolver
lazy from streamdag.columnar.batch import Batch
lazy from streamdag.columnar.spool import Spool

DEFAULT_BATCH_BYTES = 4 << 20


class TemporaryWorkspace:
    """A temporary directory for downloads and spooled rows."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="streamdag-"))
        # Unlike TemporaryDirectory, this does not warn if it is left to the garbage collector, as the API's results do.
        self._remove_directory = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self.sources = AddressResolver(InputTracker(), self.path, {})

    def create_spool(self, batches: Iterable[Batch]) -> Spool:
        return Spool(batches, self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._remove_directory()
