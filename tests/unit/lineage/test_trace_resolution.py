from streamdag.lineage.trace_resolution import ColumnLineageResolver, LineageEdge, LineageNode
from streamdag.state.migrations import migrate_lineage

EMPTY_TRACE = {"opaque": False, "changed": {}, "gone": [], "spared": [], "written": []}
FORMAT_1_TRACES = [
    EMPTY_TRACE | {"name": "read", "changed": {"t": {"source": {"location": "t.csv"}, "fields": ["a"]}}},
    EMPTY_TRACE | {"name": "custom", "opaque": True, "spared": ["t"]},
    EMPTY_TRACE
    | {
        "name": "rename",
        "gone": ["t"],
        "changed": {"u": {"was": "t", "fields": ["b"], "derived": {"b": [["t", "a", "copied"]]}}},
    },
    EMPTY_TRACE
    | {
        "name": "write",
        "written": [{"to": {"location": "u.csv"}, "table": "u", "types": {"b": "string"}, "headed": {"B": "b"}}],
    },
]


def test_traces_in_state_format_1_are_migrated_and_resolved():
    traces = migrate_lineage({"run": "1", "folder": ".", "steps": FORMAT_1_TRACES})["traces"]
    resolver = ColumnLineageResolver("./p", traces, lambda table: table["location"])
    expected = {LineageNode("t.csv", "a"): LineageEdge("copied", ("rename",))}
    assert resolver.upstream_by_node[LineageNode("u.csv", "b")] == expected
    assert traces[-1]["written"][0]["fields_by_title"] == {"B": "b"}
