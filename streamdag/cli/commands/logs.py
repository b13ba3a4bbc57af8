"""`streamdag logs`."""

from dataclasses import asdict

import click

from streamdag.cli.current_project import open_recovered_project
from streamdag.cli.options import add_instance_options, add_pipeline_argument
from streamdag.cli.output import format_local_time, print_json, print_text
from streamdag.errors import UsageError, append_error_code, format_count, format_suggestion
from streamdag.model.descriptor import to_json
from streamdag.model.events import RunResult


@click.command("logs", epilog="Example: streamdag logs ./sales --run 2")
@add_pipeline_argument
@click.option("--run", "run_number", type=click.IntRange(1), default=1, help="The run to show; 1 is the latest.")
@click.option("--list", "as_list", is_flag=True, help="List the runs instead.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@add_instance_options
def print_logs(pipeline_id: str, run_number: int, as_list: bool, as_json: bool) -> None:
    """Show the result and the log of a pipeline's run."""
    state = open_recovered_project().state
    pipeline_id = "./" + pipeline_id.removeprefix("./")
    runs = state.list_runs(pipeline_id)
    if not runs:
        known_ids = state.histories.list_keys()
        suggestion = f" {format_suggestion(pipeline_id, known_ids)}" if known_ids else ""
        raise UsageError(f"There is no run of {pipeline_id}.{suggestion}", code="unknown-run")
    if as_list:
        if as_json:
            print_json(list(map(asdict, runs)))
        else:
            click.echo("\n".join(f"{number:2}  {_format_heading(run)}" for number, run in enumerate(runs, 1)))
        return
    if run_number > len(runs):
        message = f"--run is {run_number}, but the history of {pipeline_id} has only {format_count(len(runs), 'run')}."
        raise UsageError(message, code="unknown-run")
    run = runs[run_number - 1]
    log = state.logs.get(run.run) or ""
    if as_json:
        print_json({**asdict(run), "log": log})
    else:
        print_text(_format_run(pipeline_id, run, log))


def _format_run(pipeline_id: str, run: RunResult, log: str) -> str:
    sections = [f"{pipeline_id}  {_format_heading(run)}"]
    if run.reasons:
        sections.append(f"Because: {'; '.join(run.reasons)}")
    if run.rows:
        sections.append("Rows: " + ", ".join(f"{step_name} {row_count:,}" for step_name, row_count in run.rows))
    if run.stats:
        sections.append(f"Stats: {to_json(run.stats)}")
    sections += [log, append_error_code(run.error, run.error_code)]
    return "\n".join(filter(None, sections))


def _format_heading(run: RunResult) -> str:
    window = f"  [{run.window}]" if run.window else ""
    return f"{format_local_time(run.started)}  {run.status} in {run.seconds:.1f} s{window}"
