"""Running a pipeline's checks, each in its own process."""

import os
from contextlib import closing
from dataclasses import replace
from textwrap import indent

from streamdag.errors import CheckFailed, SpecError, StreamdagError, format_count
from streamdag.executor.stage_runner import SINGLE_STEP_LAYOUT, StageRunner
from streamdag.executor.tasks import create_base_task
from streamdag.model.events import CheckResult, EventHandler, LogMessage
from streamdag.model.step_results import CheckOutcome
from streamdag.model.step_task import CheckProgram, MemoryBudget, ProcessorProgram, RunScope
from streamdag.model.version_locations import CheckRequest, VersionLocations
from streamdag.planner.planner import Planner
from streamdag.process.supervision import ParentMonitor
from streamdag.publish.journal import recover_project
from streamdag.publish.version_archive import VersionArchive
from streamdag.publish.version_locations import locate_published, locate_replaced
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.step import Check
from streamdag.storage.input_tracker import InputTracker


class CheckRunner:
    def __init__(
        self,
        planner: Planner,
        pipeline: Pipeline,
        scope: RunScope,
        budget: MemoryBudget,
        emit: EventHandler,
        parent: ParentMonitor,
    ) -> None:
        self.results: list[CheckResult] = []
        self.failure_messages: list[str] = []
        self.first_error: StreamdagError = CheckFailed("")  # or the error that the first failed check raised
        self.input_trackers: dict[int, InputTracker] = {}
        self._planner = planner
        self._pipeline = pipeline
        self._scope = scope
        self._budget = budget
        self._emit = emit
        self._parent = parent

    def run(self, new_version: VersionLocations) -> None:
        """Run every check, even after a failure, so that one report has all the failures."""
        for index, check in enumerate(self._pipeline.checks):
            try:
                result = self._run_check(index, check, new_version)
            except StreamdagError as error:  # an error fails the run even if the check only warns
                result = CheckResult(name=check.step.name, status="failed", message=str(error), table=None)
                if not self.failure_messages:
                    self.first_error = error
            self.results.append(result)
            report = self._format_result(index, result)
            if result["status"] == "failed":
                self.failure_messages.append(report)
            else:
                self._emit(LogMessage(self._pipeline.id, report, notice=bool(result["message"])))

    def _run_check(self, index: int, check: Check, new_version: VersionLocations) -> CheckResult:
        project = self._planner.project
        archive = VersionArchive(project, self._pipeline.id)
        result_path = archive.get_check_result_path(self._scope.directory.name, index + 1)
        request = CheckRequest(new_version, self._locate_old_version(check, new_version), check.tables, result_path)
        outcome = self._run_process(index, request)
        table_path = project.to_relative_path(result_path) if outcome.table else None
        lines = [outcome.failure] if outcome.failure else []
        if outcome.table and outcome.table.row_count:
            size = format_count(outcome.table.row_count, "row") + (" or more" if outcome.table.is_truncated else "")
            lines.append(f"Its table has {size}: {table_path}")
            lines += (f"  {line}" for line in outcome.table.preview_lines)
        result = CheckResult(name=check.step.name, status="passed", message="\n".join(lines), table=table_path)
        if outcome.failure is not None:
            result["status"] = "warned" if check.is_warning_only else "failed"
        return result

    def _run_process(self, index: int, request: CheckRequest) -> CheckOutcome:
        task = create_base_task(self._pipeline, len(self._pipeline.steps) + index, self._scope, self._budget)
        assert isinstance(task.program, ProcessorProgram)
        tasks = [replace(task, program=CheckProgram(task.program, request))]
        with closing(StageRunner(self._pipeline, tasks, SINGLE_STEP_LAYOUT, self._emit, self._parent)) as runner:
            try:
                outcome = runner.run().result
            finally:
                self.input_trackers |= runner.input_trackers
        assert isinstance(outcome, CheckOutcome)
        return outcome

    def _locate_old_version(self, check: Check, new_version: VersionLocations) -> VersionLocations:
        if check.against in (None, self._pipeline.instance.name):
            return locate_replaced(self._planner, self._pipeline, new_version)
        instance_planner = self._planner.get_instance_planner(check.against)
        recover_project(instance_planner.project)
        old_version = locate_published(instance_planner, self._pipeline.id)
        if not (old_version.tables or any(map(os.path.exists, old_version.packages))):
            message = f"The instance {check.against!r} has published nothing to compare with."
            if not instance_planner.project.is_declared:
                advice = "If the name is correct, list it under `instances` in streamdag.yaml."
                raise SpecError(f"{message} {advice}", code="unknown-instance")
            self._emit(LogMessage(self._pipeline.id, message, notice=True))
        return old_version

    def _format_result(self, index: int, result: CheckResult) -> str:
        location = self._pipeline.format_location(("checks", index))
        heading = f"Check {index + 1}, {result['name']} ({location}) {result['status']}"
        return f"{heading}:\n{indent(result['message'], '  ')}" if result["message"] else f"{heading}."
