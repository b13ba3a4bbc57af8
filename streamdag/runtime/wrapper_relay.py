"""A step with a `runner:`. Its process relays the stream to a host process, which the runner's command starts.

The two share only stdin, stdout and stderr, so the host sends its reports among its frames.
"""

import os
import pickle
import shlex
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from streamdag.errors import SpecError, StreamdagError
from streamdag.process.supervision import build_module_command
from streamdag.redaction import Secret, registry
from streamdag.runtime.frames import BrokenStreamError, ResourceEnd, StreamTrailer
from streamdag.runtime.piped_process import PipedProcess
from streamdag.runtime.reports import Notice, StepFailure, StepProgress, StepResult, StreamInterrupted
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.stream_reader import StreamReader
from streamdag.runtime.wire import FrameReader, FrameWriter

# The host writes this line first. Earlier output is the wrapper command's, and goes to the log.
STREAM_START_MARKER = b"streamdag stream 1\n"


def run_wrapped(runtime: StepRuntime, wrapper: str) -> None:
    header = runtime.reader.header
    contents = runtime.reader.list_resources()
    is_host_ready = threading.Event()

    def write_input(pipe: IO[bytes]) -> None:
        is_host_ready.wait()
        host_task = replace(runtime.task, wrapper=None).replace_output(copy_path=None)
        pipe.write(pickle.dumps((os.getcwd(), host_task, registry.list_secrets())))
        pipe.flush()
        writer = FrameWriter(pipe.fileno(), closed_error=BrokenPipeError)
        writer.send(header)
        for batches in contents:
            row_count = 0
            for batch in batches:
                writer.send(batch)
                row_count += len(batch)
            writer.send(ResourceEnd(row_count))
        writer.send(StreamTrailer())

    process = PipedProcess(_build_command(wrapper), write_input)
    while (line := process.output.readline()) and not line.endswith(STREAM_START_MARKER):
        sys.stderr.buffer.write(line)
    # The wrapper may set its own variables. Their secrets are registered before any user code can log them.
    try:
        with suppress(BrokenStreamError):  # `_HostOutput` reports how the process ended
            for secret in FrameReader(process.output).receive():
                registry.add(secret)
    finally:
        is_host_ready.set()
    host_output = _HostOutput(process, runtime)
    reader = StreamReader(host_output, runtime.task.run.directory)

    def read_trailer() -> StreamTrailer:
        trailer = reader.read_trailer()
        result: StepResult = host_output.receive()
        runtime.context.input_tracker = result.input_tracker
        runtime.context.outputs.result = result.result
        process.wait()
        return trailer

    runtime.relay(reader.header, reader.list_resources(), read_trailer)


def _build_command(wrapper: str) -> list[str]:
    """Expand the `wrapper` template into the command that starts the wrapper host.

    The paths and the command are substituted after `wrapper` is split into words, so they need no quoting.
    """
    host_command = build_module_command("streamdag.runtime.wrapper_host")
    values = {"cmd": shlex.join(host_command), "path": os.getcwd(), "abspath": os.getcwd()}
    try:
        words = shlex.split(wrapper.format(env=os.environ, **{name: f"\0{name}\0" for name in values}))
    except (KeyError, IndexError, ValueError, AttributeError) as error:
        raise SpecError(
            f"The runner's `wrapper` cannot be expanded: {type(error).__name__}: {error}.", code="invalid-runner"
        ) from None
    command = []
    for word in words:
        if word == "\0cmd\0" and '"{cmd}"' not in wrapper:
            command += host_command
        else:
            command.append("".join(values[part] if index % 2 else part for index, part in enumerate(word.split("\0"))))
    return command


class _HostOutput:
    """A `FrameSource` that handles the reports and the secrets among the host's frames."""

    def __init__(self, process: PipedProcess, runtime: StepRuntime) -> None:
        self._frames = FrameReader(process.output)
        self._process = process
        self._runtime = runtime

    def receive(self, *, skip_rows: bool = False) -> Any:
        while True:
            try:
                message = self._frames.receive(skip_rows=skip_rows)
            except BrokenStreamError:
                self._process.wait()
                raise StreamdagError(
                    f"{self._process.name} exited before the step had finished.", code="process-failed"
                ) from None
            match message:
                case StepFailure():
                    self._runtime.context.input_tracker = message.input_tracker
                    raise StreamdagError(message.message, code=message.code, is_retryable=message.is_retryable)
                case Secret():
                    registry.add(message)
                case Notice():
                    self._runtime.report(message)
                case StepProgress() | StreamInterrupted():
                    pass
                case _:
                    return message
