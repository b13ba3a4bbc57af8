"""`streamdag diff`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

import click

from streamdag.cli.current_project import create_planner, select_one_pipeline
from streamdag.cli.options import add_instance_options, add_pipeline_argument
from streamdag.cli.output import describe_version, exit_without_finalization, print_json, print_text
from streamdag.errors import StreamdagError, format_count, format_value
from streamdag.executor.console import escape_control_characters
from streamdag.model.options import parse_memory_size
from streamdag.publish.diff_selection import DiffSide, select_diff_sides
from streamdag.publish.journal import recover_project
lazy from streamdag.checks.versions.diff import TableDiff, diff_versions
lazy from streamdag.checks.versions.reader import open_temporary_engine, open_version_pair
lazy from streamdag.executor.preload import import_pyarrow_without_numpy

_MAX_FIELDS_PER_LINE = 8
_MAX_CELL_WIDTH = 40
_COLORS_BY_MARKER = {"+": "green", "-": "red", "~": "yellow"}


@click.command("diff", epilog="Example: streamdag diff ./sales --against prod")
@add_pipeline_argument
@click.option("--against", metavar="INSTANCE", help="Compare with this instance's published version.")
@click.option("--published", is_flag=True, help="Show the published version, even if a later run was rejected.")
@click.option(
    "--samples",
    "sample_count",
    type=click.IntRange(0, 10_000),
    default=5,
    show_default=True,
    help="The number of added, of removed and of changed rows to show.",
)
@click.option("--memory", default="1GB", show_default=True, help="The memory limit.")
@click.option("--json", "as_json", is_flag=True, help="Print the differences as JSON.")
@add_instance_options
def print_diff(
    pipeline_id: str, against: str | None, published: bool, sample_count: int, memory: str, as_json: bool
) -> None:
    """Compare a pipeline's output with the previous version, or a rejected run with the published version."""
    memory_bytes = parse_memory_size(memory)
    planner = create_planner()
    pipeline = select_one_pipeline(planner, pipeline_id)
    if against:
        recover_project(planner.get_instance_planner(against).project)
    new, old = select_diff_sides(planner, pipeline, against, published=published)
    for note in new.notes:
        print_text(note, to_stderr=True)
    import_pyarrow_without_numpy()
    with open_temporary_engine(memory_bytes) as engine:
        new_tables, old_tables = open_version_pair(new.locations, old.locations, engine)
        if against and not old_tables:
            raise StreamdagError(
                f"The instance {against!r} has no published version of {pipeline.id}.", code="no-version"
            )
        table_diffs = list(diff_versions(new_tables, old_tables, engine, sample_count))
    if as_json:
        print_json({"id": pipeline.id, "new": new.status, "old": old.status, "tables": list(map(asdict, table_diffs))})
    else:
        print_text(f"{pipeline.id}: {_describe_side(new)}, against {_describe_side(old)}")
        for table_diff in table_diffs:
            _print_table_diff(table_diff)
        if new.status != "published":
            print_text(f"To publish it, run {planner.project.format_command('accept', pipeline.id)}.")
    exit_without_finalization(0)


def _describe_side(side: DiffSide) -> str:
    if side.instance:
        return f"the instance {side.instance}"
    if side.version:
        suffix = "" if side.status in ("published", "before") else f", which was {side.status}"
        return describe_version(side.version) + suffix
    return "what is published" if side.status == "published" else "nothing, as no earlier version is kept"


def _print_table_diff(table: TableDiff) -> None:
    for line in _format_table_diff(table):
        color = _COLORS_BY_MARKER.get(line.lstrip()[0]) if line.startswith(" ") else None
        click.secho(escape_control_characters(line).replace("\n", "\\n"), fg=color)


def _format_table_diff(table: TableDiff) -> Iterator[str]:
    row_count = table.old_rows if table.status == "removed" else table.new_rows
    size = format_count(row_count or 0, "row")
    if table.status != "changed":
        status = "unchanged" if table.status == "same" else f"table {table.status}"
        yield f"{table.name}: {status}, {size}"
        return
    old_size = f", from {table.old_rows:,}" if table.old_rows != table.new_rows else ""
    yield f"{table.name}: {size}{old_size}"
    yield from (f"  + field {name} ({field_type})" for name, field_type in table.fields_added.items())
    yield from (f"  - field {name} ({field_type})" for name, field_type in table.fields_removed.items())
    yield from (f"  ~ field {name}: {types['old']} -> {types['new']}" for name, types in table.types_changed.items())
    if table.added or table.removed or table.changed:
        key = ", ".join(table.key)
        changed = f"{table.changed:,} changed, by {key}" if table.key else "with no primary key to match by"
        yield f"  {format_count(table.added, 'row')} added, {table.removed:,} removed, {changed}"
    yield from (f"    + {_format_row(row)}" for row in table.samples["added"])
    yield from (f"    - {_format_row(row)}" for row in table.samples["removed"])
    for row in table.samples["changed"]:
        changes = [
            f"{name} {_format_cell(old)} -> {_format_cell(row['new'][name])}" for name, old in row["old"].items()
        ]
        yield f"    ~ {_format_row(row['key'])}: {_join_truncated(changes)}"


def _format_row(row: Mapping[str, str | None]) -> str:
    return _join_truncated([f"{name} {_format_cell(text)}" for name, text in row.items()])


def _format_cell(text: str | None) -> str:
    return "null" if text is None else format_value(text, _MAX_CELL_WIDTH)


def _join_truncated(items: list[str]) -> str:
    return ", ".join([*items[:_MAX_FIELDS_PER_LINE], "…"] if len(items) > _MAX_FIELDS_PER_LINE else items)
