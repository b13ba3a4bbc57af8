"""Deriving the writes that a dump executes from those that it declares, given the resources' schemas and the window."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from streamdag.connectors.destination import get_table_destination
from streamdag.errors import SpecError, format_list
from streamdag.model.datasets import QUARANTINE_SUFFIX
from streamdag.model.keys import get_declared_keys
from streamdag.model.table_loads import ForeignKey, TableWrite
from streamdag.model.write_modes import VALID_FROM, WINDOW_COLUMNS, WINDOW_SINCE, WriteMode
from streamdag.sdk.resource import Resource, resolve_field_name


def plan_writes(
    declared_writes: Sequence[TableWrite], resources: Mapping[str, Resource], window: tuple[str, str] | None
) -> Iterator[TableWrite]:
    """Yield each of `declared_writes` with its field names resolved, and with the keys and indexes of its table."""
    for declared in declared_writes:
        resource = resources[declared.resource]
        write = _plan_mode(declared, resource, window)
        foreign_keys = () if window else tuple(_plan_foreign_keys(write, declared_writes, resources))
        yield replace(_plan_indexes(write, resource), foreign_keys=foreign_keys)


def plan_quarantine_write(writes: Sequence[TableWrite], resource_name: str) -> TableWrite:
    """Return the write of a resource's quarantined rows. It overwrites if the resource's write does, and else appends.

    A resource that is not among `writes` follows the first of them.
    """
    if base := next((write for write in writes if write.resource == resource_name), None):
        prefix = base.table
    else:
        base = writes[0]
        prefix = get_table_destination(base.destination).get_quarantine_prefix(base, resource_name)
    return TableWrite(
        destination=base.destination,
        address=base.address,
        table=prefix + QUARANTINE_SUFFIX,
        resource=resource_name,
        mode=WriteMode.OVERWRITE if base.is_overwrite else WriteMode.APPEND,
        schema=base.schema,
        options=base.options,
        window=base.window,
        is_quarantine=True,
    )


def get_primary_key(resource: Resource) -> tuple[str, ...]:
    """Return the field names of the primary key of `resource`, or an empty tuple."""
    return next(iter(_list_keys(resource, "primary key")), ())


def _list_keys(resource: Resource, key_type: str) -> list[tuple[str, ...]]:
    return [tuple(key.fields) for key in get_declared_keys(resource.descriptor) if key.key_type == key_type]


def _plan_mode(write: TableWrite, resource: Resource, window: tuple[str, str] | None) -> TableWrite:
    merge_keys = (write.merge_keys or get_primary_key(resource)) if write.mode.is_keyed else ()
    mode = WriteMode.APPEND if window and write.is_overwrite else write.mode  # a window replaces only its own rows
    if mode not in (supported_modes := get_table_destination(write.destination).supported_modes):
        raise SpecError(
            f"Table {write.table!r} has the mode {mode}, but the destination {write.destination!r} supports only "
            f"{format_list(sorted(map(str, supported_modes)))}.",
            code="unsupported",
        )
    if mode.is_keyed and not merge_keys:
        message = f"Table {write.table!r} needs `keys`, as resource {resource.name!r} has no primary key."
        raise SpecError(message, code="missing-parameter")
    if (mode is WriteMode.SCD2) != bool(write.effective_column):
        message = f"Table {write.table!r} must have both the mode scd2 and an `effective_column`, or neither."
        raise SpecError(message, code="invalid-parameter")
    if mode is WriteMode.SCD2 and window:
        message = f"Table {write.table!r} cannot be scd2 with `windows`: a rerun would lose history."
        raise SpecError(message, code="unsupported")
    return replace(
        write,
        resource=resource.name,
        mode=mode,
        window=window,
        merge_keys=[resolve_field_name(resource, name) for name in merge_keys],
        effective_column=write.effective_column and resolve_field_name(resource, write.effective_column),
        partition_by=[
            name if window and name in WINDOW_COLUMNS else resolve_field_name(resource, name)
            for name in write.partition_by
        ],
    )


def _plan_indexes(write: TableWrite, resource: Resource) -> TableWrite:
    """Return `write` with its primary key, its unique keys, and the indexes that its mode needs."""
    for index in write.indexes:
        for name in index:
            resource.get_field(name)  # raises if it is unknown
    # A key of the resource recurs in each SCD2 version, and in each window of each pipeline that appends.
    key_suffix: tuple[str, ...] = ()
    if write.effective_column:
        key_suffix = (VALID_FROM,)
    elif write.window and write.mode is WriteMode.APPEND:
        key_suffix = WINDOW_COLUMNS
    primary_key = get_primary_key(resource)
    if primary_key:
        primary_key += key_suffix
    indexes = list(write.indexes)
    if write.window:
        indexes.append((WINDOW_SINCE,))
    is_key_indexed = primary_key[: len(write.merge_keys)] == write.merge_keys
    if write.mode in (WriteMode.MERGE_OVERWRITE, WriteMode.SCD2) and not is_key_indexed:
        indexes.append(write.merge_keys)
    unique_keys = tuple(key + key_suffix for key in _list_keys(resource, "unique key"))
    return replace(write, primary_key=primary_key, unique_keys=unique_keys, indexes=indexes)


def _plan_foreign_keys(
    write: TableWrite, declared_writes: Sequence[TableWrite], resources: Mapping[str, Resource]
) -> Iterator[ForeignKey]:
    """Yield the foreign keys to other tables of the dump, except those that could block a later load of the parent."""
    resource = resources[write.resource]
    parent_modes = {WriteMode.APPEND, WriteMode.MERGE_UPSERT}
    if write.is_overwrite:
        parent_modes.add(WriteMode.OVERWRITE)
    for key in get_declared_keys(resource.descriptor):
        for parent_write in declared_writes:
            parent = resources[parent_write.resource]
            is_same_schema = (parent_write.address, parent_write.schema) == (write.address, write.schema)
            if parent.name != key.parent or not is_same_schema or parent_write.mode not in parent_modes:
                continue
            is_unique = tuple(key.parent_fields) in (get_primary_key(parent), *_list_keys(parent, "unique key"))
            if is_unique and _get_types(resource, key.fields) == _get_types(parent, key.parent_fields):
                yield ForeignKey(tuple(key.fields), parent_write.table, tuple(key.parent_fields))


def _get_types(resource: Resource, names: Sequence[str]) -> list[str]:
    return [resource.get_field(name).type for name in names]
