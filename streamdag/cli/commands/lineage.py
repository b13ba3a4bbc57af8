"""`streamdag lineage`."""

import json
from collections.abc import Callable
from functools import partial

import click

from streamdag.cli.current_project import create_planner, select_one_pipeline
from streamdag.cli.options import add_instance_options
from streamdag.errors import UsageError
from streamdag.lineage.columns import ColumnLineage
from streamdag.lineage.graph import build_lineage_graph
from streamdag.lineage.rendering import GraphData, render_dot, render_graph_tree, render_mermaid
from streamdag.lineage.subgraphs import extract_subgraph, get_pipeline_lineages
from streamdag.planner.planner import Planner
from streamdag.spec.provenance import render_lineage_tree

_RENDERERS: dict[str, Callable[[GraphData], str]] = {
    "json": partial(json.dumps, indent=2),
    "mermaid": render_mermaid,
    "dot": render_dot,
}


@click.command("lineage", epilog="Example: streamdag lineage ./report --column totals.amount")
@click.argument("pipeline_id", metavar="[ID]", required=False)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["tree", *_RENDERERS]),
    default="tree",
    show_default=True,
    help="The output format.",
)
@click.option("--column", metavar="[TABLE.]FIELD", help="Trace one column.")
@click.option("--columns", "all_columns", is_flag=True, help="Trace every column.")
@click.option("--downstream", is_flag=True, help="Show dependents instead of inputs.")
@add_instance_options
def print_lineage(
    pipeline_id: str | None, output_format: str, column: str | None, all_columns: bool, downstream: bool
) -> None:
    """Show the lineage of a pipeline or a column. With neither, show the whole graph."""
    planner = create_planner()
    pipeline_id = pipeline_id and select_one_pipeline(planner, pipeline_id).id
    if column is not None or all_columns:
        lineage = ColumnLineage(planner)
        trace = lineage.downstream(column, pipeline_id) if downstream else lineage.upstream(column, pipeline_id)
        click.echo(trace.tree() if output_format == "tree" else _RENDERERS[output_format](trace.graph()))
    elif pipeline_id:
        click.echo(_render_pipeline_lineage(planner, pipeline_id, output_format, downstream))
    elif downstream:
        raise UsageError("--downstream requires a pipeline id or --column.", code="invalid-argument")
    else:
        click.echo(_render_project_lineage(planner, output_format))


def _render_pipeline_lineage(planner: Planner, pipeline_id: str, output_format: str, downstream: bool) -> str:
    if downstream or output_format in ("mermaid", "dot"):
        graph = extract_subgraph(build_lineage_graph(planner), pipeline_id, downstream=downstream)
        if output_format == "tree":
            return render_graph_tree(graph, [pipeline_id], downstream=True)
        return _RENDERERS[output_format](graph)
    lineage = get_pipeline_lineages(build_lineage_graph(planner, plan=[]))[pipeline_id]
    return render_lineage_tree(lineage) if output_format == "tree" else _RENDERERS[output_format](lineage)


def _render_project_lineage(planner: Planner, output_format: str) -> str:
    graph = build_lineage_graph(planner)
    if output_format != "tree":
        return _RENDERERS[output_format](graph)
    upstream_ids = {edge["from"] for edge in graph["edges"] if edge["type"] == "dependency"}
    pipeline_ids = [node["id"] for node in graph["nodes"] if not node["source"]]
    sink_ids = [pipeline_id for pipeline_id in pipeline_ids if pipeline_id not in upstream_ids]
    return render_graph_tree(graph, sink_ids, downstream=False, fallback_roots=pipeline_ids)
