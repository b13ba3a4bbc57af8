"""The parts of the lineage graph that concern one pipeline."""

from collections import defaultdict

from streamdag.lineage.graph import LineageGraph
from streamdag.spec.provenance import Input, Lineage, build_lineage


def get_pipeline_lineages(graph: LineageGraph) -> dict[str, Lineage]:
    """Return each pipeline's direct inputs, in the format of `Pipeline.lineage()`."""
    nodes = {node["id"]: node for node in graph["nodes"]}
    inputs: dict[tuple[str, str], list[Input]] = defaultdict(list)
    for edge in graph["edges"]:
        origin = nodes[edge["from"]]
        if origin["source"]:
            entry = Input(name=origin["label"], kind=origin["kind"])
        else:
            entry = Input(name=origin["id"], kind=edge["contract"])
        inputs[edge["to"], edge["type"]].append(entry)
    return {
        node_id: build_lineage(node_id, node["kind"], inputs[node_id, "dependency"], inputs[node_id, "source"])
        for node_id, node in nodes.items()
        if not node["source"]
    }


def extract_subgraph(graph: LineageGraph, start_id: str, *, downstream: bool) -> LineageGraph:
    """Return the node `start_id` with its ancestors, or with its descendants."""
    neighbors = defaultdict(set)
    for edge in graph["edges"]:
        node_id, neighbor_id = (edge["from"], edge["to"]) if downstream else (edge["to"], edge["from"])
        neighbors[node_id].add(neighbor_id)
    visited = {start_id}
    stack = [start_id]
    while stack:
        unvisited = neighbors[stack.pop()] - visited
        stack += unvisited
        visited |= unvisited
    return LineageGraph(
        nodes=[node for node in graph["nodes"] if node["id"] in visited],
        edges=[edge for edge in graph["edges"] if edge["from"] in visited and edge["to"] in visited],
    )
