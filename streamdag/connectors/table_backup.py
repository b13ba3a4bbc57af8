"""Staging a published table as a load, so that a rollback can restore it."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from streamdag.model.table_loads import TableLoad, TableWrite
from streamdag.storage.input_tracker import digest_file
lazy from streamdag.columnar.batch import Batch, bind_batches
lazy from streamdag.columnar.field import Field, parse_schema_fields
lazy from streamdag.connectors.staged_rows import NULL_MARKER
lazy from streamdag.validation.constraints import ConstraintChecker


def stage_native_backup(write: TableWrite, directory: Path, write_backup: Callable[[Path], int]) -> TableLoad:
    """Return the load of the file that `write_backup` creates in `directory`. It returns the row count."""
    path = Path(mkdtemp(dir=directory)) / "backup"
    row_count = write_backup(path)
    return TableLoad(
        **vars(_to_plain_overwrite(write)),
        rows_path=str(path),
        row_count=row_count,
        digest=digest_file(path),
        columns=frozendict(),
        is_backup=True,
    )


def stage_published_rows(
    write: TableWrite,
    field_types: Mapping[str, str],
    primary_key: tuple[str, ...],
    rows: Iterable[Batch],
    stage_batches: Callable[[TableWrite, Sequence[Field], Iterable[Batch]], Generator[Batch, None, TableLoad]],
) -> TableLoad:
    """Return an ordinary load of a table's `rows`, cast to `field_types`."""
    descriptors = [{"name": name, "type": field_type} for name, field_type in field_types.items()]
    schema = {"fields": descriptors, "missingValues": [NULL_MARKER]}
    fields = list(parse_schema_fields(schema).values())
    batches = map(ConstraintChecker(fields), bind_batches(rows, {"name": write.table, "schema": schema}))
    staging = stage_batches(replace(_to_plain_overwrite(write), primary_key=primary_key), fields, batches)
    try:
        while True:
            next(staging)
    except StopIteration as stop:
        load: TableLoad = stop.value
        return load


def _to_plain_overwrite(write: TableWrite) -> TableWrite:
    return TableWrite(
        destination=write.destination,
        address=write.address,
        table=write.table,
        resource=write.resource,
        schema=write.schema,
        options=write.options,
        is_quarantine=write.is_quarantine,
        is_refresh=True,
    )
