"""The event subscriber that prints a run as plain lines."""

import re
from collections import Counter
from textwrap import indent
from typing import TextIO

from streamdag.errors import append_error_code
from streamdag.model.descriptor import to_json
from streamdag.model.events import Event, LogMessage, RunResult, RunStarted

_MAX_REASONS = 3
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class ConsoleReporter:
    def __init__(self, stream: TextIO, verbose: bool) -> None:
        self._stream = stream
        self._verbose = verbose
        self._running_labels: set[str] = set()

    def show(self, event: Event) -> None:
        match event:
            case RunStarted():
                remainder = ", and more" if len(event.reasons) > _MAX_REASONS else ""
                reasons = f" ({'; '.join(event.reasons[:_MAX_REASONS])}{remainder})" if event.reasons else ""
                self._print(f"RUNNING {event.pipeline}{reasons}", "dim")
                self._running_labels.add(event.pipeline)
            case LogMessage() if event.notice or self._verbose:
                # When pipelines run concurrently, each line is prefixed with its pipeline.
                is_unambiguous = not event.pipeline or self._running_labels == {event.pipeline}
                self._print(indent(event.text, "  " if is_unambiguous else f"  {event.pipeline} "), "")
            case RunResult():
                self._running_labels.discard(event.pipeline)
                self._show_result(event)

    def show_summary(self, results: list[RunResult]) -> None:
        counts = Counter(result.status for result in results)
        if len(results) > 1 or counts["clean"]:
            self._print(", ".join(f"{count:,} {status}" for status, count in counts.items()), "bold")

    def close(self) -> None:
        """Release the terminal, in a subclass that controls it."""

    def _show_result(self, result: RunResult) -> None:
        match result.status:
            case "skipped" | "blocked":
                self._print(f"{result.status.upper()}: {result.pipeline}. {result.error}", "yellow")
            case "succeeded":
                stats = f" {to_json(result.stats)}" if result.stats else ""
                self._print(f"SUCCESS: {result.pipeline} ({result.seconds:.1f} s){stats}", "green")
                if result.error:  # some of its windows are blocked
                    self._print(indent(result.error, "  "), "yellow")
            case "failed":
                self._print(f"FAILURE: {result.pipeline}", "bold red")
                self._print(indent(append_error_code(result.error, result.error_code), "  "), "")

    def _print(self, text: str, style: str) -> None:
        print(escape_control_characters(text), file=self._stream, flush=True)


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that cells and log lines cannot send commands to the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)
