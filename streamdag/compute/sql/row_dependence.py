"""Finds which rows of its tables a query needs for one row of its result."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from streamdag.compute.sql.plan_analysis import ColumnFlow, Node, PlanAnalyzer, UnsupportedPlanError, find_nodes

_ORDER_PRESERVING = ("GET", "PROJECTION", "FILTER", "UNNEST", "CTE_REF", "MATERIALIZED_CTE")
_JOINS = ("COMPARISON_JOIN", "ANY_JOIN", "CROSS_PRODUCT", "DELIM_JOIN", "DEPENDENT_JOIN", "ASOF_JOIN")
# By join type, the index of the side whose rows are each joined on their own.
_OUTER_SIDES = {"INNER": 0, "LEFT": 0, "SEMI": 0, "ANTI": 0, "MARK": 0, "SINGLE": 0, "RIGHT": 1}


@dataclass
class RowDependence:
    """How a query uses the rows of the partial tables."""

    tables: list[str] = field(default_factory=list)  # those that it reads
    # In the order of execution: the columns by which rows are combined, and the result; or None for a filter.
    operations: list[tuple[list[str], Literal["row", "window", "aggregate"]] | None] = field(default_factory=list)
    preserves_order: bool = True
    has_complete_rows: bool = False  # whether it concatenates them with rows that do not come from a partial table
    blocking_reason: str | None = None  # set if it needs all their rows


def analyze_row_dependence(root: Node, tables: Collection[tuple[str, str]], partial: Collection[str]) -> RowDependence:
    """Analyze the plan `root` of a query over `tables`, of which those named in `partial` lack some rows."""
    recorder = _ColumnRecorder(tables)
    with suppress(UnsupportedPlanError, LookupError):  # the keys above that operator are then unknown
        recorder.visit_operator(root)
    visitor = _DependenceVisitor(tables, partial, recorder.columns)
    visitor.visit_operator(root)
    return visitor.result


class _ColumnRecorder(PlanAnalyzer):
    def __init__(self, tables: Collection[tuple[str, str]]) -> None:
        super().__init__((), tables)
        self.columns: dict[int, list[ColumnFlow]] = {}  # the outputs of each operator, by its id

    def visit_operator(self, node: Node) -> Any:
        relation = super().visit_operator(node)
        self.columns[id(node)] = relation.columns
        return relation


class _DependenceVisitor:
    def __init__(
        self, tables: Collection[tuple[str, str]], partial: Collection[str], columns: dict[int, list[ColumnFlow]]
    ) -> None:
        self.result = RowDependence()
        self._tables = tables
        self._partial = partial
        self._columns = columns
        self._partial_ctes: set[int] = set()

    def visit_operator(self, node: Node) -> bool:
        """Return whether the rows of `node` come from a partial table."""
        operator = node["type"].removeprefix("LOGICAL_")
        if operator == "MATERIALIZED_CTE":
            if self.visit_operator(node["children"][0]):
                self._partial_ctes.add(node["table_index"])
            return self.visit_operator(node["children"][1])
        if operator == "CTE_REF":
            return node["cte_index"] in self._partial_ctes
        if operator == "GET" and node["qname"]["path"] == ["seq_scan"]:
            return self._visit_scan(node["function_data"]["schema"], node["function_data"]["table"])
        sides = [self.visit_operator(child) for child in node["children"]]
        if not any(sides):
            return False
        self.result.preserves_order &= operator in _ORDER_PRESERVING
        match operator:
            case "FILTER":
                self.result.operations.append(None)
            case "AGGREGATE_AND_GROUP_BY":
                groups = node["groups"] if len(node["grouping_sets"]) == 1 else []
                self.result.operations.append((self._get_keys(node, groups), "aggregate"))
            case "WINDOW":
                for window in node["expressions"]:
                    self.result.operations.append((self._get_keys(node, window["partitions"]), "window"))
            case "DISTINCT":
                self.result.operations.append((self._get_keys(node, node["distinct_targets"]), "row"))
            case "UNION" if node.get("setop_all"):
                self.result.has_complete_rows |= not all(sides)
            case _ if operator in _JOINS:
                self._visit_join(node, operator, sides)
            case _ if operator not in (*_ORDER_PRESERVING, "ORDER_BY"):
                self._block(f"has a {operator.lower().replace('_', ' ')} operation, which needs all rows")
        return True

    def _visit_scan(self, schema: str, name: str) -> bool:
        if (schema, name) not in self._tables:
            self._block(f"creates the table {name!r}, whose rows cannot be traced")
        elif name in self._partial:
            self.result.tables.append(name)
        return name in self._partial

    def _visit_join(self, node: Node, operator: str, sides: Sequence[bool]) -> None:
        join_type = node.get("join_type", "INNER")
        is_symmetric = join_type == "INNER" and operator in ("COMPARISON_JOIN", "ANY_JOIN", "CROSS_PRODUCT")
        if all(sides):
            self._block("joins rows that may arrive in different runs")
        elif join_type not in _OUTER_SIDES or not (is_symmetric or sides[_OUTER_SIDES[join_type]]):
            self._block("looks up rows among the new ones only")

    def _get_keys(self, node: Node, expressions: Any) -> list[str]:
        """Return the columns of the partial tables that are among `expressions` unchanged."""
        columns = self._columns.get(id(node["children"][0]))
        references = (item for item in find_nodes(expressions, "expression_class") if item["type"] == "BOUND_REF")
        sources = [columns[reference["index"]].copied_columns for reference in references] if columns else []
        return [copies[0].name for copies in sources if len(copies) == 1 and copies[0].table in self._partial]

    def _block(self, reason: str) -> None:
        self.result.blocking_reason = self.result.blocking_reason or reason
