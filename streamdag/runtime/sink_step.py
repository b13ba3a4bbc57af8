"""The last step of every pipeline, which checks the keys and completes the watermarks before anything is published."""

from collections.abc import Sequence

from streamdag.errors import DataError, SpecError
from streamdag.model.step_task import SinkProgram
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.sdk.context import StepContext
from streamdag.sdk.key_sets import request_key_check
from streamdag.sdk.package import Package
from streamdag.validation.key_sets import KeySets
lazy from streamdag.sdk.watermarks.staged_watermark import complete_watermark
lazy from streamdag.validation.key_checks import find_key_violations


def run_sink_step(runtime: StepRuntime, program: SinkProgram) -> None:
    context = runtime.context
    package = Package(context)
    is_dumped = runtime.reader.header.is_dumped
    keyed_names = set()
    if not is_dumped:  # otherwise the dump has spilled the keys
        key_sets = request_key_check(context, [table.descriptor for table in package.select()])
        keyed_names = set(key_sets.by_resource)
        for table in package.select():
            table.map_batches(key_sets.spill_batch)
    if not runtime.task.output.copy_path:  # the batches of the other resources are then skipped without decoding
        package.resources = [table for table in package.resources if table.name in keyed_names]
    package.send()
    assert runtime.trailer

    undumped = [quarantine for quarantine in runtime.trailer.quarantines if not quarantine.is_dumped]
    if is_dumped and undumped:
        raise SpecError(
            f"No dump publishes the quarantined rows of {undumped[0].resource!r}. "
            "Add one after that step, or use `on_error: drop`.",
            code="quarantine-not-dumped",
        )
    if any(key_sets.keys for key_sets in runtime.trailer.key_sets):
        _check_keys(context, runtime.trailer.key_sets, program)
    for staged in runtime.trailer.watermarks:
        runtime.watermarks[staged.load_position] = complete_watermark(
            staged, runtime.trailer.observers, runtime.task.run
        )


def _check_keys(context: StepContext, all_key_sets: Sequence[KeySets], program: SinkProgram) -> None:
    violations = [violation for key_sets in all_key_sets for violation in find_key_violations(key_sets, context.engine)]
    if not violations:
        return
    report = "\n".join(dict.fromkeys(map(str, violations)))  # a package may be dumped twice
    if program.fails_on_violation:
        raise DataError(
            f"{report}\nTo publish despite the violations, set `constraints: warn` on the pipeline.",
            code="key-violated",
        )
    context.log_notice(report)
