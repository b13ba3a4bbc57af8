"""Reads DuckDB's bound plan of a query to find what the query does with each source column.

Only the bound plan has the casts that DuckDB adds by itself. In it, an expression refers to the output columns of its
operator's children by index.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from streamdag.model.record import frozen_record

type Node = dict[str, Any]
# Identifies one use of a table in a query: the indexes of the CTE references that lead to it, then its own.
type Scan = tuple[int, ...]

_EXACT_NUMBER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT", "DECIMAL")
_FLOAT_TYPES = ("FLOAT", "DOUBLE")
_OPERAND_KEYS = ("children", "child", "case_checks", "else_expr")
_ORDERING_FUNCTIONS = ("min", "max", "least", "greatest", "median", "quantile_disc")
_ORDERING_BY_SECOND_ARGUMENT = ("arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by")
# These return one of their arguments, unchanged or trimmed.
_SELECTING_FUNCTIONS = ("min", "max", "least", "greatest", "first", "last", "any_value", "mode", "trim")
_SELECTING_EXPRESSIONS = (
    "CASE_EXPR",
    "OPERATOR_COALESCE",
    "WINDOW_LAG",
    "WINDOW_LEAD",
    "WINDOW_FIRST_VALUE",
    "WINDOW_LAST_VALUE",
    "WINDOW_NTH_VALUE",
)
# DuckDB truncates the result of these to the scale of a decimal argument: the median of 0.1 and 0.2 would be 0.1.
INTERPOLATING_FUNCTIONS = ("median", "quantile_cont", "mad")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")


class UnsupportedPlanError(Exception):
    """The plan has an operator whose output columns are not known here."""


class SourceColumn(NamedTuple):
    schema: str
    table: str
    name: str


@frozen_record
class ColumnFlow:
    """Where the values of an operator's output column come from."""

    copies: frozenset[tuple[Scan, SourceColumn]] = frozenset()  # each value is a cell of one of these, or null
    is_computed: bool = False  # if true, `copies` is empty
    inputs: frozenset[SourceColumn] = frozenset()
    numeric_inputs: frozenset[SourceColumn] = frozenset()  # whose digits reach the value by exact arithmetic
    offset_changes: frozenset[SourceColumn] = frozenset()  # which gain or lose a UTC offset in an implicit cast
    selected_from: frozenset[SourceColumn] = frozenset()  # a computed value may be one of their cells, as in `max`
    has_added_nulls: bool = False
    is_grouped: bool = False  # one value represents all the cells that equal it

    @property
    def copied_columns(self) -> list[SourceColumn]:
        return sorted({column for _, column in self.copies})

    @property
    def value_sources(self) -> frozenset[SourceColumn]:
        return self.selected_from.union(self.copied_columns)

    @property
    def scans(self) -> set[Scan]:
        return {scan for scan, _ in self.copies}


class _Relation(NamedTuple):
    columns: list[ColumnFlow]
    row_source: Scan | None = None  # set if the rows are a subset of that scan's rows
    is_single_row: bool = False


@dataclass
class QueryPlan:
    outputs: list[ColumnFlow] = field(default_factory=list)
    row_source: Scan | None = None  # None if the query joins, aggregates, concatenates or multiplies rows
    tables: set[tuple[str, str]] = field(default_factory=set)  # the schema and name of each that is read
    evaluated: set[SourceColumn] = field(default_factory=set)  # other than by a null test or an explicit cast
    ordered: set[SourceColumn] = field(default_factory=set)
    cast_to_float: set[SourceColumn] = field(default_factory=set)  # implicitly
    rounded: set[SourceColumn] = field(default_factory=set)  # by an implicit cast to a lower scale
    rounded_scale: int = 0  # the highest scale that such a cast reduces
    decimal_quantile_count: int = 0  # the calls of `INTERPOLATING_FUNCTIONS` on a decimal


def analyze_plan(
    root: Node, explicit_cast_locations: Collection[int], tables: Collection[tuple[str, str]]
) -> QueryPlan:
    """Analyze the column flow of the plan `root`, which is from `json_serialize_plan` and must read only `tables`."""
    analyzer = PlanAnalyzer(explicit_cast_locations, tables)
    try:
        result = analyzer.visit_operator(root)
    except LookupError as error:
        raise UnsupportedPlanError(root["type"]) from error
    return replace(analyzer.plan, outputs=result.columns, row_source=result.row_source)


def find_nodes(value: Any, key: str) -> Iterator[Node]:
    """Yield the outermost mappings within `value` that have `key`."""
    if isinstance(value, dict) and key in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_nodes(item, key)


