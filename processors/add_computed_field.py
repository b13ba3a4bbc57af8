from typing import Any, Literal, NotRequired, TypedDict

from streamdag import (
    Execution,
    FieldProperties,
    Package,
    Resource,
    Selector,
    StepTraits,
    processor,
    to_field_patterns,
)
from streamdag.sdk import (
    PRESERVES_EMPTY_STRINGS,
    SpecError,
    Template,
    plan_computed_column,
    split_wide_results,
    validate_text_order,
)


class ComputedField(TypedDict):
    operation: Literal["constant", "sum", "avg", "min", "max", "multiply", "join", "format"]
    target: str | FieldProperties
    source: NotRequired[list[str]]
    with_: NotRequired[Any]


_MAX_RESULT_BATCHES = 8  # a computed column may have the bytes of this many batches


def get_traits(fields: list[ComputedField], resources: Selector) -> StepTraits:
    has_template = any(field["operation"] == "format" for field in fields)
    operands = (name for field in fields for name in field.get("source", []))
    targets = (field["target"] for field in fields)
    return StepTraits(
        execution=Execution.ROW_WISE,
        resources=resources,
        fields_read=None if has_template else to_field_patterns(operands),
        fields_written=[target if isinstance(target, str) else target.get("name", "") for target in targets],
    )


@processor(traits=get_traits)
def add_computed_field(package: Package, *, fields: list[ComputedField], resources: Selector = None) -> None:
    """Add fields that are computed from others in the same row. Each may use the earlier ones.

    | Operation | Result |
    |---|---|
    | `constant` | `with` |
    | `sum`, `multiply` | The exact decimal result for the `source` fields |
    | `avg` | Their mean, to 28 digits |
    | `min`, `max` | The minimum or maximum cell, unchanged: uncast text stays uncast. Also for text, dates and times |
    | `join` | Their text, separated by `with` |
    | `format` | `with`, as a Python format string: `'{year}-{month:02d}'` |

    Missing values are ignored: the sum of none is 0, and the others give null. As in dpp, `{field}` gives `None`
    for a null that has been cast; and to `format` and `join`, an empty cell that has not is empty text.

    fields: A list of `{operation, target, source, with}`. `target` is a name, or a field's properties with its `name`.
        An existing field with that name is replaced
    """
    for table in package.select(resources):
        for field in fields:
            _add_field(table, field, package.context.batch_bytes)


def _add_field(table: Resource, field: ComputedField, batch_bytes: int) -> None:
    target = {"name": field["target"]} if isinstance(field["target"], str) else field["target"]
    if "name" not in target:
        raise SpecError("A `target` that is a mapping needs a `name`.", code="missing-parameter")
    operation = field["operation"]
    sources = field.get("source", [])
    argument = field.get("with_", "")
    if operation not in ("constant", "format") and not sources:
        raise SpecError(f"The operation {operation!r} needs its operands in `source`.", code="missing-parameter")
    descriptor, compute, ordered_fields = plan_computed_column(table.schema, operation, sources, argument, target)
    if ordered_fields:
        table.replace(validate_text_order(table.batches(), ordered_fields))
    operands = table.resolve_field_paths(Template(str(argument)).names) if operation == "format" else sources
    table.derive({target["name"]: () if operation == "constant" else operands})
    if operation in ("format", "join"):
        if any(operand.preserves_empty_strings for name, operand in table.fields.items() if name in operands):
            descriptor[PRESERVES_EMPTY_STRINGS] = True
        table.replace(split_wide_results(table.batches(), compute, _MAX_RESULT_BATCHES * batch_bytes))
    table.map_batches(lambda batch: batch.replace_columns({target["name"]: compute(batch)}))
    table.add_field(**descriptor)
