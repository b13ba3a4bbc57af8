from dataclasses import replace

from streamdag import Package, Selector, StepTraits, processor, spills, to_field_patterns
from streamdag.sdk import SpecError, Template, sort_rows


def get_traits(sort_by: str | list[str], resources: Selector) -> StepTraits:
    fields_read = None if isinstance(sort_by, str) else to_field_patterns(sort_by)
    return StepTraits(resources=resources, fields_read=fields_read, fields_written=(), accepts_increment=True)


@processor(traits=get_traits)
@spills
def sort(
    package: Package, *, sort_by: str | list[str], reverse: bool | None = False, resources: Selector = None
) -> None:
    """Sort rows by their values, exactly. Rows that tie keep their order, and missing values come last.

    An inferred string field that [holds mostly numbers or dates](data.md#ordering) needs a declared type.

    sort_by: A list of fields, or a format string: `'{year}{name}'`. A part with a format, `{code:>5}`, sorts as text
    reverse: Sorts in descending order
    """
    if isinstance(sort_by, str):
        template = Template(sort_by)
        placeholders, paths = template.get_placeholders(), template.names
    else:
        placeholders, paths = [f"{{{name}}}" for name in sort_by], sort_by
    if not placeholders:
        message = f"`sort-by` names no field. Put each in braces: '{{{sort_by or 'name'}}}'."
        raise SpecError(message, code="invalid-parameter")
    engine = package.context.engine
    for table in package.select(resources):
        table.replace(sort_rows(table.batches(), table.fields, placeholders, engine, descending=bool(reverse)))
        table.increment = table.increment and replace(table.increment, row_order=None)
        table.choose_rows(table.resolve_field_paths(paths))
