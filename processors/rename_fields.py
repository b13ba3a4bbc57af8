import re
from dataclasses import replace

from streamdag import (
    Batch,
    Execution,
    Package,
    Resource,
    Selector,
    StepTraits,
    processor,
    to_field_patterns,
)
from streamdag.sdk import SpecError, match_names, rename_in_keys, validate_field_patterns, validate_unique_names


def get_traits(fields: dict[str, str], resources: Selector, regex: bool) -> StepTraits:
    return StepTraits(
        execution=Execution.ROW_WISE,
        resources=resources,
        fields_read=(),
        fields_written=(),
        fields_renamed=dict(zip(to_field_patterns(fields, is_regex=regex), fields.values(), strict=True)),
    )


@processor(traits=get_traits)
def rename_fields(package: Package, *, fields: dict[str, str], regex: bool = True, resources: Selector = None) -> None:
    """Rename fields, in the keys too.

    fields: From a name or regular expression to the new name, in which `\\1` is the expression's first group
    regex: If false, names are literal
    """
    tables = package.select(resources)
    validate_field_patterns(fields, (name for table in tables for name in table.fields), regex=regex)
    for table in tables:
        renames: dict[str, str] = {}
        for pattern, template in reversed(fields.items()):  # the first pattern that matches takes precedence
            for name in match_names(pattern, table.fields, regex=regex):
                renames[name] = _expand_name(pattern, template, name)
        _apply_renames(package, table, renames)


def _expand_name(pattern: str, template: str, name: str) -> str:
    try:
        return match.expand(template) if name != pattern and (match := re.fullmatch(pattern, name)) else template
    except (re.error, IndexError) as error:
        raise SpecError(f"Cannot rename {pattern!r} to {template!r}: {error}.", code="invalid-pattern") from None


def _apply_renames(package: Package, table: Resource, renames: dict[str, str]) -> None:
    def rename_columns(batch: Batch) -> Batch:
        return replace(batch, columns={renames.get(name, name): column for name, column in batch.columns.items()})

    validate_unique_names(table, (renames.get(name, name) for name in table.fields))
    table.map_batches(rename_columns)
    table.derive({new_name: [old_name] for old_name, new_name in renames.items()}, copied=True)
    for field in table.schema["fields"]:
        field["name"] = renames.get(field["name"], field["name"])
    rename_in_keys([resource.descriptor for resource in package.resources], table.name, renames)
