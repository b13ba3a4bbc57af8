"""The step that replaces a cached step and all steps before it."""

from dataclasses import replace

from streamdag.model.step_task import ReplayProgram
from streamdag.runtime.frames import StreamHeader, StreamTrailer
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.stream_copy import resolve_placeholders
from streamdag.runtime.stream_reader import StreamReader
from streamdag.runtime.wire import FrameReader


def run_replay_step(runtime: StepRuntime, program: ReplayProgram) -> None:
    """Send the cached stream. The files that its steps dumped are already published, and are not staged again."""
    directory = runtime.task.run.directory
    with open(program.entry_path, "rb") as file:
        frames = FrameReader(file)
        reader = StreamReader(frames, directory)

        def read_trailer() -> StreamTrailer:
            trailer = reader.read_trailer()
            quarantines = tuple(  # their batches follow the trailer
                quarantine.replace_batches((frames.receive() for _ in range(quarantine.batch_count)), directory)
                for quarantine in trailer.quarantines
            )
            stats, package_url, traces = resolve_placeholders((trailer.stats, trailer.package_url, trailer.traces))
            return replace(trailer, stats=stats, package_url=package_url, traces=traces, quarantines=quarantines)

        superseded_paths = frozenset(str(path.resolve()) for path in program.published_paths)
        header = StreamHeader(resolve_placeholders(reader.header.package), superseded_paths, reader.header.is_dumped)
        runtime.relay(header, reader.list_resources(), read_trailer)
