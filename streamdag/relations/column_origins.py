"""Static analysis of a relation's calls, to find the columns that pass through from a package's tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from streamdag.relations.graph import RelationGraph
from streamdag.relations.relation import Call, Ref, Relation

# The methods that select or reorder rows, and modify no cell.
_ROW_METHODS = (
    *("filter", "remove", "sort", "reverse", "unique", "drop_nulls", "drop_nans", "top_k", "bottom_k"),
    *("head", "tail", "limit", "slice", "first", "last", "gather_every", "with_row_index", "cache", "lazy"),
)


class ColumnOrigin(NamedTuple):
    table: str
    field: str


# By column. The set of a computed column is empty, and a column whose origin is unknown is absent.
type Origins = Mapping[str, frozenset[ColumnOrigin]]


def find_column_origins(graph: RelationGraph, target: str) -> dict[str, list[ColumnOrigin]]:
    """Return the source fields of each column of the relation `target`. Computed columns are omitted."""
    origins_by_name: dict[str, Origins] = {}
    for name in graph.topological_order(target):
        if resource := graph.get_stored_resource(name):
            fields = resource.to_resolved_descriptor()["schema"]["fields"]
            origins_by_name[name] = {field["name"]: frozenset({ColumnOrigin(name, field["name"])}) for field in fields}
            continue
        origins_by_id: dict[int, Origins] = {}
        for subrelation in graph.relations[name].list_subrelations():
            if isinstance(subrelation.node, Call):
                origins_by_id[id(subrelation)] = _trace_call(subrelation.node, origins_by_id)
            else:
                origins_by_id[id(subrelation)] = (
                    origins_by_name[subrelation.node.name] if isinstance(subrelation.node, Ref) else {}
                )
        origins_by_name[name] = origins_by_id[id(graph.relations[name])]
    return {column: sorted(origins) for column, origins in origins_by_name[target].items() if origins}


def _trace_call(call: Call, origins_by_id: Mapping[int, Origins]) -> Origins:
    if call.function is pl.concat:
        branches = [origins_by_id[id(branch)] for branch in call.arguments[0]]
        return {name: _merge_origins([branch.get(name) for branch in branches]) for name in branches[0]}
    columns = origins_by_id[id(call.arguments[0])]
    arguments = call.arguments[1:]
    match call.function, arguments:
        case method, _ if method in _ROW_METHODS:
            return columns
        case "drop", _:
            dropped = [argument for argument in _flatten_arguments(arguments) if isinstance(argument, str)]
            return {name: origins for name, origins in columns.items() if name not in dropped}
        case "rename", [Mapping() as new_names]:
            return {new_names.get(name, name): origins for name, origins in columns.items()}
        case "select" | "with_columns" | "group_by", _:
            return _trace_expressions(call, columns)
        case "agg" | "len", _:  # the group keys pass through, and an aggregate cannot reuse their names
            return columns
        case "join" | "join_asof", [Relation() as other, *_]:
            return _trace_join(columns, origins_by_id[id(other)], call.options.get("suffix", "_right"))
    return {}


def _trace_expressions(call: Call, columns: Origins) -> Origins:
    expressions = list(map(_parse_expression, _flatten_arguments(call.arguments[1:])))
    expressions += [_parse_expression(value).alias(name) for name, value in call.options.items()]
    result = dict(columns) if call.function == "with_columns" else {}
    for expression in expressions:
        name = expression.meta.output_name(raise_if_undetermined=False)
        unaliased = expression.meta.undo_aliases()
        if name is not None and unaliased.meta.is_column():
            result[name] = columns.get(unaliased.meta.output_name(), frozenset())
        elif expression.meta.is_column_selection():  # such as pl.exclude("note")
            result = {**columns, **result}
        elif name is None or expression.meta.has_multiple_outputs():
            return {}
        else:
            result[name] = frozenset()
    return result


def _trace_join(left: Origins, right: Origins, suffix: str) -> Origins:
    if not left:  # it is unknown which columns of `right` receive `suffix`
        return {}
    return {**left, **{name + suffix if name in left else name: origins for name, origins in right.items()}}


def _merge_origins(branches: Sequence[frozenset[ColumnOrigin] | None]) -> frozenset[ColumnOrigin]:
    return frozenset[ColumnOrigin]().union(*filter(None, branches)) if all(branches) else frozenset()


def _parse_expression(value: Any) -> pl.Expr:
    """Convert `value` to an expression. Any value other than an expression or a column name is a literal."""
    if isinstance(value, pl.Expr):
        return value
    return pl.col(value) if isinstance(value, str) else pl.lit(value if isinstance(value, pl.Series) else None)


def _flatten_arguments(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from argument if isinstance(argument, list | tuple) else [argument]
