"""`streamdag plan`."""

import click

from streamdag.cli.completion import complete_selector
from streamdag.cli.current_project import create_planner
from streamdag.cli.options import add_instance_options
from streamdag.cli.output import print_json, print_text
from streamdag.planner.planner import PlanEntry
from streamdag.planner.registration import register_pipelines
from streamdag.planner.selectors import select_pipelines


@click.command("plan", epilog="Example: streamdag plan +./report")
@click.argument("selector", default="all", shell_complete=complete_selector)
@click.option("--json", "as_json", is_flag=True, help="Print the plan as JSON.")
@add_instance_options
def print_plan(selector: str, as_json: bool) -> None:
    """Show which pipelines are dirty, and why, without running any."""
    planner = create_planner()
    pipeline_ids = list(select_pipelines(selector, planner.graph))
    register_pipelines(planner.catalog, pipeline_ids)
    entries = [entry for entry in planner.plan(pipeline_ids) if entry.is_dirty or selector != "dirty"]
    if as_json:
        print_json(list(map(_serialize_entry, entries)))
    else:
        for entry in entries:
            print_text(_format_entry(entry))


def _format_entry(entry: PlanEntry) -> str:
    state = "invalid" if entry.errors else "dirty" if entry.is_dirty else "clean"
    heading = f"{entry.id}: {state}"
    if window_counts := [f"{count:,} {status}" for status, count in (entry.windows or {}).items() if count]:
        heading += f" (windows: {', '.join(window_counts)})"
    return "\n  ".join([heading, *map(str, entry.diagnostics), *entry.format_reasons(), *entry.notes])


def _serialize_entry(entry: PlanEntry) -> dict[str, object]:
    record: dict[str, object] = {
        "id": entry.id,
        "dirty": entry.is_dirty,
        "reasons": entry.errors + entry.format_reasons(),
    }
    if entry.diagnostics:
        record["error_codes"] = [diagnostic.code for diagnostic in entry.diagnostics]
    if entry.notes:
        record["notes"] = list(entry.notes)
    if entry.windows:
        record["windows"] = entry.windows
    return record
