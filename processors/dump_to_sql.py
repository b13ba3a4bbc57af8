from typing import Literal, NotRequired, TypedDict

from streamdag import Field, OutFile, Package, Resource, StepTraits, TableWrite, WriteMode, processor
from streamdag.sdk import dump_tables, get_primary_key


class TableOptions(TypedDict):
    resource_name: str
    mode: NotRequired[Literal["rewrite", "append", "update", "overwrite", "merge_upsert", "merge_overwrite", "scd2"]]
    keys: NotRequired[list[str] | None]
    effective_column: NotRequired[str | None]
    update_keys: NotRequired[list[str] | None]
    indexes: NotRequired[list[list[str] | str] | None]
    indexes_fields: NotRequired[list[list[str] | str] | None]
    schema: NotRequired[str]


def get_traits(tables: dict[str, TableOptions], engine: str) -> StepTraits:
    writes = [
        TableWrite(
            destination="sql",
            address=engine,
            table=name,
            resource=table["resource_name"],
            mode=WriteMode(table.get("mode", "overwrite")),
            schema=table.get("schema"),
            merge_keys=table.get("keys") or table.get("update_keys") or (),
            effective_column=table.get("effective_column"),
            indexes=[
                [index] if isinstance(index, str) else index
                for index in table.get("indexes") or table.get("indexes_fields") or ()
            ],
        )
        for name, table in tables.items()
    ]
    return StepTraits(datasets_written=writes)


@processor(traits=get_traits)
def dump_to_sql(
    package: Package,
    *,
    tables: dict[str, TableOptions],
    engine: OutFile = "env://DPP_DB_ENGINE",
    updated_column: str | None = None,
    updated_id_column: str | None = None,
) -> None:
    """Validate every row, and write resources to a database in one transaction if the whole run succeeds.

    [Databases](databases.md) has the details.

    tables: For each table, its `resource-name`; its [`mode`](lakes.md#modes), by default `rewrite`; the `keys` or
        `update_keys`, by default the primary key; the `effective_column` of `scd2`; `indexes`, a list of lists of
        fields; and the database's `schema`
    engine: The database's URL, in SQLAlchemy's syntax
    updated_column: Adds a boolean field to the output rows: whether the row's key was already in the table
    updated_id_column: Adds a field that is always null, as in dpp
    """
    resources = list(dict.fromkeys(package.get_table(table["resource_name"]) for table in tables.values()))
    for resource in resources:
        _allow_empty_string_keys(resource)
    dump_tables(package, get_traits(tables, engine).table_writes, updated_column=updated_column)
    if updated_id_column:
        for resource in resources:
            resource.add_field(updated_id_column, "integer")
            resource.map_batches(lambda batch: batch.select(batch.names))


def _allow_empty_string_keys(resource: Resource) -> None:
    """Make '' a valid value in each primary key field of `resource` that is declared a string, as in dpp."""
    for field in resource.schema["fields"]:
        if (
            field["name"] in get_primary_key(resource)
            and field.get("type") == "string"
            and not Field(field).is_inferred
        ):
            field.setdefault("missingValues", list(filter(None, resource.get_field(field["name"]).missing_values)))