class PlanAnalyzer:
    def __init__(self, explicit_cast_locations: Collection[int], tables: Collection[tuple[str, str]]) -> None:
        self.plan = QueryPlan()
        self._explicit_cast_locations = explicit_cast_locations
        self._tables = tables
        self._ctes: dict[int, _Relation] = {}

    def visit_operator(self, node: Node) -> _Relation:
        operator = node["type"].removeprefix("LOGICAL_")
        if operator in ("MATERIALIZED_CTE", "RECURSIVE_CTE"):
            return self._visit_cte(node, is_recursive=operator == "RECURSIVE_CTE")
        children = [self.visit_operator(child) for child in node["children"]]
        child = children[0] if children else _Relation([])
        match operator:
            case "GET":
                return self._visit_scan(node, child)
            case "CTE_REF":
                return self._visit_cte_reference(node)
            case "DUMMY_SCAN":
                return _Relation([ColumnFlow(is_computed=True)], is_single_row=True)
            case "EXPRESSION_GET" | "CHUNK_GET":
                return _Relation([ColumnFlow(is_computed=True)] * len(node.get("expr_types") or node["chunk_types"]))
            case "PROJECTION":
                return child._replace(columns=self._visit_expressions(node["expressions"], child.columns))
            case "FILTER" | "ORDER_BY" | "LIMIT" | "SAMPLE" | "DISTINCT":
                self._visit_clauses(node, child.columns)
                columns = _project_columns(child.columns, node.get("projection_map") or node.get("projections"))
                is_distinct = node.get("distinct_type") == "DISTINCT"
                return child._replace(columns=_mark_grouped(columns) if is_distinct else columns)
            case "WINDOW" | "UNNEST":
                columns = child.columns + self._visit_expressions(node["expressions"], child.columns)
                return child._replace(columns=columns) if operator == "WINDOW" else _Relation(columns)
            case "AGGREGATE_AND_GROUP_BY":
                return self._visit_aggregate(node, child)
            case "COMPARISON_JOIN" | "ASOF_JOIN" | "ANY_JOIN" | "CROSS_PRODUCT" | "POSITIONAL_JOIN":
                return self._visit_join(node, *children)
            case "UNION" | "EXCEPT" | "INTERSECT":
                return self._visit_set_operation(node, children)
        raise UnsupportedPlanError(operator)

    def _visit_scan(self, node: Node, child: _Relation) -> _Relation:
        indexes = [column["index"] for column in node["column_indexes"]]
        if node["qname"]["path"] != ["seq_scan"]:  # a table function, such as range or unnest
            generated = [self._compute_from(child.columns)] * len(indexes)
            return _Relation(generated + [child.columns[index] for index in node["projected_input"]])
        table = (node["function_data"]["schema"], node["function_data"]["table"])
        if table not in self._tables:
            raise UnsupportedPlanError(table)
        self.plan.tables.add(table)
        scan = (node["table_index"],)
        columns = []
        for index in indexes:
            if index < len(node["names"]):
                source = SourceColumn(*table, node["names"][index])
                sources = frozenset({source})
                columns.append(ColumnFlow(frozenset({(scan, source)}), inputs=sources, numeric_inputs=sources))
            else:  # the row id, which count(*) reads
                columns.append(ColumnFlow(is_computed=True))
        return _Relation(columns, scan)

    def _visit_cte(self, node: Node, *, is_recursive: bool) -> _Relation:
        definition = self.visit_operator(node["children"][0])
        if is_recursive:
            definition = _Relation([self._compute_from([column]) for column in definition.columns])
        self._ctes[node["table_index"]] = definition
        body = self.visit_operator(node["children"][1])
        return self._visit_set_operation(node, [definition, body]) if is_recursive else body

    def _visit_cte_reference(self, node: Node) -> _Relation:
        cte = self._ctes[node["cte_index"]]
        index = node["table_index"]
        columns = [
            replace(column, copies=frozenset(((index, *scan), source) for scan, source in column.copies))
            for column in cte.columns
        ]
        return cte._replace(columns=columns, row_source=cte.row_source and (index, *cte.row_source))

    def _visit_aggregate(self, node: Node, child: _Relation) -> _Relation:
        groups = _mark_grouped(self._visit_expressions(node["groups"], child.columns))
        self._mark_evaluated(groups)
        if len(node["grouping_sets"]) > 1:
            groups = _mark_nullable(groups)
        aggregates = self._visit_expressions(node["expressions"], child.columns)
        grouping_ids = [ColumnFlow(is_computed=True)] * len(node["grouping_functions"])
        return _Relation(groups + aggregates + grouping_ids, is_single_row=not groups)

    def _visit_join(self, node: Node, left: _Relation, right: _Relation) -> _Relation:
        for condition in node.get("conditions", []):
            if condition.get("right"):
                operands = [
                    self._visit_expression(condition["left"], left.columns),
                    self._visit_expression(condition["right"], right.columns),
                ]
                self._mark_evaluated(operands)
                self._mark_ordered(operands if _is_inequality(condition["comparison"]) else [])
            else:
                self._visit_clauses(condition, left.columns + right.columns)
        self._visit_clauses({**node, "conditions": None}, left.columns + right.columns)
        left_columns = _project_columns(left.columns, node.get("left_projection_map"))
        right_columns = _project_columns(right.columns, node.get("right_projection_map"))
        match node.get("join_type") or ("FULL" if node["type"] == "LOGICAL_POSITIONAL_JOIN" else "INNER"):
            case "SEMI" | "ANTI":
                return left._replace(columns=left_columns)
            case "MARK":
                return left._replace(columns=[*left_columns, ColumnFlow(is_computed=True)])
            case "SINGLE":
                return left._replace(columns=left_columns + _mark_nullable(right_columns))
            case "INNER":
                return _Relation(left_columns + right_columns, left.row_source if right.is_single_row else None)
            case "LEFT":
                return _Relation(left_columns + _mark_nullable(right_columns))
            case "RIGHT":
                return _Relation(_mark_nullable(left_columns) + right_columns)
            case "FULL" | "OUTER":
                return _Relation(_mark_nullable(left_columns + right_columns))
        raise UnsupportedPlanError(node["join_type"])

    def _visit_set_operation(self, node: Node, children: Sequence[_Relation]) -> _Relation:
        is_subset = node["type"] in ("LOGICAL_EXCEPT", "LOGICAL_INTERSECT")
        compares_rows = is_subset or not node.get("setop_all")
        if compares_rows:
            self._mark_evaluated(column for child in children for column in child.columns)
        if is_subset:
            return children[0]._replace(columns=_mark_grouped(children[0].columns))
        branches = zip(*(child.columns for child in children), strict=True)
        columns = [self._concatenate_flows(flows) for flows in branches]
        return _Relation(_mark_grouped(columns) if compares_rows else columns)

    def _concatenate_flows(self, flows: Sequence[ColumnFlow]) -> ColumnFlow:
        is_computed = any(flow.is_computed for flow in flows)
        if is_computed:
            self._mark_evaluated(flows)
        return ColumnFlow(
            frozenset() if is_computed else frozenset().union(*(flow.copies for flow in flows)),
            is_computed,
            inputs=frozenset().union(*(flow.inputs for flow in flows)),
            numeric_inputs=frozenset().union(*(flow.numeric_inputs for flow in flows)),
            offset_changes=frozenset().union(*(flow.offset_changes for flow in flows)),
            selected_from=frozenset().union(*(flow.value_sources for flow in flows if is_computed)),
            has_added_nulls=any(flow.has_added_nulls for flow in flows),
            is_grouped=all(flow.is_grouped for flow in flows),
        )

    def _visit_clauses(self, node: Node, columns: list[ColumnFlow], skipped_keys: Collection[str] = ()) -> None:
        """Visit the expressions of `node` that select or order rows, and give no value."""
        for key, value in node.items():
            # A lambda in `function_data` refers to its own parameters; the columns that it captures are operands.
            if key not in ("children", "function_data", *skipped_keys):
                flows = self._visit_expressions(value, columns)
                self._mark_evaluated(flows)
                self._mark_ordered(flows if "order" in key else [])

    def _visit_expressions(self, value: Any, columns: list[ColumnFlow]) -> list[ColumnFlow]:
        return [self._visit_expression(node, columns) for node in find_nodes(value, "expression_class")]

    def _visit_expression(self, node: Node, columns: list[ColumnFlow]) -> ColumnFlow:
        match node["expression_class"]:
            case "BOUND_REF":
                return columns[node["index"]]
            case "BOUND_COLUMN_REF":  # not resolved to an index in the arguments of a table function
                return self._compute_from(columns)
            case "BOUND_CONSTANT":
                is_null = node["value"]["is_null"]
                return ColumnFlow(is_computed=not is_null, has_added_nulls=is_null)
        self._visit_clauses(node, columns, _OPERAND_KEYS)
        operand_nodes = list(find_nodes([node.get(key) for key in _OPERAND_KEYS], "expression_class"))
        operands = self._visit_expressions(operand_nodes, columns)
        function = node.get("qname", {}).get("path", [""])[-1]
        is_cast = node["type"] == "OPERATOR_CAST"
        if is_cast and not operands[0].is_computed and not operands[0].copies:
            return operands[0]  # a null of any type
        if self._is_explicit_cast(node) or node["type"] in _NULL_TESTS or function == "count":
            return ColumnFlow(is_computed=True, inputs=frozenset().union(*(flow.inputs for flow in operands)))

        if function in _ORDERING_FUNCTIONS or _is_inequality(node["type"]):
            self._mark_ordered(operands)
        elif function.startswith(_ORDERING_BY_SECOND_ARGUMENT):
            self._mark_ordered(operands[1:])
        numeric_inputs = frozenset[SourceColumn]().union(
            *(
                flow.numeric_inputs
                for flow, operand in zip(operands, operand_nodes, strict=True)
                if _get_type(operand) in _EXACT_NUMBER_TYPES
            )
        )
        result_type = _get_type(node)
        if result_type in _FLOAT_TYPES:
            self.plan.cast_to_float |= numeric_inputs
        if is_cast and result_type in _EXACT_NUMBER_TYPES and _get_type(operand_nodes[0]) in _EXACT_NUMBER_TYPES:
            if _get_scale(operand_nodes[0]) > _get_scale(node):
                self.plan.rounded |= numeric_inputs
                self.plan.rounded_scale = max(self.plan.rounded_scale, _get_scale(operand_nodes[0]))
            return operands[0]
        if function in INTERPOLATING_FUNCTIONS and _get_type(operand_nodes[0]) == "DECIMAL":
            self.plan.decimal_quantile_count += 1
        selected_from = _find_selected_columns(node, function, operands, operand_nodes)
        result = replace(self._compute_from(operands), selected_from=selected_from)
        if result_type in _EXACT_NUMBER_TYPES and function != "%":
            return replace(result, numeric_inputs=numeric_inputs)
        if result_type.startswith("TIME"):
            changes_offset = is_cast and _has_offset(result_type) != _has_offset(_get_type(operand_nodes[0]))
            offset_changes = frozenset().union(*(flow.offset_changes for flow in operands))
            return replace(result, offset_changes=result.inputs if changes_offset else offset_changes)
        return result

    def _is_explicit_cast(self, node: Node) -> bool:
        """Return whether `node` is a cast that is written in the query.

        An implicit cast has the location of its operand, which may be an explicit cast.
        """
        if node["type"] != "OPERATOR_CAST" or node["query_location"] not in self._explicit_cast_locations:
            return False
        return bool(node["query_location"] != node["children"][0]["query_location"])

    def _compute_from(self, operands: Sequence[ColumnFlow]) -> ColumnFlow:
        self._mark_evaluated(operands)
        return ColumnFlow(is_computed=True, inputs=frozenset().union(*(flow.inputs for flow in operands)))

    def _mark_evaluated(self, flows: Iterable[ColumnFlow]) -> None:
        self.plan.evaluated.update(column for flow in flows for column in flow.copied_columns)

    def _mark_ordered(self, flows: Iterable[ColumnFlow]) -> None:
        self.plan.ordered.update(column for flow in flows for column in flow.value_sources)


