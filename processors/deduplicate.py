from streamdag import Package, RowGrouping, Selector, StepTraits, processor, spills
from streamdag.sdk import (
    NullableKey,
    TupleKey,
    keep_first_rows,
    keep_latest_rows,
    parse_key_fields,
    resolve_field_name,
    validate_text_order,
)


def get_traits(resources: Selector, keys: list[str] | None, latest_by: list[str] | None, keep_ties: bool) -> StepTraits:
    grouping = RowGrouping(keys=keys or (), latest_by=latest_by or (), keeps_first=latest_by is None and not keep_ties)
    return StepTraits(resources=resources, fields_written=(), grouping=grouping)


@processor(traits=get_traits)
@spills
def deduplicate(
    package: Package,
    *,
    resources: Selector = None,
    keys: list[str] | None = None,
    latest_by: list[str] | None = None,
    keep_ties: bool = False,
) -> None:
    """Keep the first row with each primary key. With no primary key, whole rows are compared.

    Every row whose key is null in all its fields is kept.

    keys: The fields to compare instead, in any letter case
    latest_by: Keeps the row with the highest values in these fields; of ties, the last. A missing value is lowest
    keep_ties: Keeps all rows that tie for highest
    """
    engine = package.context.engine
    for table in package.select(resources):
        declared_names = keys or parse_key_fields(table.schema.get("primaryKey") or [])
        key_names = [resolve_field_name(table, name) for name in declared_names] or list(table.fields)
        order_names = [resolve_field_name(table, name) for name in latest_by or []]
        batches = validate_text_order(table.batches(), [table.get_field(name) for name in order_names])
        key = NullableKey(key_names) if declared_names else TupleKey(key_names)
        if keeps_first := latest_by is None and not keep_ties:
            table.replace(keep_first_rows(batches, key, engine))
        else:
            table.replace(keep_latest_rows(batches, key, order_names, engine, keep_ties=keep_ties))
        if table.increment:
            step = package.context.increments.step
            table.increment = table.increment.group_rows(
                step, key_names, "first" if keeps_first else "row", order_names
            )
        table.choose_rows([*key_names, *order_names])
