from streamdag import Execution, Package, Selector, StepTraits, processor, to_field_patterns
from streamdag.sdk import SpecError, match_names, remove_fields, validate_field_patterns


def get_traits(fields: list[str], resources: Selector, regex: bool) -> StepTraits:
    return StepTraits(
        execution=Execution.ROW_WISE,
        resources=resources,
        fields_read=(),
        fields_written=(),
        fields_kept=to_field_patterns(fields, is_regex=regex),
    )


@processor(traits=get_traits)
def select_fields(package: Package, *, fields: list[str], regex: bool = True, resources: Selector = None) -> None:
    """Keep only these fields, in this order.

    fields: Names or regular expressions. Each must match a field in some resource
    regex: If false, names are literal
    """
    tables = package.select(resources)
    validate_field_patterns(fields, (name for table in tables for name in table.fields), regex=regex)
    for table in tables:
        declared = {field["name"]: field for field in table.schema["fields"]}
        selected = dict.fromkeys(name for pattern in fields for name in match_names(pattern, declared, regex=regex))
        if not selected:
            message = f"Resource {table.name!r} has none of the `fields`. Exclude it with `resources`."
            raise SpecError(message, code="unknown-field")
        remove_fields(package, table, declared.keys() - selected.keys())
        table.schema["fields"] = [declared[name] for name in selected]
