import re
from collections.abc import Iterable, Iterator

from streamdag import Batch, Package, Resource, RowGrouping, StepTraits, StreamdagError, processor, spills
from streamdag.sdk import (
    ABSENT_PARENTS,
    SpecError,
    SqlQuery,
    StagedTable,
    add_keys,
    build_fields,
    derive_query_increment,
    find_duplicates,
    get_output_names,
    query_mentions_table,
    rename_in_keys,
    validate_declared_fields,
)

_NONDETERMINISTIC = re.compile(
    r"\b(now|today|random|uuid\w*|gen_random_uuid)\s*\(|\bcurrent_(date|time)|\bsample\b", re.I
)


def get_traits(query: str) -> StepTraits:
    # Planning cannot parse the query. A match only makes a load send whole groups; the step then reads the real plan.
    may_group = re.search(r"(?i)\b(group\s+by|partition\s+by|select\s+distinct)\b", query)
    return StepTraits(accepts_increment=True, grouping=RowGrouping(keys=None) if may_group else None)


@processor(traits=get_traits)
@spills
def sql(package: Package, *, query: str, name: str) -> None:
    """Add the result of a DuckDB query, in which each resource is a table of its declared types.

    A field that the query passes through keeps its cells and properties, and its keys unless rows are joined or
    aggregated. [SQL](sql.md) has the rules. The query can read nothing but the package.

    query: One `select`
    name: The result's name. An existing resource with that name is replaced
    """
    context = package.context
    if _NONDETERMINISTIC.search(query):
        context.input_tracker.unchecked.add("used the current time or random values")
    readers = [(table, table.batches()) for table in package.select() if query_mentions_table(query, table.name)]
    if duplicates := find_duplicates(table.name for table, _ in readers):
        message = f"More than one resource is named {duplicates[0]!r}. Rename one before the query."
        raise SpecError(message, code="duplicate-name")
    if any(table.increment for table, _ in readers):
        record_lookup = context.increments.record_lookup
        readers = [(table, rows if table.increment else record_lookup(table.name, rows)) for table, rows in readers]
    replaced = [resource for resource in package.resources if resource.name == name]
    for resource in replaced:
        resource.replace(())
    # The query may mention a name without reading that table, so these errors are deferred until the plan is known.
    errors: dict[str, StreamdagError] = {}
    staged_tables = [
        StagedTable(table.name, table.fields, _record_undeclared_keys(batches, errors), context.engine.directory)
        for table, batches in readers
    ]
    result = SqlQuery(query, {"main": staged_tables}, context.engine)
    sources = [table for table, _ in readers if not result.plan or ("main", table.name) in result.plan.tables]
    for source in sources:
        if source.name in errors:
            raise errors[source.name]

    for resource in replaced:
        _update_references(package, resource, result)
    added = package.add(name, {}, result.read_batches())
    added.schema["fields"] = build_fields(result)
    added.derivation.query = query
    added.increment = derive_query_increment(context.increments.step, result, sources)
    selected_tables = {column.table for output in result.outputs for column in output.flow.inputs}
    for source in sources:
        if not result.plan or source.name in (name, *selected_tables):
            _inherit_keys(package, added, source, result)
    for resource in replaced:
        added.descriptor["path"] = resource.descriptor.get("path", added.descriptor["path"])
        package.resources.insert(package.resources.index(resource), package.resources.pop())
        package.remove(resource)


def _record_undeclared_keys(batches: Iterable[Batch], errors: dict[str, StreamdagError]) -> Iterator[Batch]:
    for batch in batches:
        try:
            validate_declared_fields(batch)
        except StreamdagError as error:
            errors.setdefault(batch.resource, error)
        yield batch


def _inherit_keys(package: Package, added: Resource, source: Resource, result: SqlQuery) -> None:
    for key in add_keys(added.descriptor, source.descriptor, result):
        package.notice(
            f"The {key} is dropped from the query's result {added.name!r}. If it still holds, declare it with set_keys."
        )
    if "foreignKeys" in added.schema and ABSENT_PARENTS in source.descriptor:
        added.descriptor[ABSENT_PARENTS] = dict(source.descriptor[ABSENT_PARENTS])


def _update_references(package: Package, replaced: Resource, result: SqlQuery) -> None:
    """Rename or drop the foreign keys that refer to `replaced`, according to the fields of `result`."""
    children = [resource.descriptor for resource in package.resources if resource is not replaced]
    rename_in_keys(children, replaced.name, get_output_names(result, replaced.name))
    output_names = {output.name for output in result.outputs}
    package.drop_keys(
        lambda key: key.resource != key.parent == replaced.name and not output_names.issuperset(key.parent_fields),
        "the query omits its field",
    )
