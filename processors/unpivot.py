import re
from copy import deepcopy
from functools import partial
from typing import Any, TypedDict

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
    Key,
    SpecError,
    format_list,
    format_suggestion,
    match_names,
    melt_batches,
    remove_from_schema,
    validate_unique_names,
)


class UnpivotedColumns(TypedDict):
    name: str
    keys: dict[str, Any]


def get_traits(
    unpivot: list[UnpivotedColumns],
    extraKeyFields: list[FieldProperties],
    extraValueField: FieldProperties,
    regex: bool,
    resources: Selector,
) -> StepTraits:
    patterns = to_field_patterns((entry["name"] for entry in unpivot), is_regex=regex)
    return StepTraits(
        execution=Execution.ROW_WISE,
        resources=resources,
        fields_read=patterns,
        fields_written=[field.get("name", "") for field in (*extraKeyFields, extraValueField)],
        fields_removed=patterns,
    )


@processor(traits=get_traits)
def unpivot(
    package: Package,
    *,
    unpivot: list[UnpivotedColumns],
    extraKeyFields: list[FieldProperties],
    extraValueField: FieldProperties,
    regex: bool = True,
    resources: Selector = None,
) -> None:
    """Turn columns into rows: each row becomes one for each of the columns, with the other fields repeated.

    unpivot: A list of `{name, keys}`. `name` is a field or a regular expression. `keys` has a value for each key field,
        in which `\\1` is the expression's first group
    extraKeyFields: The fields that identify the source column of a row
    extraValueField: The field for its cell
    regex: If false, names are literal
    """
    if not all("name" in field for field in (*extraKeyFields, extraValueField)):
        raise SpecError("Each of `extraKeyFields` and `extraValueField` needs a `name`.", code="missing-parameter")
    key_names = [field["name"] for field in extraKeyFields]
    value_name = extraValueField["name"]
    for table in package.select(resources):
        keys_by_column = _get_keys_by_column(table, unpivot, regex)
        batches = table.batches()
        value_properties = deepcopy(extraValueField)
        if any(table.get_field(name).preserves_empty_strings for name in keys_by_column):
            value_properties[PRESERVES_EMPTY_STRINGS] = True
        remove_from_schema(package, table, keys_by_column)
        package.drop_keys(partial(_requires_unique_rows, table.name), "unpivoting repeats its values")
        for field in table.schema["fields"]:
            field.get("constraints", {}).pop("unique", None)
        retained_names = list(table.fields)
        validate_unique_names(table, [*retained_names, *key_names, value_name])
        for field in (*extraKeyFields, value_properties):
            table.add_field(**deepcopy(field))
        table.derive({**dict.fromkeys(key_names, ()), value_name: keys_by_column}, copied=True)
        value_field = table.get_field(value_name)
        table.replace(melt_batches(batches, retained_names, keys_by_column, value_field, package.context.batch_bytes))


def _requires_unique_rows(resource: str, key: Key) -> bool:
    return resource == (key.parent or key.resource)


def _get_keys_by_column(table: Resource, entries: list[UnpivotedColumns], regex: bool) -> dict[str, dict[str, Any]]:
    keys: dict[str, dict[str, Any]] = {}
    for entry in entries:
        for column in match_names(entry["name"], (name for name in table.fields if name not in keys), regex=regex):
            match = re.fullmatch(entry["name"], column) if regex and column != entry["name"] else None
            try:
                keys[column] = {
                    key: match.expand(value) if match and isinstance(value, str) else value
                    for key, value in entry["keys"].items()
                }
            except (re.error, IndexError) as error:
                message = f"The `keys` of {entry['name']!r} cannot be expanded: {error}."
                raise SpecError(message, code="invalid-pattern") from None
    if not keys:
        patterns = [entry["name"] for entry in entries]
        hint = format_suggestion(patterns[0], table.fields) if patterns else ""
        raise SpecError(f"No field of {table.name!r} matches {format_list(patterns)}. {hint}", code="unknown-field")
    return keys
