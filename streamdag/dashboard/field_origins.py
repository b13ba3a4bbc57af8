"""A summary of each published field's column lineage, for the schema tab."""

from collections import defaultdict

from streamdag.dashboard.queries import Json
from streamdag.errors import UsageError
from streamdag.lineage.columns import ColumnLineage


def get_field_origins(lineage: ColumnLineage, pipeline_id: str, table_name: str, field_name: str) -> Json | None:
    """Return the field's input columns as `direct`, and their source columns as `first`; or None if unknown."""
    # A dump that a later dump shadows has a suffix, which lineage does not use.
    resource_name = table_name.partition("#")[0]
    try:
        trace = lineage.upstream(f"{resource_name}.{field_name}", pipeline_id)
    except UsageError:
        return None
    graph = trace.graph()
    nodes = graph["nodes"]
    inputs_by_node = defaultdict[int, dict[int, str]](dict)  # the edge type of each input node
    for edge in graph["edges"]:
        # An opaque step depends on every column, so its inputs are omitted.
        if edge["type"] != "rows" and nodes[edge["to"]]["kind"] == "column":
            inputs_by_node[edge["to"]][edge["from"]] = edge["type"]
    direct_inputs, *other_dump_inputs = (inputs_by_node[index] for index in range(len(trace.starts)))
    if any(inputs != direct_inputs for inputs in other_dump_inputs):  # ambiguous: the field changed between dumps
        return None
    ancestors = list(direct_inputs)
    for ancestor in ancestors:
        ancestors += [index for index in inputs_by_node[ancestor] if index not in ancestors]
    return {
        "direct": [{**nodes[index], "how": edge_type} for index, edge_type in direct_inputs.items()],
        "first": [nodes[index] for index in ancestors if index not in direct_inputs and not inputs_by_node[index]],
    }
