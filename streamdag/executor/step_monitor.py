"""The runner's view of one step: its progress, its log and its final report."""

from collections import deque
from collections.abc import Callable

from streamdag.model.events import Event, LogMessage, ProgressEvent
from streamdag.model.step_task import StepTask
from streamdag.process.message_pipe import MessageReceiver
from streamdag.redaction import redact, split_outside_secrets
from streamdag.runtime.reports import Notice, StepFailure, StepProgress, StepResult, StreamInterrupted

_LOG_TAIL_LINES = 5
_MAX_LOG_LINE_BYTES = 1 << 16


class StepMonitor:
    def __init__(
        self,
        pipeline_id: str,
        index: int,
        task: StepTask,
        emit: Callable[[Event], None],
        on_failure: Callable[[StepMonitor, str, str, bool], None],
    ) -> None:
        """`on_failure` is called with this monitor, and the error's message, code and `is_retryable`."""
        self.index = index
        self.task = task
        self.pid = 0
        self.exit_status: int | None = None
        self.progress = StepProgress(0, 0.0)
        self.final_report: StepResult | StepFailure | StreamInterrupted | None = None
        self._pipeline_id = pipeline_id
        self._emit = emit
        self._on_failure = on_failure
        self._receiver = MessageReceiver()
        self._partial_line = b""
        self._log_tail = deque[str](maxlen=_LOG_TAIL_LINES)

    @property
    def is_running(self) -> bool:
        return bool(self.pid) and self.exit_status is None

    @property
    def awaits_publication(self) -> bool:
        """Whether the step has succeeded, and its process stays alive to call finalizers."""
        report = self.final_report
        return self.exit_status is None and isinstance(report, StepResult) and report.has_finalizers

    def handle_reports(self, data: bytes) -> None:
        for report in self._receiver.feed(data):
            if isinstance(report, StepProgress):
                if report.row_count != self.progress.row_count:
                    self._emit(ProgressEvent(self._pipeline_id, self.index, report.row_count))
                self.progress = report
            elif isinstance(report, Notice):
                self._emit(LogMessage(self._pipeline_id, f"{self.task.name}: {report.text}", notice=True))
            else:
                self.final_report = report
                if isinstance(report, StepFailure):
                    self._on_failure(self, report.message, report.code, report.is_retryable)

    def handle_log(self, data: bytes) -> None:
        """Emit the complete lines. `data` is empty at EOF."""
        *raw_lines, self._partial_line = (self._partial_line + data).split(b"\n")
        if not data:
            raw_lines.append(self._partial_line)
            self._partial_line = b""
        elif len(self._partial_line) > _MAX_LOG_LINE_BYTES:
            line_start, self._partial_line = split_outside_secrets(self._partial_line)
            raw_lines.append(line_start)
        if lines := [line.decode(errors="replace") for line in raw_lines if line.strip()]:
            self._log_tail.extend(lines)
            self._emit(LogMessage(self._pipeline_id, "\n".join(f"{self.task.name}: {line}" for line in lines)))

    def format_log_tail(self) -> str:
        """Return the last lines of the log, to be appended to an error message."""
        if not self._log_tail:
            return ""
        return "\nLast lines of its log:" + "".join(f"\n  {redact(line)[:200]}" for line in self._log_tail)
