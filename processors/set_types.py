from functools import partial
from typing import TypedDict

from streamdag import (
    Execution,
    Field,
    FieldProperties,
    Limit,
    Package,
    Resource,
    RowGrouping,
    Selector,
    StepTraits,
    TypeDeclarations,
    processor,
    to_field_patterns,
)
from streamdag.sdk import (
    INFERRED,
    STORAGE_TYPE,
    ConstraintChecker,
    Key,
    OnError,
    declare_field_properties,
    format_decimal_type,
    handle_row_errors,
    match_names,
    remove_fields,
    uncast_columns,
    validate_error_limit,
    validate_field_patterns,
)
lazy from streamdag.sdk import create_decimal_rounder


class DecimalType(TypedDict):
    precision: int
    scale: int


def get_traits(
    types: dict[str, FieldProperties | None] | None,
    resources: Selector,
    regex: bool,
    on_error: OnError,
    decimals: dict[str, object] | None,
) -> StepTraits:
    removed = [pattern for pattern, properties in (types or {}).items() if properties is None]
    tolerates_errors = on_error != "fail"
    is_read_set_known = types is not None and not tolerates_errors  # a rejected row is kept with all its fields
    unique_names = [name for name, field in (types or {}).items() if (field or {}).get("constraints", {}).get("unique")]
    return StepTraits(
        execution=Execution.BLOCKING if tolerates_errors else Execution.ROW_WISE,
        resources=resources,
        fields_read=to_field_patterns([*(types or ()), *(decimals or ())], is_regex=regex)
        if is_read_set_known
        else None,
        fields_written=None if decimals or on_error == "clear" else (),
        fields_removed=to_field_patterns(removed, is_regex=regex),
        declared_types=TypeDeclarations(types=types or {}, is_regex=regex, tolerates_errors=tolerates_errors),
        grouping=RowGrouping(keys=unique_names[:1], keeps_first=True) if tolerates_errors and unique_names else None,
        accepts_increment=True,
    )


@processor(traits=get_traits)
def set_types(
    package: Package,
    *,
    types: dict[str, FieldProperties | None] | None = None,
    resources: Selector = None,
    regex: bool = True,
    on_error: OnError = "fail",
    max_errors: Limit | None = None,
    decimals: dict[str, DecimalType] | None = None,
) -> None:
    """Declare the types and constraints of fields, and cast them. With no `types`, cast every field.

    types: From a name or regular expression to Table Schema properties, or to `null` to remove the field
    regex: If false, names are literal
    on_error: The handling of [a row with a bad cell](checks.md#bad-rows): `fail`, `drop`, `clear` or `quarantine`
    max_errors: More bad rows than this in a resource fail the run: a count, or a percentage such as `1%`
    decimals: From a name or regular expression to the `precision` and `scale` of a number. As in SQL, it is rounded to
        that scale, and a value that then exceeds the precision fails the run. A new column in a database, a lake
        table or Parquet gets that type
    """
    validate_error_limit(on_error, max_errors)
    tables = package.select(resources)
    patterns = [pattern for pattern, properties in (types or {}).items() if properties is not None]
    all_names = (name for table in tables for name in table.fields)
    validate_field_patterns([*patterns, *(decimals or {})], all_names, regex=regex)
    for table in tables:
        descriptors = {field["name"]: field for field in table.schema["fields"]}
        typed_names = set(descriptors) if types is None else set()
        for pattern, properties in (types or {}).items():
            names = match_names(pattern, descriptors, regex=regex)
            if properties is None:
                remove_fields(package, table, names)
                continue
            typed_names.update(names)
            for name in names:
                declare_field_properties(descriptors[name], properties)
        if fields := [field for name, field in table.fields.items() if name in typed_names]:
            _cast_fields(package, table, fields, on_error, max_errors)
        for pattern, decimal_type in (decimals or {}).items():
            for name in match_names(pattern, table.fields, regex=regex):
                table.map_batches(create_decimal_rounder(table.get_field(name), **decimal_type))
                table.derive({name: [name]})
                descriptors[name][STORAGE_TYPE] = format_decimal_type(**decimal_type)
        for name in typed_names:
            # It was inferred from the file. Text that a later step writes has no thousands separator.
            if descriptors[name].get(INFERRED, {}).pop("groupChar", None):
                del descriptors[name]["groupChar"]


def _cast_fields(
    package: Package, table: Resource, fields: list[Field], on_error: OnError, max_errors: Limit | None
) -> None:
    # A column that an earlier step cast may be declared a string again.
    table.map_batches(partial(uncast_columns, names=[field.name for field in fields if field.type == "string"]))
    if on_error == "fail":
        table.map_batches(ConstraintChecker(fields))
    else:
        keys = [Key("unique key", table.name, (field.name,)) for field in fields if field.constraints.get("unique")]
        handle_row_errors(package, table, on_error, max_errors, cast_names=[field.name for field in fields], keys=keys)
