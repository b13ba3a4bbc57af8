"""Reporters of run events: a timestamped log for services, and a live table of steps for terminals."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import indent
from typing import TextIO

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.table import Table

from streamdag.cli.output import format_local_time
from streamdag.executor.console import ConsoleReporter, escape_control_characters
from streamdag.model.events import Event, ProgressEvent, RunResult, StepsStarted

_RENDER_INTERVAL_SECONDS = 0.15


class ServiceLogReporter(ConsoleReporter):
    """Writes timestamped lines. Several processes share the stream, so no line depends on the previous one."""

    def show(self, event: Event) -> None:
        self._running_labels.clear()
        super().show(event)

    def log(self, text: str) -> None:
        self._stream.write(escape_control_characters(indent(f"{text}\n", f"{format_local_time(time.time())} ")))
        self._stream.flush()

    def _print(self, text: str, style: str) -> None:
        self.log(text)


@dataclass
class _StepRow:
    name: str
    started_at: float
    row_count: int = 0
    ended_at: float | None = None


class LiveTableReporter(ConsoleReporter):
    def __init__(self, stream: TextIO, verbose: bool) -> None:
        super().__init__(stream, verbose)
        # `auto_refresh` would start a thread, which is unsafe in a process that forks.
        console = Console(file=stream, highlight=False, markup=False, emoji=False)
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._live.start()
        self._steps_by_pipeline: dict[str, list[_StepRow]] = {}
        self._rendered_at = 0.0

    def show(self, event: Event) -> None:
        now = time.monotonic()
        match event:
            case StepsStarted():
                self._steps_by_pipeline[event.pipeline] = [_StepRow(name, now) for name in event.step_names]
            case ProgressEvent():
                step = self._steps_by_pipeline[event.pipeline][event.step_index]
                step.row_count = event.row_count
                step.ended_at = now if event.is_done else None
            case RunResult():
                self._steps_by_pipeline.pop(event.pipeline, None)
        if (
            isinstance(event, RunResult) and event.status != "clean"
        ) or now - self._rendered_at > _RENDER_INTERVAL_SECONDS:
            self._render_table(now)
        super().show(event)

    def close(self) -> None:
        self._live.stop()

    def _render_table(self, now: float) -> None:
        table = Table.grid(padding=(0, 2))
        for justify in ("left", "right", "right"):
            table.add_column(justify=justify, no_wrap=True)
        for label, steps in self._steps_by_pipeline.items():
            table.add_row(escape_control_characters(label), style="bold")
            for step in steps:
                rate = step.row_count / max((step.ended_at or now) - step.started_at, 1e-3)
                cells = (f"  {escape_control_characters(step.name)}", f"{step.row_count:,} rows", f"{rate:,.0f}/s")
                table.add_row(*cells, style="green" if step.ended_at else "")
        self._live.update(table, refresh=True)
        self._rendered_at = now

    def _print(self, text: str, style: str) -> None:
        self._live.console.print(escape_control_characters(text), style=style, soft_wrap=True)


@contextmanager
def open_reporter(stream: TextIO, verbose: bool) -> Iterator[ConsoleReporter]:
    reporter = LiveTableReporter(stream, verbose) if stream.isatty() else ConsoleReporter(stream, verbose)
    try:
        yield reporter
    finally:
        reporter.close()
