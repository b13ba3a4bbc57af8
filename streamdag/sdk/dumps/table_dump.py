"""Dumping resources to the tables of any destination."""

import os
import sqlite3
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from streamdag.columnar.batch import Batch, number_batches
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.columnar.spool import Spool
from streamdag.compute.row_keys import TupleKey, select_null_keys
from streamdag.connectors.destination import StagingContext, get_table_destination
from streamdag.errors import DataError, SpecError, format_list
from streamdag.model.descriptor import Descriptor
from streamdag.model.increments import Increment, Reload
from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite
from streamdag.sdk.context import StepContext
from streamdag.sdk.dumps.table_planning import get_primary_key, plan_quarantine_write, plan_writes
from streamdag.sdk.dumps.validation import validate_declared_fields
from streamdag.sdk.key_sets import request_key_check
from streamdag.sdk.package import Package
from streamdag.sdk.resource import Resource
from streamdag.validation.constraints import ConstraintChecker
from streamdag.validation.key_sets import KeySets
lazy from streamdag.sdk.dumps.increment_rows import select_highest_rows, skip_stored_rows


def dump_tables(package: Package, writes: Sequence[TableWrite], *, updated_column: str | None = None) -> None:
    """Validate every row, and stage a load for each of `writes`, to be published if the whole run succeeds.

    `updated_column` names a boolean field to add to the output rows: whether the row's key was already in its table.
    """
    dump = _TableDump(package.context)
    resources = {write.resource: package.get_table(write.resource) for write in writes}
    for write in writes:
        dump.connect(write)
    key_sets = request_key_check(package.context, [table.descriptor for table in package.select()])
    planned_writes = list(plan_writes(writes, resources, package.context.task.run.window))
    for write in planned_writes:
        resource = resources[write.resource]
        if resource.increment and resource.increment.watermark and not write.is_overwrite:
            resource.increment.validate_write(write, get_primary_key(resource))
    for table in package.select():
        table_writes = [write for write in planned_writes if resources[write.resource] is table]
        with package.context.increments.pause():
            dump.stage_resource(table, table_writes, key_sets)
            if updated_column and table_writes:
                dump.add_update_flags(table, table_writes, updated_column)

    def finish_dump() -> None:
        loads = package.context.outputs.loads
        package.stats.update(count_of_rows=sum(load.row_count for load in loads if not load.is_quarantine))
        dump.stage_quarantined_rows(resource.descriptor for resource in resources.values())

    package.at_end(finish_dump)


