"""The results of `streamdag.run`. The data libraries are imported only when rows are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

lazy import polars as pl

from streamdag.errors import StreamdagError, format_suggestion
from streamdag.model.descriptor import Descriptor, get_streamed_resources
from streamdag.model.events import RunResult
from streamdag.sdk.workspace import DEFAULT_BATCH_BYTES, TemporaryWorkspace
lazy from streamdag.columnar.batch import Batch, bind_batches
lazy from streamdag.columnar.frames import collect_batches
lazy from streamdag.columnar.rows import iterate_rows
lazy from streamdag.formats.datapackage.stored_package import StoredPackage
lazy from streamdag.runtime.stream_reader import StreamReader
lazy from streamdag.runtime.wire import FrameReader


class Outcome:
    """The result of one pipeline, and the package that it produced."""

    def __init__(
        self, result: RunResult, package_path: str | None, stream_path: Path | None, workspace: TemporaryWorkspace
    ) -> None:
        self.id = result.pipeline
        self.status = result.status
        self.success = result.success
        self.stats = result.stats
        self.error = result.error
        self.error_code = result.error_code
        self.checks = result.checks
        self.path = Path(package_path) if package_path else None  # of its datapackage.json, if it dumps one
        self._stream_path = stream_path
        self._workspace = workspace

    @property
    def descriptor(self) -> Descriptor:
        self._require_rows()
        if self.path:
            return self._open_package().descriptor
        with self._open_stream() as reader:
            return reader.header.package

    def batches(self, resource: str | None = None) -> Iterator[Batch]:
        """Iterate over the rows of `resource` in bounded memory. The name is optional if there is only one."""
        tables = get_streamed_resources(self.descriptor)
        names = [table["name"] for table in tables]
        if resource not in names and (resource is not None or len(names) != 1):
            raise StreamdagError(
                f"`resource` must name a resource of {self.id}; got {resource!r}. {format_suggestion(resource, names)}",
                code="unknown-resource",
            )
        index = 0 if resource is None else names.index(resource)
        if self.path:
            batches = self._open_package().read_batches(
                tables[index], DEFAULT_BATCH_BYTES, self._workspace.create_spool
            )
        else:
            batches = self._read_stream(index)
        return bind_batches(batches, tables[index])

    def rows(self, resource: str | None = None) -> Iterator[dict[str, Any]]:
        """Iterate over the rows of `resource` as dicts, with exact values of their declared types."""
        return (row.inner for row in iterate_rows(self.batches(resource), typed=True))

    def to_polars(self, resource: str | None = None) -> pl.DataFrame:
        """Return all rows of `resource` as a DataFrame."""
        batches = self.batches(resource)
        table = next(table for table in get_streamed_resources(self.descriptor) if resource in (None, table["name"]))
        return collect_batches(batches, table)

    def _require_rows(self) -> None:
        if not self.success:
            raise StreamdagError(f"{self.id} has no rows to read, because it did not succeed.", code="no-output")
        if not self.path and not (self._stream_path and self._stream_path.exists()):
            raise StreamdagError(
                f"{self.id} has no rows to read: it dumps no package, and it was clean or ran on a worker.",
                code="no-output",
            )

    def _open_package(self) -> StoredPackage:
        return StoredPackage(str(self.path), self._workspace.sources)

    def _read_stream(self, resource_index: int) -> Iterator[Batch]:
        with self._open_stream() as reader:
            yield from reader.read_resource(resource_index)

    @contextmanager
    def _open_stream(self) -> Iterator[StreamReader]:
        with open(str(self._stream_path), "rb") as file:
            yield StreamReader(FrameReader(file), self._workspace.path)

    def __repr__(self) -> str:
        return f"<Outcome {self.id} {self.status}>"


class Outcomes(list[Outcome]):
    """An outcome for each pipeline, upstream first. It is indexed by position or by pipeline id."""

    @property
    def success(self) -> bool:
        return all(outcome.success for outcome in self)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for outcome in self:
            if outcome.id in (key, f"./{key}"):
                return outcome
        raise KeyError(key)


class RunFailed(StreamdagError):
    """At least one of `outcomes` is a failure. `code` is the error code of the first."""

    def __init__(self, outcomes: Outcomes) -> None:
        failures = [outcome for outcome in outcomes if not outcome.success]
        message = "\n".join(f"{outcome.id}: {outcome.error}" for outcome in failures)
        super().__init__(message, code=next((outcome.error_code for outcome in failures), None))
        self.outcomes = outcomes
