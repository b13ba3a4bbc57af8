"""The process that a runner's command starts. It reads its task from stdin, followed by the stream."""

import os
import pickle
import tempfile
from pathlib import Path

from streamdag.process.message_pipe import write_all
from streamdag.redaction import Secret, registry
from streamdag.runtime.entry_point import redirect_standard_streams, run_and_exit
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.wire import FrameReader, FrameWriter
from streamdag.runtime.wrapper_relay import STREAM_START_MARKER
from streamdag.storage.credentials import register_environment


class _RelayExchange:
    """Sends each new secret to the relaying step, among the frames of the stream."""

    def __init__(self, writer: FrameWriter) -> None:
        self._writer = writer

    def publish(self, secret: Secret) -> None:
        self._writer.send(secret)

    def receive(self) -> list[Secret]:
        return []


def main() -> None:
    input_file = os.fdopen(os.dup(0), "rb")
    output_descriptor = os.dup(1)
    redirect_standard_streams()
    write_all(output_descriptor, STREAM_START_MARKER)
    writer = FrameWriter(output_descriptor)
    register_environment(os.environ)
    writer.send(registry.list_secrets())
    working_directory, task, secrets = pickle.load(input_file)
    for secret in secrets:
        registry.add(secret)
    registry.exchange = _RelayExchange(writer)
    if os.path.isdir(working_directory):
        os.chdir(working_directory)
    if not os.access(task.run.directory, os.W_OK):  # a container may not have it mounted
        task = task.replace_directory(Path(tempfile.mkdtemp()))
    runtime = StepRuntime(task, FrameReader(input_file), writer, writer.send)
    runtime.context.shares_libraries = False
    run_and_exit(runtime, publication_pipe=None)


if __name__ == "__main__":
    main()
