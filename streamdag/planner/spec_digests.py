"""Digests of a pipeline's definition. State stores them, so their inputs must never change."""

from collections.abc import Sequence

from streamdag import __version__
from streamdag.model.run_records import SpecSettings, WatermarkStatus
from streamdag.planner.project import Project
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.step import Step
from streamdag.storage.input_tracker import digest_value


def compute_step_digests(project: Project, pipeline: Pipeline) -> tuple[str, ...]:
    """Return, for each step, the digest of everything in the spec that can change its output."""
    return tuple(_compute_step_digest(project, step) for step in pipeline.steps)


def compute_spec_settings(project: Project, pipeline: Pipeline) -> SpecSettings:
    checks = [
        (_compute_step_digest(project, check.step), check.tables, check.against, check.is_warning_only)
        for check in pipeline.checks
    ]
    has_watermark = any(step.watermark_name for step in pipeline.steps)
    return SpecSettings(
        variable_digests={name: digest_value(value) for name, value in pipeline.definition.vars.items()},
        environment_digest=digest_value(sorted(pipeline.definition.environment.items())),
        constraints=pipeline.definition.constraints,
        watermark_status=WatermarkStatus.ACTIVE if has_watermark else WatermarkStatus.NONE,
        has_windows=bool(pipeline.windows),
        checks_digest=digest_value(checks),
        streamdag_version=__version__,
    )


def compute_window_spec_digest(step_digests: Sequence[str], settings: SpecSettings) -> str:
    """Return the digest that streamdag 0.1.0 computed, with its labels and its version, so applied windows match."""
    labelled_settings = {
        **{f"its variable {name}": digest for name, digest in settings.variable_digests.items()},
        "its `environment`": settings.environment_digest,
        "its `constraints`": settings.constraints,
        **({"its watermark": "kept"} if settings.watermark_status is WatermarkStatus.ACTIVE else {}),
        "its `windows`": str(settings.has_windows),
        "its `checks`": settings.checks_digest,
        "streamdag's version": "0.1.0",
    }
    return digest_value((list(step_digests), labelled_settings))


def _compute_step_digest(project: Project, step: Step) -> str:
    # The digest of a built-in check uses the import name that it had in streamdag 0.1.0.
    module = step.processor.module and step.processor.module.replace(".checks.builtin.", ".checks.")
    return digest_value(
        (
            module or project.to_relative_path(step.processor.script),
            sorted(step.parameters.items(), key=lambda item: str(item[0])),
            step.validate,
            step.inputs,
            *filter(None, (step.code, step.command, step.wrapper)),
            *([] if step.lineage is None else [step.lineage]),
        )
    )
