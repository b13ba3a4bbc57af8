import os
from dataclasses import replace
from typing import Literal, TypedDict, Unpack

from streamdag import OutFile, Package, StepTraits, TableWrite, WriteMode, processor
from streamdag.sdk import dump_tables


class LakeOptions(TypedDict, total=False):
    """
    mode: The [write mode](lakes.md#modes), by default `overwrite`
    keys: The fields that a merge or `scd2` matches rows by; by default the primary key
    partition_by: The fields that a new table is partitioned by
    effective_column: For `scd2`, the date or datetime field from which each row is valid
    compression: The codec of the new data files
    """

    mode: Literal["overwrite", "append", "merge_upsert", "merge_overwrite", "scd2"]
    keys: list[str] | None
    partition_by: list[str] | None
    effective_column: str | None
    compression: Literal["snappy", "zstd", "gzip", "lz4", "brotli", "none"] | None


def get_lake_traits(
    destination: str, resource: str, path: str, table: str, options: LakeOptions, **format_options: str | None
) -> StepTraits:
    write = TableWrite(
        destination=destination,
        address=path,
        table=table,
        resource=resource,
        mode=WriteMode(options.get("mode") or "overwrite"),
        options={**format_options, "compression": options.get("compression")},
        merge_keys=options.get("keys") or (),
        effective_column=options.get("effective_column"),
        partition_by=options.get("partition_by") or (),
    )
    return StepTraits(datasets_written=[write])


def get_traits(resource: str, path: str, **options: Unpack[LakeOptions]) -> StepTraits:
    return get_lake_traits("delta", resource, path, path, options)


@processor(traits=get_traits)
def dump_to_delta(package: Package, *, resource: str, path: OutFile, **options: Unpack[LakeOptions]) -> None:
    """Validate every row, and write a resource to a Delta Lake table in one commit if the whole run succeeds.

    [Lake tables](lakes.md) has the details.

    resource: The resource's name
    path: The table's directory
    """
    [write] = get_traits(resource, path, **options).table_writes
    directory = os.path.realpath(package.context.sources.resolve_local_path(path))
    dump_tables(package, [replace(write, table=os.path.basename(directory))])
