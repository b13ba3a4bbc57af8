"""Extracts the final `order by` from a query whose result is too large for one DuckDB sort."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from streamdag.compute.sql.plan_analysis import Node, UnsupportedPlanError, find_nodes
from streamdag.compute.sql.syntax_tree import expand_order_by_all


@dataclass
class SortKeyExtractor:
    """Call `remove_order_by`, then select `key_expression` from the edited query. Its bytes sort as the rows must."""

    names: Sequence[str]  # of the query's columns
    alias_prefix: str  # for the columns that are added
    _arguments: list[str] = field(default_factory=list)

    @property
    def key_expression(self) -> str:
        return f"create_sort_key({', '.join(self._arguments)})"

    def remove_order_by(self, node: Node) -> None:
        """Edit the query `node`. Raise UnsupportedPlanError unless it is a select whose last operation is the sort."""
        is_plain_select = node["type"] == "SELECT_NODE" and node["aggregate_handling"] == "STANDARD_HANDLING"
        modifiers = [modifier["type"] for modifier in node["modifiers"]]
        has_collation = any(item["collation"] for item in find_nodes(node, "collation"))
        if not is_plain_select or modifiers != ["ORDER_MODIFIER"] or has_collation:
            raise UnsupportedPlanError("ORDER_BY")
        expand_order_by_all(node, len(self.names))
        for index, order in enumerate(node["modifiers"].pop()["orders"]):
            if position := self._find_position(order["expression"]):
                column = f"#{position}"
            else:
                node["select_list"].append({**order["expression"], "alias": f"{self.alias_prefix}key{index}"})
                column = f'"{self.alias_prefix}key{index}"'
            direction = "desc" if order["type"] == "DESCENDING" else "asc"
            nulls = "first" if "FIRST" in order["null_order"] else "last"
            self._arguments.append(f"{column}, '{direction} nulls {nulls}'")

    def _find_position(self, expression: Node) -> int | None:
        """Return the position of the output that `expression` names. In `order by`, outputs shadow table columns."""
        names = [name.lower() for name in self.names]
        match expression:
            case {"class": "CONSTANT", "literal": {"kind": "INTEGER", "text": position}}:
                return int(position)
            case {"class": "COLUMN_REF", "column_names": [name]} if name.lower() in names:
                return names.index(name.lower()) + 1
            case {"class": "STAR" | "POSITIONAL_REFERENCE"}:
                raise UnsupportedPlanError("ORDER_BY")
        return None
