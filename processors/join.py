from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NotRequired, TypedDict

from streamdag import Field, Package, Resource, RowGrouping, StepTraits, processor, spills
from streamdag.sdk import (
    AGGREGATES,
    ROW_NUMBER,
    STREAMING,
    Aggregate,
    AggregateLabel,
    Count,
    First,
    GroupJoin,
    JoinMode,
    Last,
    Origin,
    RowFilter,
    RowKey,
    SpecError,
    TupleKey,
    aggregate_by_key,
    build_join_keys,
    get_label_name,
    merge_fields,
)


class Source(TypedDict):
    name: str
    key: list[str] | str
    delete: NotRequired[bool]


class Target(TypedDict):
    name: str
    key: NotRequired[list[str] | str | None]


class JoinedField(TypedDict, total=False):
    name: str
    aggregate: Literal[
        "any", "first", "last", "min", "max", "count", "sum", "avg", "median", "array", "set", "counters"
    ]


def get_traits(target: Target, fields: dict[str, JoinedField | None]) -> StepTraits:
    if target.get("key") is None:
        return StepTraits(resources=[target["name"]], grouping=RowGrouping(keys=None))
    fields_written = None if "*" in fields else list(fields)
    return StepTraits(resources=[target["name"]], fields_written=fields_written, accepts_increment=True)


@processor(traits=get_traits)
@spills
def join(
    package: Package,
    *,
    source: Source,
    target: Target,
    fields: dict[str, JoinedField | None],
    mode: Literal["inner", "half-outer", "full-outer"] = "half-outer",
    full: bool | None = None,
) -> None:
    """Add fields to the target's rows, from the source's rows with the same key. Or group the source by its key.

    A key is a list of fields, which match by value and never if null; or a format string, which matches as text. `#`
    is the row's number. Aggregates ignore missing values, except for `count`, which counts rows. Groups are sorted by
    the text of their keys. If no row matches at all, a notice is logged.

    source: Its `name` and `key`. With `delete: true` it is removed from the package
    target: Its `name` and `key`. With a null `key`, it is a new resource with a row for each key of the source
    fields: For each new field, the source field's `name`, by default the same; and its `aggregate`: `any` by
        default, `first`, `last`, `min`, `max`, `count`, `sum`, `avg`, `median`, `array`, `set` or `counters`. The field
        `*` selects all that are not named. As in dpp, the source's own names come first, and the rest by name
    mode: `inner` drops the target's rows without a match, and `full-outer` adds the source's
    full: The older form of `mode`: true means `half-outer`, and false `inner`
    """
    source_table = package.get_table(source["name"])
    aggregates = _create_aggregates(source_table, fields)
    namesakes = [table for table in package.resources if table.name == target["name"] and table is not source_table]
    if "key" not in target and namesakes:
        message = f"The target needs its `key`; or `key: null`, to replace {target['name']!r} with groups."
        raise SpecError(message, code="missing-parameter")
    is_self_join = source["name"] == target["name"]
    if (target_key := target.get("key")) is None:
        for table in namesakes:
            package.remove(table)
        _add_groups(package, source_table, source["key"], target["name"], aggregates)
    else:
        if full is not None:
            mode = "half-outer" if full else "inner"
        target_table = package.get_table(target["name"])
        keys = build_join_keys(source_table.fields, source["key"], target_table.fields, target_key)
        _join_tables(package, source_table, target_table, *keys, aggregates, mode)
        if is_self_join and source.get("delete"):
            raise SpecError("The source is also the target, so it cannot be deleted.", code="invalid-parameter")
    if source.get("delete") or (target_key is None and is_self_join):
        package.remove(source_table)


def _create_aggregates(source: Resource, fields: dict[str, JoinedField | None]) -> dict[AggregateLabel, Aggregate]:
    """Return the aggregates of `fields` in dpp's order: those named like a `source` field, then the others by name."""
    options = {name: {"name": name, "aggregate": "any", **(field or {})} for name, field in fields.items()}
    declared = source.fields
    if wildcard := options.pop("*", None):
        used_names = {field["name"] for field in options.values()}
        options = {name: {**wildcard, "name": name} for name in declared if name not in used_names} | options
    aggregates: dict[AggregateLabel, Aggregate] = {}
    for name in dict.fromkeys([*filter(options.__contains__, declared), *sorted(options)]):
        source_name = str(options[name]["name"])
        function = str(options[name]["aggregate"])
        is_untyped = function in ("count", "set", "array", "counters") and source_name not in declared
        field = Field({"name": source_name, "type": "any"}) if is_untyped else source.get_field(source_name)
        aggregates[name] = AGGREGATES[function](field)
    return aggregates


