"""`streamdag run`."""

import sys

import click

from streamdag.cli.completion import complete_selector
from streamdag.cli.current_project import create_planner
from streamdag.cli.options import add_instance_options, create_usage_error
from streamdag.cli.output import exit_without_finalization, print_json
from streamdag.cli.reporters import open_reporter
from streamdag.distributed.pool_selection import get_pool_class
from streamdag.executor.orchestrator import Orchestrator
from streamdag.model.events import RunResult
from streamdag.model.options import FullRefresh, RunOptions, parse_memory_size, parse_stage_names


@click.command("run", epilog="Example: streamdag run ./sales,./reports/%")
@click.argument("selector", required=False, shell_complete=complete_selector)
@click.option("--dirty", is_flag=True, help="Run only the dirty pipelines.")
@click.option("--force", is_flag=True, help="Run even if a dependency is missing or has failed.")
@click.option("--full-refresh", is_flag=True, help="Forget the watermarks and windows, and replace the tables' rows.")
@click.option("--use-cache/--no-use-cache", default=True, help="Resume from cached steps, or rebuild their caches.")
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    help="The maximum number of concurrent pipelines. The default is 1, or 64 with --distributed.",
)
@click.option("--distributed", is_flag=True, help="Run the pipelines and windows on workers.")
@click.option("--fuse", is_flag=True, envvar="STREAMDAG_FUSE", help="Run adjacent standard steps in one process.")
@click.option("--memory", default="1GB", show_default=True, help="The total memory limit of all processes.")
@click.option("--since", metavar="TIME", help="Rerun the windows from this date or time.")
@click.option("--until", metavar="TIME", help="Rerun the windows before this date or time.")
@click.option("--stage", metavar="NAMES", help="Run only the dataflows of these comma-separated stages.")
@click.option("--verbose", "-v", is_flag=True, help="Show each step's log as it runs.")
@click.option("--json", "as_json", is_flag=True, help="Print the results to stdout as JSON.")
@add_instance_options
def run_pipelines(
    selector: str | None,
    dirty: bool,
    force: bool,
    full_refresh: bool,
    use_cache: bool,
    concurrency: int | None,
    distributed: bool,
    fuse: bool,
    memory: str,
    since: str | None,
    until: str | None,
    stage: str | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Run pipelines.

    SELECTOR is an id, a prefix that ends in %, `all` or `dirty`. `+id` adds its upstream pipelines, and `id+` its
    downstream pipelines. Separate several selectors with commas.
    """
    if selector == "" or (selector is None and not dirty and not stage):
        raise create_usage_error("SELECTOR is required: an id, `all` or `dirty`.", code="invalid-argument")
    if stage == "":
        raise create_usage_error("--stage is empty.", code="invalid-argument")
    options = RunOptions(
        dirty=dirty,
        force=force,
        full_refresh=FullRefresh.create() if full_refresh else None,
        use_cache=use_cache,
        concurrency=concurrency,
        stages=parse_stage_names(stage or ""),
        memory=parse_memory_size(memory),
        since=since,
        until=until,
        fuse=fuse,
    )
    with open_reporter(sys.stderr if as_json else sys.stdout, verbose) as reporter:
        orchestrator = Orchestrator(create_planner(), options, reporter.show, get_pool_class(distributed))
        results = orchestrator.run(selector or "all")
        reporter.show_summary(results)
    if as_json:
        print_json(list(map(_serialize_result, results)))
    exit_without_finalization(0 if all(result.success for result in results) else 1)


def _serialize_result(result: RunResult) -> dict[str, object]:
    return {
        "id": result.pipeline,
        "status": result.status,
        "success": result.success,
        "stats": result.stats,
        "error": result.error,
        "error_code": result.error_code,
        "checks": result.checks,
    }
