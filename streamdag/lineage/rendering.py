"""Rendering a graph of pipelines or of columns as a tree, as Mermaid or as DOT. Each format escapes the labels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from streamdag.spec.provenance import TreeNode, escape_unprintable, render_tree

type GraphData = Mapping[str, Any]

_FILL_COLORS = {
    "clean": "#cdebd3",
    "dirty": "#fdeeb3",
    "failed": "#f6c4c0",
    "blocked": "#e0d4f2",
    "invalid": "#e8a7c8",
    "running": "#c3ddf8",
}
_DASHED_EDGE_TYPES = ("constraint", "rows", "opaque")
# Mermaid interprets HTML, Markdown, math and directives in a label, unless their characters are entity codes.
_MERMAID_SYNTAX = r"[^\w ./,()-]|(?<![^\W_])_|_(?![^\W_])|^[-\d ]"


def render_graph_tree(
    graph: GraphData, roots: Iterable[Any], *, downstream: bool, fallback_roots: Iterable[Any] = ()
) -> str:
    """Render a tree for each of `roots`, and for each of `fallback_roots` that no earlier tree contains.

    A node that occurs again is not expanded again.
    """
    nodes = {node["id"]: node for node in graph["nodes"]}
    parent_key, child_key = ("from", "to") if downstream else ("to", "from")
    edges_by_parent = defaultdict(list)
    for edge in graph["edges"]:
        edges_by_parent[edge[parent_key]].append(edge)
    visited: set[Any] = set()
    trees: list[TreeNode] = []
    for root in chain(roots, (node_id for node_id in fallback_roots if node_id not in visited)):
        stack = [(root, "", trees)]
        while stack:
            node_id, edge_label, siblings = stack.pop()
            text = _format_node_label(nodes[node_id]) + (f" [{edge_label}]" if edge_label else "")
            edges = edges_by_parent[node_id]
            if node_id in visited and edges and siblings is not trees:
                siblings.append(TreeNode(f"{text}, as above"))
                continue
            visited.add(node_id)
            children: list[TreeNode] = []
            siblings.append(TreeNode(text, children))
            stack += [(edge[child_key], _format_edge_label(edge), children) for edge in reversed(edges)]
    return "\n".join(map(render_tree, trees))


def render_mermaid(graph: GraphData) -> str:
    identifiers = _assign_identifiers(graph)
    lines = ["flowchart LR"]
    for node in graph["nodes"]:
        left_delimiter, right_delimiter = (
            ("[(", ")]") if node["source"] else ("{{", "}}") if node["kind"] == "opaque" else "[]"
        )
        style = f":::{node['state']}" if node.get("state") else ""
        label = _quote_mermaid(_format_node_label(node))
        lines.append(f"  {identifiers[node['id']]}{left_delimiter}{label}{right_delimiter}{style}")
    for edge in graph["edges"]:
        arrow = "-.->" if edge["type"] in _DASHED_EDGE_TYPES else "-->"
        if label := _format_edge_label(edge):
            arrow += f"|{_quote_mermaid(label)}|"
        lines.append(f"  {identifiers[edge['from']]} {arrow} {identifiers[edge['to']]}")
    states = {node.get("state") for node in graph["nodes"]}
    lines += [f"  classDef {state} fill:{color},color:#222" for state, color in _FILL_COLORS.items() if state in states]
    return "\n".join(lines)


def render_dot(graph: GraphData) -> str:
    identifiers = _assign_identifiers(graph)
    lines = ["digraph lineage {", "  rankdir=LR"]
    for node in graph["nodes"]:
        shape = "cylinder" if node["source"] else "hexagon" if node["kind"] == "opaque" else "box"
        fill = f', style=filled, fillcolor="{_FILL_COLORS[node["state"]]}"' if node.get("state") else ""
        lines.append(f"  {identifiers[node['id']]} [label={_quote_dot(_format_node_label(node))}, shape={shape}{fill}]")
    for edge in graph["edges"]:
        attributes = [f"label={_quote_dot(_format_edge_label(edge))}"]
        if edge["type"] in _DASHED_EDGE_TYPES:
            attributes.append("style=dashed")
        if edge["type"] == "constraint":
            attributes.append("constraint=false")
        lines.append(f"  {identifiers[edge['from']]} -> {identifiers[edge['to']]} [{', '.join(attributes)}]")
    return "\n".join([*lines, "}"])


def _assign_identifiers(graph: GraphData) -> dict[Any, str]:
    return {node["id"]: f"n{index}" for index, node in enumerate(graph["nodes"])}


def _format_node_label(node: Mapping[str, Any]) -> str:
    if "state" not in node:  # a column
        return str(node["label"])
    if node["source"]:
        return f"{node['label']} ({node['kind']})"
    warning = "" if node["inputs_known"] else ", provenance unknown"
    return f"{node['id']} ({node['kind']}, {node['state']}{warning})"


def _format_edge_label(edge: Mapping[str, Any]) -> str:
    if "steps" in edge:  # between columns
        return f"{edge['type']}: {', '.join(edge['steps'])}" if edge["steps"] else str(edge["type"])
    return "foreign key" if edge["type"] == "constraint" else edge["contract"] or ""


def _quote_mermaid(text: str) -> str:
    return '"' + re.sub(_MERMAID_SYNTAX, lambda match: f"#{ord(match[0])};", escape_unprintable(text)) + '"'


def _quote_dot(text: str) -> str:
    return '"' + escape_unprintable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
