"""Runs one processor on dpp's stream format, for fixture tests: `python -m streamdag.dpp.stdio SCRIPT PARAMETERS`.

The stream has a JSON line for the dependencies and one for the descriptor. The rows of each streamed resource follow,
and then the stats, each after a blank line.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from streamdag.columnar.batch import Batch
from streamdag.columnar.rows import iterate_rows
from streamdag.dpp.row_streams import RowStreamReader
from streamdag.dpp.standalone import (
    create_standalone_task,
    log_notice,
    publish_files,
    remove_temporary_files,
    validate_parameters,
)
from streamdag.dpp.utilities.extended_json import json
from streamdag.model.descriptor import Descriptor, get_streamed_resources
from streamdag.model.step_task import ProcessorProgram
from streamdag.runtime.entry_point import redirect_standard_streams, run_and_exit
from streamdag.runtime.frames import ResourceEnd, StreamHeader, StreamTrailer
from streamdag.runtime.reports import StepFailure, StepResult
from streamdag.runtime.step_runtime import StepRuntime


class _JsonLinesWriter:
    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def send(self, frame: object) -> None:
        match frame:
            case StreamHeader():
                self._write_line(frame.package)
                self._file.write("\n")
            case Batch():
                for row in iterate_rows([frame], typed=False):
                    self._write_line(row.inner)
            case ResourceEnd():
                self._file.write("\n")
            case StreamTrailer():
                self._write_line(frame.stats)
        self._file.flush()

    def _write_line(self, value: Any) -> None:
        print(json.dumps(value, sort_keys=True), file=self._file)


def _read_contents(lines: Iterator[str], package: Descriptor, stats: dict[str, Any]) -> Iterator[Iterator[Any]]:
    """Yield the rows of each streamed resource, then update `stats`."""
    next(lines, "")
    for _ in get_streamed_resources(package):
        yield map(json.loads, takewhile(bool, lines))
    stats.update(json.loads(next(lines, "") or "{}") or {})


def main() -> None:
    script = Path(sys.argv[1]).absolute()
    parameters, _ = validate_parameters(script, json.loads(sys.argv[2]))
    lines = map(str.strip, os.fdopen(os.dup(0), encoding="utf-8"))
    output = os.fdopen(os.dup(1), "w", encoding="utf-8")
    redirect_standard_streams()
    dependencies = json.loads(next(lines))
    print(json.dumps(dependencies), file=output)
    package = json.loads(next(lines))
    task = create_standalone_task()
    run = replace(task.run, dependencies=dependencies)
    task = replace(task, run=run, program=ProcessorProgram(script), name=script.stem, parameters=parameters)
    published_reader, published_writer = os.pipe()

    def handle_report(report: object) -> None:
        log_notice(report)
        if isinstance(report, StepResult):
            publish_files(report.moves, report.loads)
            os.write(published_writer, b".")
        elif isinstance(report, StepFailure):
            print(report.message, file=sys.stderr)
            remove_temporary_files(run.directory)  # a failed step exits without its atexit functions

    stats: dict[str, Any] = {}
    reader = RowStreamReader(package, _read_contents(lines, package, stats), task.budget.batch_bytes, stats)
    run_and_exit(StepRuntime(task, reader, _JsonLinesWriter(output), handle_report), published_reader)


if __name__ == "__main__":
    main()