class _TableDump:
    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._locations: dict[tuple[str, str], str] = {}  # by destination and address
        self._staged_writes: list[TableWrite] = []
        self._has_reloaded_rows = False  # whether an earlier run may have quarantined some of the rows

    def connect(self, write: TableWrite) -> None:
        """Resolve the address of `write` and check the connection, once for each address."""
        if (write.destination, write.address) not in self._locations:
            destination = get_table_destination(write.destination)
            sources = self._context.sources
            resolve = sources.resolve_local_path if destination.is_local else sources.resolve_location
            location = destination.resolve_location(str(resolve(write.address)), ".")
            destination.check_connection(location, self._create_staging_context(write))
            self._locations[write.destination, write.address] = location

    def stage_resource(self, resource: Resource, writes: Sequence[TableWrite], key_sets: KeySets) -> None:
        """Make the rows of `resource` pass through each of `writes`, and into `key_sets`."""
        increment = resource.increment if resource.increment and resource.increment.watermark else None
        self._has_reloaded_rows |= bool(increment and increment.rule and increment.rule.reload is not Reload.NONE)
        primary_key = get_primary_key(resource)
        upserts = [write for write in writes if increment and increment.keeps_highest_row(write, primary_key)]
        # If every table stores only the highest row of a key, its other rows violate no key.
        key_checked_write = upserts[0] if upserts and upserts == writes else None
        if not key_checked_write:
            resource.map_batches(key_sets.spill_batch)
        fields = list(resource.fields.values())
        for write in writes:
            batches = _validate_batches(write, fields, resource.batches())
            if increment and write in upserts:
                spilled_keys = key_sets if write is key_checked_write else None
                resource.replace(self._stage_highest_rows(increment, write, fields, batches, spilled_keys))
            else:
                resource.replace(self._stage_batches(write, fields, batches))

    def _stage_highest_rows(
        self,
        increment: Increment,
        write: TableWrite,
        fields: list[Field],
        batches: Iterable[Batch],
        key_sets: KeySets | None,
    ) -> Iterator[Batch]:
        """Stage the rows of `batches` that no other row of their key is above, and then yield all of them."""
        spool = _BoundSpool(self._context.create_spool(batches), write.resource, fields)
        read_stored = partial(self._read_stored, write, fields)

        def select_rows() -> Iterator[Batch]:
            for batch, mask in select_highest_rows(increment, write, fields, spool, read_stored, self._context.engine):
                if key_sets:
                    key_sets.spill_batch(batch)
                if mask.any():
                    yield batch.filter(mask)

        deque(self._stage_batches(write, fields, select_rows()), maxlen=0)
        yield from spool

    def _read_stored(self, write: TableWrite, fields: list[Field], names: Sequence[str]) -> Iterator[Batch]:
        """Yield the columns `names` of the published table, unless the run discards its rows."""
        if write.is_overwrite or self._context.task.run.is_refresh:
            return iter(())
        key_fields = {field.name: field.with_default_format for field in fields if field.name in names}
        destination = get_table_destination(write.destination)
        return destination.read_keys(self._get_target(write), key_fields, self._create_staging_context(write))

    def _stage_batches(self, write: TableWrite, fields: list[Field], batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the validated `batches`. After the last one, add the load to the step's outputs."""
        scope = self._context.task.run
        write = replace(write, window_owner=scope.window_owner, is_refresh=scope.is_refresh)
        load: TableLoad = yield from get_table_destination(write.destination).stage_batches(
            self._get_target(write), fields, batches, self._create_staging_context(write)
        )
        self._context.outputs.loads.append(load)
        self._staged_writes.append(write)

    def add_update_flags(self, resource: Resource, writes: Sequence[TableWrite], column: str) -> None:
        """Add the field `column`: whether the row's merge key is in a table of `writes`, or in an earlier row."""
        fields = list(resource.fields.values())
        batches = resource.batches()

        def flag_updates() -> Iterator[Batch]:
            with ExitStack() as stack:
                key_sets = []
                for write in (write for write in writes if write.merge_keys):
                    key_set = stack.enter_context(closing(_DiskKeySet(self._context.run_directory, write.merge_keys)))
                    key_sets.append(key_set)
                    for keys in self._read_stored(write, fields, write.merge_keys):
                        key_set.add_keys(keys)
                for batch in batches:
                    flags = pl.repeat(False, len(batch), eager=True)
                    for key_set in key_sets:
                        flags |= key_set.add_keys(batch)
                    yield batch.replace_columns({column: Column(flags)})

        resource.replace(flag_updates())
        resource.add_field(column, "boolean")

    def stage_quarantined_rows(self, dumped_resources: Iterable[Descriptor]) -> None:
        if not (writes := list(self._staged_writes)):
            return
        earlier_loads = list(self._context.outputs.loads)
        for table, batches in self._context.quarantines.read_tables(dumped_resources):
            write = plan_quarantine_write(writes, table["name"])
            if any((load.address, load.table) == (write.address, write.table) for load in earlier_loads):
                message = f"The table {write.table!r} is needed for the quarantined rows. Rename the other table."
                raise SpecError(message, code="duplicate-target")
            fields = list(parse_schema_fields(table["schema"]).values())
            batches = _validate_batches(write, fields, batches)
            if self._has_reloaded_rows:
                # A row's number differs between runs. The row's reason is the last field, and the number precedes it.
                names = [field.name for field in (*fields[:-2], fields[-1])]
                spool = _BoundSpool(self._context.create_spool(batches), write.resource, fields)
                stored_batches = self._read_stored(write, fields, names) if any(map(len, spool)) else ()
                batches = skip_stored_rows(spool, stored_batches, names, self._context.engine)
            deque(self._stage_batches(write, fields, batches), maxlen=0)

    def _get_target(self, write: TableWrite) -> TableTarget:
        return TableTarget(self._locations[write.destination, write.address], write)

    def _create_staging_context(self, write: TableWrite) -> StagingContext:
        context = self._context
        display_name = context.sources.get_display_name(write.address)
        return StagingContext(context.run_directory, context.batch_bytes, display_name, context.log_notice)


def _validate_batches(write: TableWrite, fields: list[Field], batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield `batches`, cast and validated."""
    check_constraints = ConstraintChecker(fields)
    for batch in batches:
        validate_declared_fields(batch)
        batch = check_constraints(batch)
        if write.merge_keys and len(indexes := select_null_keys(batch, write.merge_keys).arg_true()):
            raise DataError(
                f"Resource {batch.resource!r}, {batch.describe_row(indexes[0])}: the merge key "
                f"{format_list(write.merge_keys)} of table {write.table!r} has no value, so the row would replace "
                "unrelated rows. Filter such rows out, or add a field that has a value to `keys`.",
                code="null-merge-key",
            )
        yield batch


class _BoundSpool:
    """Spooled batches that get their resource and fields again each time they are read."""

    def __init__(self, spool: Spool, resource_name: str, fields: list[Field]) -> None:
        self._read = partial(number_batches, spool, resource_name, {field.name: field for field in fields})

    def __iter__(self) -> Iterator[Batch]:
        return self._read()


class _DiskKeySet:
    """A set of row keys in a temporary SQLite database."""

    def __init__(self, directory: Path, key_names: Sequence[str]) -> None:
        self._key = TupleKey(key_names)
        self._connection = sqlite3.connect(os.path.join(tempfile.mkdtemp(dir=directory), "keys"))
        self._connection.execute("create table keys (key primary key) without rowid")

    def add_keys(self, batch: Batch) -> pl.Series:
        """Add the key of each row, and return for each whether it was already in the set."""
        keys = self._key(batch, nulls_match=True).to_list()
        cursors = (self._connection.execute("insert or ignore into keys values (?)", (key,)) for key in keys)
        return pl.Series([not cursor.rowcount for cursor in cursors], dtype=pl.Boolean)

    def close(self) -> None:
        self._connection.close()
