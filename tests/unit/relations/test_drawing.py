import re
from xml.etree import ElementTree

from streamdag import RelationDAG

TABLE = {"id": [1]}


def test_names_are_escaped_and_constraint_edges_are_dashed():
    dag = RelationDAG()
    dag.add("child", dag.source("<script>&", TABLE))
    dag.constraint_edges.add(("<script>&", "child"))
    svg = ElementTree.fromstring(dag._repr_svg_())
    assert [label.text for label in svg.findall("{*}text")] == ["<script>&", "child"]
    assert [path.get("stroke-dasharray") for path in svg.findall("{*}path")] == [None, "5 4"]


def test_long_edge_is_routed_below_intermediate_box():
    dag = RelationDAG()
    dag.add("c", dag.source("b", dag.source("a", TABLE)).concat(dag.ref("a")))
    svg = ElementTree.fromstring(dag._repr_svg_())
    [edge_y] = re.findall(r"([\d.]+)H", dag._repr_svg_())
    box = svg.findall("{*}rect")[1]
    assert int(box.get("y")) + int(box.get("height")) < float(edge_y) < int(svg.get("height"))
