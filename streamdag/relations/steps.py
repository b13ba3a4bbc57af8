"""The steps of the pipelines that `RelationDAG.run` generates, and the plans that they read."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from streamdag.columnar.frames import spill_to_lazy_frame
from streamdag.errors import DataError
from streamdag.formats.datapackage.stored_package import StoredPackage
from streamdag.model.descriptor import STREAMED_FROM, STREAMING, Descriptor
from streamdag.model.record import frozen_record
from streamdag.relations.column_origins import ColumnOrigin
from streamdag.relations.exact_cells import read_exact_batches
from streamdag.relations.resources import build_derived_descriptor
from streamdag.sdk.context import StepContext
from streamdag.sdk.loading.stored_resources import add_stored_resources
from streamdag.sdk.package import Package
from streamdag.storage.input_tracker import digest_value


class ResourcePlan(NamedTuple):
    descriptor: Descriptor
    base: str | None  # the location that a stored resource's paths are resolved against; None for a derived one

    def open_package(self, context: StepContext) -> StoredPackage:
        assert self.base
        return StoredPackage(self.base, context.sources, {"resources": [self.descriptor]})


class PackagePlan(NamedTuple):
    properties: Descriptor
    resources: list[ResourcePlan]
    column_origins: dict[str, dict[str, list[ColumnOrigin]]]  # by derived relation and column


@frozen_record
class ParquetScan:
    path: Path

    @classmethod
    def for_result(cls, root: Path, name: str) -> Self:
        return cls(root / "results" / f"{digest_value(name)}.parquet")

    def __call__(self) -> pl.LazyFrame:
        return pl.scan_parquet(self.path, glob=False)


def write_parquet(frame: pl.LazyFrame, path: Path) -> None:
    """Write `frame` to `path` as Parquet. The fixed row group size makes the bytes depend only on the rows."""
    frame.sink_parquet(path, compression="lz4", statistics=False, row_group_size=65_536)


def compute_relation() -> None:
    """Compute one relation, and publish it as Parquet, which preserves polars' types for its dependants."""
    with _open_plan() as (package, root, plan):
        context = package.context
        directory = Path(tempfile.mkdtemp(dir=context.run_directory))
        if isinstance(plan, ResourcePlan):
            source = plan.open_package(context)
            batches = source.read_batches(source.resources[0], context.batch_bytes, context.create_spool)
            frame = spill_to_lazy_frame(batches, source.resources[0], directory)
        else:
            frame = plan[-1].compile(lambda name: ParquetScan.for_result(root, name)())
        write_parquet(frame, directory / "result")
        file = context.stage_file(ParquetScan.for_result(root, context.task.parameters["name"]).path)
        file.copy_from(directory / "result")
        context.outputs.moves.append(file.close())


def gather_package() -> None:
    """Send every resource to the dump step. A stored table is read from its package, so its text is unchanged."""
    with _open_plan() as (package, root, plan):
        context = package.context
        package.descriptor.update(plan.properties)
        sources = {
            resource.descriptor["name"]: resource.open_package(context) for resource in plan.resources if resource.base
        }
        for declared, base in plan.resources:
            name = declared["name"]
            if base:
                add_stored_resources(package, sources[name], None)
                continue
            frame = ParquetScan.for_result(root, name)()
            try:
                descriptor = build_derived_descriptor(declared, frame)
            except ValueError as error:
                raise DataError(str(error), code="invalid-descriptor") from None
            batches = read_exact_batches(frame, plan.column_origins[name], sources, context.engine)
            package.append({**descriptor, STREAMING: True}, batches)
        for descriptor in (resource.descriptor for resource in package.resources):
            # These properties describe the local source file, which the dump needs only if it copies that file.
            if descriptor.get(STREAMING) or "path" not in descriptor:
                descriptor.pop(STREAMED_FROM, None)
                descriptor.pop("stats", None)


@contextmanager
def _open_plan() -> Iterator[tuple[Package, Path, Any]]:
    """Yield the step's package, the generated project's root and the plan. Send the package after the block."""
    context = StepContext.current
    assert context
    root = Path.cwd()
    os.chdir(context.task.parameters["working_directory"])  # the caller's functions may use relative paths
    package = Package(context)
    try:
        yield package, root, pickle.loads((root / "plans" / context.task.parameters["plan"]).read_bytes())
        package.send()
    except pl.exceptions.PolarsError as error:
        raise DataError(str(error).partition("\n\nResolved plan")[0], code="query-failed") from None