def _add_groups(
    package: Package, source: Resource, key: list[str] | str, name: str, aggregates: dict[AggregateLabel, Aggregate]
) -> None:
    row_key, _ = build_join_keys(source.fields, key, source.fields, key)
    schema = {"fields": [{**aggregate.result_properties, "name": label} for label, aggregate in aggregates.items()]}
    descriptor = {"name": name, "path": f"data/{name}.csv", "schema": schema, STREAMING: True}
    groups = aggregate_by_key(source.batches(), row_key, aggregates, package.context.engine)
    table = package.append(descriptor, (batch for _, batch in groups), after=source)
    _declare_lineage(table, source, aggregates, ())
    table.choose_rows(_list_key_origins(source, row_key))
    if source.increment:
        step = package.context.increments.step
        # A format string may give different values the same text.
        key_names = row_key.names if isinstance(row_key, TupleKey) or key == f"{{{''.join(row_key.names)}}}" else ()
        sources = {
            get_label_name(label): aggregate.source.name if isinstance(aggregate, First | Last) else None
            for label, aggregate in aggregates.items()
        }
        increment = source.increment.group_rows(step, key_names, "aggregate").copy_fields(step, sources)
        table.increment = replace(increment, row_order=None)


def _join_tables(
    package: Package,
    source: Resource,
    target: Resource,
    source_key: RowKey,
    target_key: RowKey,
    aggregates: dict[AggregateLabel, Aggregate],
    mode: JoinMode,
) -> None:
    context = package.context
    if mode == "full-outer":  # a row that exists only in the source has its key under the target's names
        pairs = (pair for pair in zip(source_key.names, target_key.names, strict=False) if ROW_NUMBER not in pair)
        aggregates = {**aggregates, **{(name,): Last(source.get_field(source_name)) for source_name, name in pairs}}
    key_origins = [*_list_key_origins(source, source_key), *_list_key_origins(target, target_key)]
    if mode != "half-outer":
        target.choose_rows(key_origins)
    if mode == "inner":
        context.quarantines.row_filters[target.name] = RowFilter(fields={}, keep=None)
    _declare_lineage(target, source, aggregates, key_origins)
    _update_increment(context.increments.step, source, target, target_key, mode)
    source_batches = source.batches()
    if target.increment:
        source_batches = context.increments.record_lookup(source.name, source_batches)
    groups = aggregate_by_key(source_batches, source_key, aggregates, context.engine)
    batches = target.batches()
    original_fields = target.fields
    group_fields = {
        label: Field({**aggregate.result_properties, "name": get_label_name(label)})
        for label, aggregate in aggregates.items()
    }
    for field in group_fields.values():
        _merge_field(target, field)
    operator = GroupJoin(context.engine, mode, group_fields, original_fields, target.fields)
    target.replace(operator.join_batches(groups, batches, target_key))
    hint = f"No row of {target.name!r} matched a row of {source.name!r}. Check the keys' fields and types."
    package.at_end(lambda: package.notice(hint) if operator.has_only_misses else None)


def _update_increment(step: str, source: Resource, target: Resource, target_key: RowKey, mode: JoinMode) -> None:
    """Record why `target` needs all rows, unless each of its rows only looks up the rows of a complete `source`."""
    if source.increment:
        target.increment = source.increment.require_all_rows(
            step, f"looks up rows among the new ones of {source.name!r}"
        )
    elif target.increment and mode == "full-outer":
        target.increment = target.increment.require_all_rows(step, "adds the rows that match no new row")
    elif target.increment and ROW_NUMBER in target_key.names and ROW_NUMBER not in target.fields:
        target.increment = target.increment.require_all_rows(step, "joins by row number, which restarts in each run")
    elif target.increment and mode == "inner":
        target.increment = target.increment.filter_rows(step)


def _merge_field(target: Resource, field: Field) -> None:
    existing = target.fields.get(field.name)
    descriptor = {**merge_fields([existing, field] if existing else [field]), "name": field.name}
    target.add_field(**descriptor)
    # A missing value of the target, such as NA, may be a real value in the source.
    if set(target.get_field(field.name).missing_values) - set(field.missing_values):
        descriptor["missingValues"] = [] if field.preserves_empty_strings else [""]
        target.add_field(**descriptor)


def _list_key_origins(table: Resource, key: RowKey) -> list[Origin]:
    return [(table, name) for name in table.resolve_field_paths(key.names)]


def _declare_lineage(
    target: Resource, source: Resource, aggregates: dict[AggregateLabel, Aggregate], key_origins: Iterable[Origin]
) -> None:
    """Declare the origins of the fields that `aggregates` write to `target`.

    An existing field of `target` keeps its value in a row without a match, so it is one of its own origins.
    """
    existing_names = target.fields if target.derivation.input_name else {}
    origins: dict[str, list[Origin]] = {}
    for label, aggregate in aggregates.items():
        name = get_label_name(label)
        origins.setdefault(name, [name] if name in existing_names else [])
        if not isinstance(aggregate, Count):
            origins[name].append((source, aggregate.source.name))
    copied = {get_label_name(label) for label, aggregate in aggregates.items() if isinstance(aggregate, First | Last)}
    target.derive(origins, copied=copied, by=key_origins)
