"""The connection between one step's `StepContext` and its input and output streams."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.field import parse_schema_fields
from streamdag.errors import SpecError, format_count
from streamdag.model.descriptor import Descriptor, get_streamed_resources, normalize_descriptor, to_json_compatible
from streamdag.model.step_task import DPP_PACKAGE_URL_KEY, DPP_STATS_KEY, SinkProgram, StepTask
from streamdag.model.traces import StepTrace
from streamdag.model.watermarks import Watermark
from streamdag.runtime.descriptor_secrets import DescriptorSecretTracker
from streamdag.runtime.frames import FrameSink, FrameSource, StreamHeader, StreamTrailer
from streamdag.runtime.reports import Notice, Report, StepProgress, StepResult
from streamdag.runtime.stream_reader import StreamReader
from streamdag.runtime.stream_writer import StreamWriter, get_process_cpu_seconds
from streamdag.sdk.context import StepContext
from streamdag.validation.constraints import ConstraintChecker
lazy from streamdag.sdk.watermarks.row_observer import RowObserver


class StepRuntime:
    """Implements `StepStream`, through which both processor APIs receive and send."""

    def __init__(
        self,
        task: StepTask,
        source: FrameSource | None,
        sink: FrameSink | None,
        report: Callable[[Report], None],
        cpu_clock: Callable[[], float] = get_process_cpu_seconds,
    ) -> None:
        self.task = task
        self.report = report
        self.context = StepContext(task, self, lambda text: report(Notice(text)))
        self.writer = StreamWriter(task, sink, cpu_clock)
        self.trailer: StreamTrailer | None = None  # set when it has been sent
        self._source = source
        self._reader: StreamReader | None = None
        self._secret_tracker: DescriptorSecretTracker | None = None
        self._is_received = False
        self._observers: tuple[RowObserver, ...] = ()
        self.watermarks: dict[int, Watermark] = {}  # the sink sets them

    @property
    def is_sent(self) -> bool:
        return self.trailer is not None

    @property
    def reader(self) -> StreamReader:
        """The input stream. The first access waits for its header."""
        if self._reader is None:
            self._reader = StreamReader(self._source, self.task.run.directory)
            header = self._reader.header
            if self.task.is_user_code:
                self._secret_tracker = DescriptorSecretTracker(header.package, self.task.parameters)
            self.context.input_tracker.forbidden = set(header.superseded_paths)
            self.context.input_tracker.validate_reads()
        return self._reader

    def receive(self) -> tuple[Descriptor, list[Iterator[Batch]]]:
        if self._is_received:
            raise SpecError("A step can receive its input only once.", code="invalid-processor")
        package = self.reader.header.package
        contents = self.reader.list_resources()
        self._is_received = True
        self.context.tracer.record_input(package)
        if self.task.validates_input:
            contents = list(map(_validate_batches, contents, get_streamed_resources(package), strict=True))
        increments = self.reader.header.increments
        return package, self.context.increments.receive(increments, get_streamed_resources(package), contents)

    def send(
        self, package: Descriptor, contents: Iterable[Iterable[Any]], get_stats: Callable[[], Mapping[str, Any]]
    ) -> None:
        outputs = self.context.outputs
        quarantines = self.context.quarantines
        normalize_descriptor(package)
        increments, contents = self.context.increments.send(get_streamed_resources(package), contents)
        header = StreamHeader(package, frozenset(outputs.superseded_paths), bool(outputs.key_sets), increments)
        trace = self._send_resources(header, contents)
        upstream = self._read_upstream_trailer(trace)
        stats = to_json_compatible(dict(get_stats()))
        trace = {**trace, "written": self.context.tracer.written_tables}
        trailer = StreamTrailer(
            stats=stats,
            counters=outputs.counters,
            package_url=outputs.package_url or _find_package_url(stats),
            moves=tuple(outputs.moves),
            loads=tuple(outputs.loads),
            key_sets=tuple(outputs.key_sets),
            quarantines=quarantines.list_created(),
            watermarks=(outputs.watermark,) if outputs.watermark else (),
            traces=() if self.task.position is None else ((self.task.position, trace),),
        )
        self._send_trailer(upstream, trailer, trace)

    def relay(
        self, header: StreamHeader, contents: Iterable[Iterable[Batch]], read_trailer: Callable[[], StreamTrailer]
    ) -> None:
        """Send a stream that another process produced as this step's output."""
        trace = self._send_resources(header, contents)
        trailer = read_trailer()
        self._send_trailer(self._read_upstream_trailer(trace), trailer, trace)

    def report_progress(self) -> None:
        counts_input = self._is_received and isinstance(self.task.program, SinkProgram)
        row_count = self.reader.row_count if counts_input else self.writer.row_count
        self.report(StepProgress(row_count, self.writer.cpu_seconds))

    def build_result(self) -> StepResult:
        if (trailer := self.trailer) is None:
            raise SpecError(
                "The step ended without sending anything. Call spew() or process(), or use @processor.",
                code="no-output-stream",
            )
        outputs = self.context.outputs
        return StepResult(
            stats={key: value for key, value in {**trailer.stats, **trailer.counters}.items() if key != DPP_STATS_KEY},
            moves=list(trailer.moves),
            loads=list(trailer.loads),
            package_url=trailer.package_url,
            input_tracker=self.context.input_tracker,
            has_finalizers=bool(outputs.finalizers),
            watermarks=self.watermarks,
            traces=trailer.traces if isinstance(self.task.program, SinkProgram) else (),
            secret_digests=self.writer.secret_digests,
            result=outputs.result,
        )

    def run_finalizers(self) -> None:
        """Call this after the run is published, when the superseded files have their new content."""
        self.context.input_tracker.forbidden = set()
        for finalizer in self.context.outputs.finalizers:
            finalizer()

    def _send_resources(self, header: StreamHeader, contents: Iterable[Iterable[Any]]) -> StepTrace:
        """Send `header`, merged with the input's, and `contents`. Return the trace of the descriptor as it was sent."""
        package = header.package
        trace = self.context.tracer.build_trace(self.task.name, package)
        upstream = self.reader.header
        if self._secret_tracker:
            self._secret_tracker.register_output(package)
        superseded_paths = upstream.superseded_paths | header.superseded_paths
        is_dumped = upstream.is_dumped or header.is_dumped
        self.writer.write_header(replace(header, superseded_paths=superseded_paths, is_dumped=is_dumped))
        resources = get_streamed_resources(package)
        observer = RowObserver(self.task, self.context.outputs.counters) if self.task.output.observed_loads else None
        self._observers = (observer,) if observer else ()
        expected_count = len(resources)
        actual_count = 0
        for content in contents:
            actual_count += 1  # `enumerate` would keep a reference to `content`
            if actual_count <= expected_count:
                observe_batch = observer.observe_resource(resources[actual_count - 1]) if observer else None
                self.writer.write_resource(content, observe_batch)
            del content  # the reader skips the unread rows of a released iterator, and spools the others
        if actual_count != expected_count:
            raise SpecError(
                f"The descriptor has {format_count(expected_count, 'streamed resource')}, but the step gave rows for "
                f"{actual_count}. A resource has rows if, and only if, its 'dpp:streaming' is true.",
                code="resource-count-mismatch",
            )
        return trace

    def _read_upstream_trailer(self, trace: StepTrace) -> StreamTrailer:
        upstream = self.reader.read_trailer()
        quarantines = self.context.quarantines
        quarantines.received = quarantines.withhold_cells(upstream.quarantines, self._get_masking_trace(trace))
        return upstream

    def _send_trailer(self, upstream: StreamTrailer, trailer: StreamTrailer, trace: StepTrace) -> None:
        quarantines = self.context.quarantines
        if self.task.is_user_code:  # it may have masked a field after it quarantined rows
            created = quarantines.withhold_cells(trailer.quarantines, self._get_masking_trace(trace))
            trailer = replace(trailer, quarantines=created)
        self.context.input_tracker.validate_reads()
        merged = replace(upstream, quarantines=quarantines.received).merge(replace(trailer, observers=self._observers))
        self.writer.write_trailer(merged)
        self.trailer = merged

    def _get_masking_trace(self, trace: StepTrace) -> StepTrace:
        """Declared lineage does not rule out masking: a field that is masked in place still derives from itself."""
        if not self.task.is_user_code:
            return trace
        return {**trace, "opaque": True, "unchanged_tables": self.context.tracer.unchanged_tables}


def _find_package_url(stats: Mapping[str, Any]) -> str | None:
    """Return the address that a dumper has stored in `stats` by dpp's convention."""
    dpp_stats = stats.get(DPP_STATS_KEY)
    url = dpp_stats.get(DPP_PACKAGE_URL_KEY) if isinstance(dpp_stats, dict) else None
    return url if isinstance(url, str) else None


def _validate_batches(batches: Iterator[Batch], resource: Descriptor) -> Iterator[Batch]:
    checker = ConstraintChecker(parse_schema_fields(resource["schema"]).values())

    def validate_batch(batch: Batch) -> Batch:
        checker(batch)
        return batch  # not the checker's result, whose columns are cast

    return map(validate_batch, bind_batches(batches, resource))
