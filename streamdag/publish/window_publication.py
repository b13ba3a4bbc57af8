"""What publishing windows changes besides their output: their records, their group's record, and obsolete files."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamdag import __version__
from streamdag.model.run_inputs import RunInputs
from streamdag.model.run_records import Success, WindowRecord, WindowSuccess
from streamdag.model.table_loads import WindowMerge
from streamdag.model.time_ranges import ALL_TIMES, has_overlap, invert_ranges, subtract_ranges, unite_ranges
from streamdag.model.time_windows import Window
from streamdag.model.window_groups import SharedInputs, WindowGroup
from streamdag.planner.planner import Planner
from streamdag.planner.window_inputs import compile_output_pattern, select_inputs, unite_inputs
from streamdag.planner.window_plan import WindowPlan
from streamdag.spec.pipeline import Pipeline
from streamdag.state.store import RecordChange
from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.input_tracker import FileSignature
from streamdag.storage.package_files import read_package_files


class WindowResult(NamedTuple):
    window: Window
    success: WindowSuccess
    shared_inputs: SharedInputs


def build_window_result(
    planner: Planner,
    plan: WindowPlan,
    pipeline: Pipeline,
    success: Success,
    signatures: Mapping[str, FileSignature | None],
) -> WindowResult:
    """Divide the inputs of `pipeline`, which is bound to one window, into its own and the shared ones."""
    assert pipeline.window
    bounds = list(map(plan.schedule.format_timestamp, pipeline.window))
    scripts = {planner.project.to_relative_path(step.processor.script.resolve()) for step in pipeline.all_steps}

    def is_own_input(path: str) -> bool:
        return path in scripts or path.endswith(".py") or any(bound in path for bound in bounds)

    inputs = select_inputs(success.inputs, is_own_input)
    other_inputs = RunInputs(listings=inputs.listings, statuses=inputs.statuses, written=inputs.written)
    window_success = WindowSuccess(
        applied_at=time.time(),
        version=success.version,
        spec_digest=plan.spec_digest,
        streamdag_version=__version__,
        files={**inputs.files, **success.outputs},
        upstream_versions=plan.get_upstream_versions(pipeline.window),
        glob_inputs=other_inputs if inputs.listings or inputs.statuses else None,
        output_paths=tuple(success.outputs),
    )
    shared = select_inputs(success.inputs, lambda path: not is_own_input(path))
    return WindowResult(pipeline.window, window_success, plan.shared_inputs.capture_inputs(shared, signatures))


class WindowPublication:
    """The publication of one window. The publisher stores `record`."""

    def __init__(self, planner: Planner, pipeline: Pipeline, plan: WindowPlan, result: WindowResult) -> None:
        self.record: WindowRecord | None = WindowRecord(until=result.window.until, last_success=result.success)
        self.has_other_cause = plan.find_shared_change(result.window) is not None  # than an upgrade
        self._planner = planner
        self._project = planner.project
        self._pipeline = pipeline
        self._plan = plan
        self._result = result
        self._records = planner.project.state.get_window_repository(pipeline.id)
        self._output_pattern = compile_output_pattern([planner.graph.pipelines[pipeline.id]])

    def list_obsolete_paths(self) -> list[str]:
        """Return the files that the window published earlier, and no longer does. A moved dump leaves its files."""
        record = self._records.get(self._result.window.since)
        paths = self._list_replaced_outputs([record] if record else [], [self._result.success])
        return [path for path in paths if self._output_pattern.match(self._project.to_absolute_path(path))]

    def build_changes(self, merges: Sequence[WindowMerge]) -> list[RecordChange]:
        """Return the change to the record of the group. The caller holds the publishing lock."""
        window, _, inputs = self._result
        group = self._project.state.window_groups.get(self._pipeline.id) or self._create_group(inputs)
        changed_times = [interval for times, _ in self._plan.list_shared_changes(group) for interval in times]
        if ALL_TIMES not in changed_times:
            inputs = unite_inputs(group.inputs, inputs)
            changed = unite_ranges(changed_times)
            changed_times = [other for other in self._plan.progress.windows if changed and has_overlap(changed, other)]
        # An earlier window whose rows this one replaces may later have to restore them.
        starts = (int(start.timestamp()) for merge in merges for start in merge.replaced_starts)
        superseded = [Window(start, start + 1) for start in starts]
        if any(merge.is_superseded for merge in merges):
            superseded.append(window)
        incomplete = group.incomplete
        if any(merge.has_removed_keys for merge in merges):
            incomplete += invert_ranges([*group.unsuperseded, Window(window.since, ALL_TIMES.until)])
        group = replace(
            self._create_group(inputs),
            outdated=subtract_ranges([*group.outdated, *changed_times], [window]),
            incomplete=subtract_ranges(incomplete, [window]),
            unsuperseded=subtract_ranges([*group.unsuperseded, window], superseded),
        )
        return [self._project.state.window_groups.build_change(self._pipeline.id, group)]

    def _create_group(self, inputs: SharedInputs) -> WindowGroup:
        return WindowGroup(cron=self._plan.schedule.cron, timezone=self._plan.schedule.timezone, inputs=inputs)

    def _list_replaced_outputs(self, records: Iterable[WindowRecord], successes: Iterable[WindowSuccess]) -> list[str]:
        """Return the outputs of `records` that are unedited, and that `successes` neither read nor publish."""
        current_paths = {path for success in successes for path in success.files}
        return [
            path
            for success in filter(None, (record.last_success for record in records))
            for path in self._list_outputs(success)
            if path not in current_paths and self._planner.fingerprints.digests.get_digest(path) == success.files[path]
        ]

    def _list_outputs(self, success: WindowSuccess) -> Iterable[str]:
        if success.output_paths is not None:
            return success.output_paths
        # An input may be in the directory of an output, so only the files that a package lists are certain.
        paths = {self._project.to_absolute_path(path): path for path in success.files}
        packages = (path for path in paths if self._output_pattern.fullmatch(path.removesuffix(f"/{DESCRIPTOR_FILE}")))
        files = (file for package in packages for file in sorted(read_package_files(package).paths))
        return [paths[file] for file in files if file in paths]


class RebuildPublication(WindowPublication):
    """The publication of windows that replace all those of their pipeline."""

    def __init__(self, planner: Planner, pipeline: Pipeline, plan: WindowPlan, first_result: WindowResult) -> None:
        super().__init__(planner, pipeline, plan, first_result)
        self.record = None
        self.has_other_cause = True
        self._successes = {first_result.window: first_result.success}
        self._shared_inputs = first_result.shared_inputs

    def add_result(self, result: WindowResult) -> None:
        self._successes[result.window] = result.success
        # An earlier window's inputs take precedence, so that a change during the run is detected.
        self._shared_inputs = unite_inputs(result.shared_inputs, self._shared_inputs)

    def list_obsolete_paths(self) -> list[str]:
        return self._list_replaced_outputs(self._records.get_all().values(), self._successes.values())

    def build_changes(self, merges: Sequence[WindowMerge]) -> list[RecordChange]:
        records: dict[int, WindowRecord | None] = dict.fromkeys(self._records.get_all())
        for (since, until), success in self._successes.items():
            records[since] = WindowRecord(until=until, last_success=replace(success, applied_at=time.time()))
        return [
            *(self._records.build_change(start, record) for start, record in records.items()),
            self._project.state.window_groups.build_change(self._pipeline.id, self._create_group(self._shared_inputs)),
        ]