def _find_selected_columns(
    node: Node, function: str, operands: Sequence[ColumnFlow], operand_nodes: Sequence[Node]
) -> frozenset[SourceColumn]:
    """Return the columns whose cells the expression `node` may return as its value."""
    if function.startswith(_ORDERING_BY_SECOND_ARGUMENT):
        return operands[0].value_sources
    if function not in _SELECTING_FUNCTIONS and node["type"] not in _SELECTING_EXPRESSIONS:
        return frozenset()
    pairs = zip(operands, operand_nodes, strict=True)
    return frozenset().union(*(flow.value_sources for flow, operand in pairs if _get_type(operand) == _get_type(node)))


def _project_columns(columns: list[ColumnFlow], indexes: Sequence[int] | None) -> list[ColumnFlow]:
    return [columns[index] for index in indexes] if indexes else columns


def _mark_grouped(columns: Iterable[ColumnFlow]) -> list[ColumnFlow]:
    return [replace(column, is_grouped=True) for column in columns]


def _mark_nullable(columns: Iterable[ColumnFlow]) -> list[ColumnFlow]:
    return [replace(column, has_added_nulls=True) for column in columns]


def _get_type(expression: Node) -> str:
    if expression["expression_class"] == "BOUND_CONJUNCTION":  # serialized without a type
        return "BOOLEAN"
    return str((expression.get("return_type") or expression["value"]["type"])["id"])


def _get_scale(expression: Node) -> int:
    sql_type = expression.get("return_type") or expression["value"]["type"]
    return int((sql_type["type_info"] or {}).get("scale", 0))


def _has_offset(sql_type: str) -> bool:
    return "TIME ZONE" in sql_type or "TZ" in sql_type


def _is_inequality(expression_type: str) -> bool:
    return any(word in expression_type for word in ("LESSTHAN", "GREATERTHAN", "BETWEEN"))
