from typing import Unpack

from streamdag import OutFile, Package, StepTraits, processor
from streamdag.sdk import dump_tables

from .dump_to_delta import LakeOptions, get_lake_traits


def get_traits(resource: str, path: str, table: str, catalog: str | None, **options: Unpack[LakeOptions]) -> StepTraits:
    return get_lake_traits("iceberg", resource, path, table, options, catalog=catalog)


@processor(traits=get_traits)
def dump_to_iceberg(
    package: Package,
    *,
    resource: str,
    path: OutFile,
    table: str,
    catalog: str | None = None,
    **options: Unpack[LakeOptions],
) -> None:
    """Validate every row, and write a resource to an Iceberg table in one commit if the whole run succeeds.

    It also has the other parameters of `dump_to_delta`. [Lake tables](lakes.md) has the details.

    resource: The resource's name
    path: The warehouse: the directory in which new tables are created
    table: `namespace.name`, or a name in the namespace `default`
    catalog: A catalog in pyiceberg's configuration; by default the SQLite file `catalog.db` in `path`
    """
    dump_tables(package, get_traits(resource, path, table, catalog, **options).table_writes)
