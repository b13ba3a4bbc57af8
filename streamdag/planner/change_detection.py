"""The changes to a pipeline's spec, inputs, dependencies and outputs since its last success."""

import time
from collections.abc import Iterator
from itertools import chain

from streamdag.model.config.time_validators import get_next_tick
from streamdag.model.run_records import SpecSettings, Success, WatermarkStatus
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.contracts import ContractResolver
from streamdag.planner.fingerprints import Fingerprints
from streamdag.planner.reasons import Cause, DirtyReason, Reason
from streamdag.planner.spec_digests import compute_spec_settings, compute_step_digests
from streamdag.planner.upgrade_policy import is_idempotent
from streamdag.planner.upstream import UpstreamResolver
from streamdag.planner.window_plan import WindowPlan
from streamdag.spec.pipeline import Pipeline, to_address_reference
from streamdag.storage.addresses import redact_address
from streamdag.storage.urls import strip_url
lazy from streamdag.planner.target_records import detect_table_changes
lazy from streamdag.planner.watermark_sync import detect_provider_mismatch

MAX_REASONS = 20


class ChangeDetector:
    def __init__(
        self,
        catalog: PipelineCatalog,
        contracts: ContractResolver,
        upstream: UpstreamResolver,
        fingerprints: Fingerprints,
    ) -> None:
        self._catalog = catalog
        self._project = catalog.project
        self._contracts = contracts
        self._upstream = upstream
        self._fingerprints = fingerprints

    def list_dirty_reasons(
        self, pipeline: Pipeline, max_reasons: int = MAX_REASONS, *, use_cache: bool = True
    ) -> list[DirtyReason]:
        """Return why `pipeline` itself is dirty, regardless of its dirty dependencies. Stop at `max_reasons`."""
        reasons: list[DirtyReason] = []
        for reason in chain(
            self.detect_changes(pipeline),
            self._detect_stale_inputs(pipeline, use_cache),
            self._detect_provider_mismatch(pipeline),
        ):
            if reason not in reasons:
                reasons.append(reason)
            if len(reasons) == max_reasons:
                break
        return reasons

    def detect_changes(self, pipeline: Pipeline) -> Iterator[DirtyReason]:
        """Yield what is known to have changed since the last success. Inputs that cannot be checked are ignored."""
        if pipeline.windows:
            plan = self.plan_windows(pipeline)
            yield from plan.summarize_states(plan.list_states())
            return
        success = self._catalog.successes.get(pipeline.id)
        if success is None:
            yield Reason(Cause.NEVER_SUCCEEDED if pipeline.id in self._catalog.failures else Cause.NEVER_RUN)
            return
        yield from self.detect_spec_changes(pipeline, success)
        yield from self._detect_output_changes(success)
        if not success.is_finalized:
            yield Reason(Cause.FINALIZE_INCOMPLETE)
        yield from self._detect_upstream_changes(pipeline, success)
        yield from self._fingerprints.detect_input_changes(
            pipeline, success.inputs, success.outputs, ignore_rewrites=not is_idempotent(success)
        )
        if success.table_loads:
            yield from detect_table_changes(self._project, pipeline, success)

    def detect_spec_changes(self, pipeline: Pipeline, success: Success) -> Iterator[Reason]:
        settings = compute_spec_settings(self._project, pipeline)
        yield from _compare_settings(success.settings, settings)
        if settings.streamdag_version != success.settings.streamdag_version and is_idempotent(success):
            yield Reason(Cause.STREAMDAG_UPGRADED)
        digests = compute_step_digests(self._project, pipeline)
        if len(digests) != len(success.step_digests):
            yield Reason(Cause.STEP_COUNT_CHANGED)
            return
        for index, step in enumerate(pipeline.steps):
            if digests[index] != success.step_digests[index]:
                yield Reason(Cause.STEP_CHANGED, step.name, str(index + 1))

    def plan_windows(self, pipeline: Pipeline) -> WindowPlan:
        progress = self._contracts.get_progress(pipeline.id)
        contracts = self._contracts.list_contracts(pipeline)
        graph = self._catalog.graph
        declared_ids = graph.declared_dependencies[pipeline.id].values()
        implicit = [
            self._contracts.get_progress(name) for name in graph.upstream[pipeline.id] if name not in declared_ids
        ]
        versions = self._upstream.get_versions(pipeline, required=False)
        package_versions = {name: versions[name] for name in map(to_address_reference, pipeline.depends_on.packages)}
        return WindowPlan(self._catalog, pipeline, progress, contracts, implicit, package_versions, self._fingerprints)

    def _detect_output_changes(self, success: Success) -> Iterator[Reason]:
        for path, published_digest in success.outputs.items():
            digest = self._fingerprints.digests.get_digest(path)
            if digest is None:
                yield Reason(Cause.OUTPUT_DELETED, path)
            elif digest != published_digest:
                writers = [name for name, other in self._catalog.successes.items() if other.outputs.get(path) == digest]
                yield (
                    Reason(Cause.OUTPUT_OVERWRITTEN, path, writers[0]) if writers else Reason(Cause.OUTPUT_EDITED, path)
                )

    def _detect_upstream_changes(self, pipeline: Pipeline, success: Success) -> Iterator[Reason]:
        versions = self._upstream.get_versions(pipeline, required=False)
        # streamdag 0.1.0 stored the address of a package with its query.
        references = {
            redact_address(address): to_address_reference(address) for address in pipeline.depends_on.packages
        }
        last_versions = {
            references.get(redact_address(name), name): version for name, version in success.upstream_versions.items()
        }
        if versions.keys() != last_versions.keys():
            yield Reason(Cause.SETTING_CHANGED, "dependencies")
        for name, version in versions.items():
            if version != last_versions.get(name, version):
                upstream = self._catalog.successes.get(name)
                if upstream and upstream.version == upstream.run_id:  # its outputs cannot be compared
                    yield Reason(Cause.UPSTREAM_RAN, name)
                else:
                    yield Reason(Cause.UPSTREAM_CHANGED, strip_url(name))

    def _detect_stale_inputs(self, pipeline: Pipeline, use_cache: bool) -> Iterator[Reason]:
        """Yield a reason for each stale unchecked input of the last successful run of `pipeline`.

        An unchecked input is stale unless a later step is cached, or `max_age` or the schedule has not expired.
        """
        success = self._catalog.successes.get(pipeline.id)
        if not success or not success.inputs.unchecked or len(success.step_digests) != len(pipeline.steps):
            return
        if pipeline.definition.max_age is not None and time.time() - success.started_at >= pipeline.definition.max_age:
            cause = Cause.MAX_AGE_EXPIRED
        elif (
            pipeline.definition.crontab
            and get_next_tick(pipeline.definition.crontab, success.started_at) <= time.time()
        ):
            cause = Cause.SCHEDULE_DUE
        elif pipeline.definition.max_age is None and not pipeline.definition.crontab:
            cause = Cause.INPUT_UNCHECKED
        else:
            return
        last_cached = max((index for index, step in enumerate(pipeline.steps) if step.cache and use_cache), default=-1)
        for step_index, description in success.inputs.unchecked:
            if last_cached < step_index < len(pipeline.all_steps):
                yield Reason(cause, pipeline.all_steps[step_index].name, description)

    def _detect_provider_mismatch(self, pipeline: Pipeline) -> Iterator[Reason]:
        has_provider_state = pipeline.dataflow and pipeline.id in self._catalog.successes
        if has_provider_state and (reason := detect_provider_mismatch(self._project, pipeline)):
            yield reason


def _compare_settings(old: SpecSettings, new: SpecSettings) -> Iterator[Reason]:
    for name, digest in new.variable_digests.items():
        if old.variable_digests.get(name) != digest:
            yield Reason(Cause.VARIABLE_CHANGED, name)
    if old.environment_digest != new.environment_digest:
        yield Reason(Cause.SETTING_CHANGED, "environment")
    if old.constraints != new.constraints:
        yield Reason(Cause.SETTING_CHANGED, "constraints")
    if new.watermark_status not in (old.watermark_status, WatermarkStatus.NONE):
        yield Reason(Cause.WATERMARK_CHANGED)
    if old.has_windows != new.has_windows:
        yield Reason(Cause.SETTING_CHANGED, "windows")
    if old.checks_digest != new.checks_digest:
        yield Reason(Cause.SETTING_CHANGED, "checks")
