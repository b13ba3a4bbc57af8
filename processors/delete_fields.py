from collections.abc import Sequence

from streamdag import Execution, Package, Selector, StepTraits, processor, to_field_patterns
from streamdag.sdk import describe_unmatched_pattern, match_names, remove_fields, validate_field_patterns


def get_traits(fields: Sequence[str], resources: Selector, regex: bool) -> StepTraits:
    return StepTraits(
        execution=Execution.ROW_WISE,
        resources=resources,
        fields_read=(),
        fields_written=(),
        fields_removed=to_field_patterns(fields, is_regex=regex),
    )


@processor(traits=get_traits)
def delete_fields(
    package: Package,
    *,
    fields: Sequence[str] = (),
    resources: Selector = None,
    regex: bool = True,
    required: bool = False,
) -> None:
    """Remove fields, and any key that they are part of.

    fields: Names or regular expressions
    regex: If false, names are literal
    required: If true, a pattern that matches no field fails the run. Otherwise it gives a notice
    """
    tables = package.select(resources)
    all_names = [name for table in tables for name in table.fields]
    if required:
        validate_field_patterns(fields, all_names, regex=regex)
    for pattern in fields:
        if message := describe_unmatched_pattern(pattern, all_names, regex=regex):
            package.notice(message)
    for table in tables:
        names = {name for pattern in fields for name in match_names(pattern, table.fields, regex=regex)}
        remove_fields(package, table, names)
