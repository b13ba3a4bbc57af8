"""`streamdag` with no command."""

import time
from textwrap import indent

from streamdag.cli.current_project import create_planner
from streamdag.cli.output import print_text
from streamdag.model.config.time_validators import get_next_tick


def list_pipelines() -> None:
    planner = create_planner()
    lines = ["Available Pipelines:"]
    for entry in planner.plan(list(planner.graph.pipelines), max_reasons=1):
        dirty_marker = "(*)" if entry.is_dirty else ""
        error_marker = "(E)" if entry.errors else ""
        lines.append(f"- {entry.id} {dirty_marker}{error_marker}".rstrip())
        crontab = planner.graph.pipelines[entry.id].definition.crontab
        if crontab and not entry.errors:
            next_run = time.gmtime(get_next_tick(crontab, time.time()))
            lines.append(time.strftime("\tNext run: %Y-%m-%d %H:%M UTC", next_run))
        lines += [indent(str(diagnostic), "\t") for diagnostic in entry.diagnostics]
    print_text("\n".join(lines))
