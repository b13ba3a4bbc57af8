"""Reads and edits the syntax tree of a select, in the format of DuckDB's `json_serialize_sql`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streamdag.compute.sql.plan_analysis import INTERPOLATING_FUNCTIONS, Node


def find_cast_locations(tree: Any) -> set[int]:
    """Return the offset in the query of each explicit cast."""
    return {node["query_location"] for node in _walk_nodes(tree) if node.get("class") == "CAST"}


def find_quantile_calls(tree: Any) -> list[Node]:
    return [node for node in _walk_nodes(tree) if node.get("function_name") in INTERPOLATING_FUNCTIONS]


def convert_quantile_to_float(tree: Any, call_index: int) -> None:
    """Edit the call at `call_index` of `find_quantile_calls(tree)`, so that it receives its values as floats."""
    call = find_quantile_calls(tree)[call_index]
    # percentile_cont has them in `within group (order by ...)`.
    argument = (call.get("order_bys", {}).get("orders") or call["arguments"])[0]
    # Unlike an explicit cast, a float operand is checked for lost digits.
    operands = [argument["expression"], _build_literal("NUMERIC", "1e0")]
    argument["expression"] = {
        "class": "FUNCTION",
        "type": "FUNCTION",
        "function_name": "multiply",
        "order_bys": {"type": "ORDER_MODIFIER", "orders": []},
        "arguments": [{"name": "", "expression": operand} for operand in operands],
    }


def expand_order_by_all(node: Node, column_count: int) -> None:
    """Replace `order by all` in the query `node` with the positions of its first `column_count` columns."""
    for modifier in node["modifiers"]:
        match modifier.get("orders"):
            case [{"expression": {"class": "STAR", "columns": True} as star} as order] if not star.get("expr"):
                positions = (_build_literal("INTEGER", str(index + 1)) for index in range(column_count))
                modifier["orders"] = [{**order, "expression": position} for position in positions]


def select_extra_columns(node: Node, columns_by_table: Mapping[str, Sequence[str]]) -> list[str]:
    """Edit the query `node` so that each select ends with the extra columns of its tables, and return their names.

    The keys of `columns_by_table` are in lower case. The edit may change what the query means, so the caller must
    compare the plans.
    """
    columns_by_table = dict(columns_by_table)
    for cte in node["cte_map"]["map"]:
        columns_by_table[cte["key"].lower()] = select_extra_columns(cte["value"]["query_node"], columns_by_table)
    if node["type"] == "SET_OPERATION_NODE":
        names_by_branch = [select_extra_columns(child, columns_by_table) for child in node["children"]]
        return names_by_branch[0]
    if node["type"] != "SELECT_NODE" or node["group_expressions"] or node["aggregate_handling"] != "STANDARD_HANDLING":
        return []
    columns = _get_extra_columns(node["from_table"], columns_by_table)
    for item in node["select_list"]:
        if item["class"] == "STAR" and not item.get("expr"):
            item["exclude_list"] += {name for alias, name in columns if item["relation_name"].lower() in ("", alias)}
    output_names: list[str] = []
    for alias, name in columns:
        # In a self-join, both sides have a column of this name.
        output_names.append(f"{name}#{len(output_names)}" if name in output_names else name)
        path = [alias, name] if alias else [name]
        reference = {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": output_names[-1], "column_names": path}
        node["select_list"].append(reference)
    return output_names


def _get_extra_columns(table: Node, columns_by_table: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Return the table alias and the name of each extra column of the `from` clause `table`."""
    match table["type"]:
        case "BASE_TABLE":
            alias = (table["alias"] or table["table_name"]).lower()
            return [(alias, name) for name in columns_by_table.get(table["table_name"].lower(), ())]
        case "SUBQUERY":
            names = select_extra_columns(table["subquery"]["node"], columns_by_table)
            return [(table["alias"].lower(), name) for name in names]
        case "JOIN":
            columns = _get_extra_columns(table["left"], columns_by_table)
            if table["join_type"] in ("SEMI", "ANTI"):
                return columns
            return columns + _get_extra_columns(table["right"], columns_by_table)
    return []


def _build_literal(literal_type: str, text: str) -> Node:
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": {"kind": literal_type, "text": text}}


def _walk_nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _walk_nodes(item)
