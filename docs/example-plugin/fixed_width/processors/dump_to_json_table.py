from typing import Literal

from streamdag import OutFile, Package, StepTraits, TableWrite, processor
from streamdag.sdk import dump_tables


def get_traits(resource: str, path: str, table: str, mode: str, keys: list[str] | None) -> StepTraits:
    write = TableWrite(
        destination="json_table", address=path, table=table, resource=resource, mode=mode, merge_keys=keys or ()
    )
    return StepTraits(datasets_written=[write])


@processor(traits=get_traits)
def dump_to_json_table(
    package: Package,
    *,
    resource: str,
    path: OutFile,
    table: str,
    mode: Literal["overwrite", "append", "merge_upsert"] = "overwrite",
    keys: list[str] | None = None,
) -> None:
    """Validate every row, and write a resource to a JSON table if the whole run succeeds.

    resource: The resource's name
    path: The directory of the tables
    table: The table's name
    mode: The write mode
    keys: The fields that `merge_upsert` matches rows by; by default the primary key
    """
    package.declare_lineage()
    dump_tables(package, get_traits(resource, path, table, mode, keys).table_writes)
