from typing import NotRequired, TypedDict

from streamdag import Execution, Limit, Package, Resource, RowGrouping, Selector, StepTraits, processor, to_name_list
from streamdag.sdk import (
    ABSENT_PARENTS,
    OnError,
    SpecError,
    get_declared_keys,
    get_key_fields,
    handle_row_errors,
    validate_error_limit,
)


class Reference(TypedDict):
    pipeline: NotRequired[str]
    resource: NotRequired[str | None]
    fields: str | list[str]


class ForeignKey(TypedDict):
    fields: str | list[str]
    reference: Reference


def get_traits(
    resources: Selector, primaryKey: str | list[str] | None, foreignKeys: list[ForeignKey] | None, on_error: OnError
) -> StepTraits:
    references = [key["reference"] for key in foreignKeys or []]
    return StepTraits(
        execution=Execution.ROW_WISE if on_error == "fail" else Execution.BLOCKING,
        referenced_pipelines=[reference["pipeline"] for reference in references if reference.get("pipeline")],
        resources=resources,
        fields_written=None if on_error == "clear" else (),
        primary_key=to_name_list(primaryKey),
        grouping=RowGrouping(keys=to_name_list(primaryKey), keeps_first=True)
        if primaryKey and on_error != "fail"
        else None,
        accepts_increment=True,
    )


@processor(traits=get_traits)
def set_keys(
    package: Package,
    *,
    resources: Selector = None,
    primaryKey: str | list[str] | None = None,
    uniqueKeys: list[list[str]] | None = None,
    foreignKeys: list[ForeignKey] | None = None,
    on_error: OnError = "fail",
    max_errors: Limit | None = None,
) -> None:
    """Declare keys, for the sink to check. Each key type that is given replaces the existing keys; `[]` removes it.

    primaryKey: A field, or a list
    uniqueKeys: A list of lists of fields
    foreignKeys: `[{fields: […], reference: {resource: NAME, fields: […]}}]`. With no `resource`, it refers to itself.
        With `pipeline: ID`, it refers to [a table that another pipeline publishes](data.md#keys)
    on_error: The handling of [a row that violates any of its keys](checks.md#bad-rows): `fail`, `drop`,
        `clear` or `quarantine`
    max_errors: More such rows than this in a resource fail the run: a count, or a percentage such as `1%`
    """
    validate_error_limit(on_error, max_errors)
    properties = {"primaryKey": primaryKey, "uniqueKeys": uniqueKeys, "foreignKeys": foreignKeys}
    if all(keys is None for keys in properties.values()) and on_error == "fail":
        message = "At least one of `primaryKey`, `uniqueKeys` and `foreignKeys` is required."
        raise SpecError(message, code="missing-parameter")
    for table in package.select(resources):
        for property_name, keys in properties.items():
            if keys:
                table.schema[property_name] = keys
            elif keys is not None:
                table.schema.pop(property_name, None)
        declared_keys = get_declared_keys(table.descriptor)
        for key in declared_keys:
            get_key_fields(key, table.descriptor, key.fields)  # raises for an unknown field
        if foreignKeys:
            table.descriptor.pop(ABSENT_PARENTS, None)
            table.schema["foreignKeys"] = [key.descriptor for key in declared_keys if key.parent]
    if on_error != "fail":
        for table in _sort_parents_first(package.select(resources)):
            handle_row_errors(package, table, on_error, max_errors, keys=get_declared_keys(table.descriptor))


def _sort_parents_first(tables: list[Resource]) -> list[Resource]:
    """Return `tables` with parents before children, so that the children of a rejected row are rejected too.

    In a cycle, the sink reports any such children that remain.
    """
    pending = list(tables)
    ordered: list[Resource] = []
    while pending:
        names = {table.name for table in pending}
        ready = [
            table
            for table in pending
            if all(key.parent not in names - {table.name} for key in get_declared_keys(table.descriptor))
        ]
        ordered += ready or pending
        pending = [table for table in pending if table not in ordered]
    return ordered
