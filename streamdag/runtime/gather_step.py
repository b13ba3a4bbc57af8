"""The step that replaces the steps before a `split`. It concatenates the streams of all partitions."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.errors import DataError
from streamdag.model.descriptor import get_streamed_resources
from streamdag.model.step_task import GatherProgram
from streamdag.runtime.frames import StreamHeader, StreamTrailer
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.runtime.stream_reader import StreamReader
from streamdag.runtime.wire import FrameReader


def run_gather_step(runtime: StepRuntime, program: GatherProgram) -> None:
    directory = runtime.task.run.directory
    first_name, first_path = next(iter(program.stream_paths.items()))
    with open(first_path, "rb") as file:
        package = StreamReader(FrameReader(file), directory).header.package
    resource_count = len(get_streamed_resources(package))
    trailers: list[StreamTrailer] = []

    def read_resource(index: int) -> Iterator[Batch]:
        for name, path in program.stream_paths.items():
            with open(path, "rb") as file:
                reader = StreamReader(FrameReader(file), directory)
                if reader.header.package != package:
                    raise DataError(
                        f"The steps up to `split` gave one descriptor for {first_name}, and another for {name}. "
                        "Move the step that changes it to after the split.",
                        code="partition-mismatch",
                    )
                if resource_count:
                    yield from reader.read_resource(index)
                if index >= resource_count - 1:
                    trailers.append(reader.read_trailer())

    def read_trailer() -> StreamTrailer:
        if not resource_count:
            deque(read_resource(0), maxlen=0)
        return _merge_partition_trailers(trailers)

    runtime.relay(StreamHeader(package), map(read_resource, range(resource_count)), read_trailer)


def _merge_partition_trailers(trailers: Sequence[StreamTrailer]) -> StreamTrailer:
    """Numeric stats are summed. Any other stat has its last value."""
    stats: dict[str, Any] = {}
    counters = Counter[str]()
    for trailer in trailers:
        counters.update(trailer.counters)
        for key, value in trailer.stats.items():
            is_numeric = type(value) in (int, float) and type(stats.get(key)) in (int, float)
            stats[key] = stats[key] + value if is_numeric else value
    package_urls = [trailer.package_url for trailer in trailers if trailer.package_url]
    return StreamTrailer(stats, counters, package_urls[-1] if package_urls else None, traces=trailers[0].traces)
