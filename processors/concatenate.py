from collections import defaultdict
from itertools import chain

from streamdag import Descriptor, Field, Package, Resource, Selector, StepTraits, processor
from streamdag.sdk import (
    STREAMING,
    Origin,
    SpecError,
    concatenate_increments,
    find_duplicates,
    format_list,
    merge_fields,
    parse_key_fields,
    parse_schema_fields,
    project_batches,
)


@processor(traits=StepTraits(concatenates_resources=True))
def concatenate(
    package: Package,
    *,
    fields: dict[str, list[str] | None],
    sources: Selector = None,
    target: Descriptor | None = None,
) -> None:
    """Concatenate resources into one, at the position of the first.

    Fields with different inferred types become a string; or `any`, if one has strings or mixed values from a typed
    source.

    fields: For each field of the target, the other names that it has in the sources. No other field is kept
    sources: Which resources, as `resources` does elsewhere
    target: Properties of the new resource. Its `name` is `concat` by default, and its `path` is `data/NAME.csv`
    """
    pairs = [(alias, name) for name, aliases in fields.items() for alias in dict.fromkeys([*(aliases or []), name])]
    if duplicates := find_duplicates(alias for alias, _ in pairs):
        raise SpecError(f"{format_list(duplicates)} can map to only one field of the target.", code="duplicate-field")
    renames = dict(pairs)
    if not (tables := package.select(sources)):
        raise SpecError("There are no resources with rows to concatenate.", code="unknown-resource")
    schema = _build_schema(tables, renames)
    name = (target or {}).get("name", "concat")
    descriptor = {"name": name, "path": f"data/{name}.csv", **(target or {}), "schema": schema, STREAMING: True}
    descriptor |= {"mediatype": "text/csv", "profile": "tabular-data-resource"}
    contents = [project_batches(table.batches(), renames, parse_schema_fields(schema)) for table in tables]
    origins: dict[str, list[Origin]] = {name: [] for name in fields}
    for table in tables:
        for source_name in filter(renames.__contains__, table.fields):
            origins[renames[source_name]].append((table, source_name))
    added = package.append(descriptor, chain.from_iterable(contents), after=tables[0])
    added.derive(origins, copied=True)
    step = package.context.increments.step
    increments = [
        table.increment
        and table.increment.copy_fields(step, {renames[name]: name for name in table.fields if name in renames})
        for table in tables
    ]
    added.increment = concatenate_increments(step, increments)
    for table in tables:
        package.remove(table)


def _build_schema(tables: list[Resource], renames: dict[str, str]) -> Descriptor:
    """Return the target schema, with the fields and the primary key in order of first occurrence in `tables`."""
    source_fields: dict[str, list[Field]] = defaultdict(list)
    primary_key = []
    for table in tables:
        for field in (field for field in table.fields.values() if field.name in renames):
            name = renames[field.name]
            if not source_fields[name] and field.name in parse_key_fields(table.schema.get("primaryKey") or []):
                primary_key.append(name)
            source_fields[name].append(field)
    fields = [{**merge_fields(sources), "name": name} for name, sources in source_fields.items()]
    fields += [
        {"name": name, "type": "string"} for name in dict.fromkeys(renames.values()) if name not in source_fields
    ]
    return {"fields": fields, "primaryKey": primary_key} if primary_key else {"fields": fields}
