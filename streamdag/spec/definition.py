"""Reading a pipeline from its definition in a spec."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streamdag.model.config.diagnostics import Diagnostics, KeyPath
from streamdag.model.config.time_validators import CrontabValidator, DurationValidator
from streamdag.model.config.validators import (
    ANY_VALUE,
    BOOLEAN,
    INTEGER,
    NULL,
    STRING,
    EnumValidator,
    ListValidator,
    MappingValidator,
    RecordValidator,
    UnionValidator,
    allow_null,
)
from streamdag.model.time_windows import CONTRACT_LEVEL_VALIDATOR, PLACEHOLDER_WINDOW, Contract, Window, parse_schedule
from streamdag.redaction import redact
from streamdag.spec.checks import expand_check_shorthand, read_check
from streamdag.spec.diagnostics import SpecDiagnostic, SpecDiagnostics
from streamdag.spec.pipeline import DEFAULT_KEEP_VERSIONS, Dependencies, Pipeline, PipelineDefinition, PipelineOrigin
from streamdag.spec.rules.incremental import find_incremental_errors
from streamdag.spec.rules.split import find_split_errors
from streamdag.spec.secrets import register_definition_secrets
from streamdag.spec.settings import VARS_VALIDATOR
from streamdag.spec.step import Check, Step
from streamdag.spec.step_reader import STEP_VALIDATOR, StepReader
from streamdag.spec.variables import Instance, Substitution
from streamdag.storage.addresses import DEPENDENCY_PREFIX, VARIABLE_PREFIX, is_http_url

_DEPENDENCY_VALIDATOR = RecordValidator(
    {
        "pipeline": STRING,
        "datapackage": STRING,
        "project": STRING,
        "contract": CONTRACT_LEVEL_VALIDATOR,
        "fresh_within": DurationValidator(),
    }
)
_SOURCE_VALIDATOR = RecordValidator(
    {"name": STRING, "kind": EnumValidator(["database", "file", "api", "hardcoded", "model"])}, ["name"]
)
PIPELINE_VALIDATOR = RecordValidator(
    {
        "pipeline": ListValidator(STEP_VALIDATOR),
        "environment": allow_null(MappingValidator(STRING, ANY_VALUE)),
        "constraints": EnumValidator(["fail", "warn"]),
        "dependencies": allow_null(ListValidator(_DEPENDENCY_VALIDATOR)),
        "schedule": allow_null(RecordValidator({"crontab": UnionValidator([NULL, CrontabValidator()])})),
        "checks": allow_null(ListValidator(ANY_VALUE)),
        "sources": allow_null(ListValidator(UnionValidator([STRING, _SOURCE_VALIDATOR]))),
        "hooks": allow_null(ListValidator(STRING)),
        "fuse": BOOLEAN,
        "vars": VARS_VALIDATOR,
        "windows": ANY_VALUE,
        "keep_versions": INTEGER,
        "retries": INTEGER,
        "timeout": DurationValidator(),
        "max_age": DurationValidator(),
        **dict.fromkeys(("title", "description"), ANY_VALUE),
    },
    required=["pipeline"],
)


class DefinitionReader:
    """Builds the pipelines of one project and instance, for every front end."""

    def __init__(self, root: Path, instance: Instance) -> None:
        self._root = root
        self._instance = instance
        self._step_reader = StepReader(root)

    def read(self, origin: PipelineOrigin, raw_definition: Any, window: Window | None = None) -> Pipeline:
        """Return the pipeline that `raw_definition` defines. Errors are not raised, but are in its `diagnostics`."""
        diagnostics = Diagnostics()
        raw_keys = raw_definition if isinstance(raw_definition, dict | frozendict) else {}
        has_windows = raw_keys.get("windows") is not None
        schedule = None
        window_bounds = []
        if has_windows:
            substitution = Substitution(self._instance, raw_keys.get("vars"), diagnostics)
            raw_schedule = substitution.apply(raw_keys["windows"], ("windows",))
            schedule = None if diagnostics.errors else parse_schedule(raw_schedule, diagnostics)
            window_bounds = [
                schedule.format_timestamp(bound) if schedule else "" for bound in window or PLACEHOLDER_WINDOW
            ]
        substitution = Substitution(self._instance, raw_keys.get("vars"), diagnostics, window_bounds)
        overrides: dict[str, Any] = {"windows": None} if has_windows else {}
        if isinstance(checks := raw_keys.get("checks"), list):
            overrides["checks"] = list(map(expand_check_shorthand, checks))
        substituted = substitution.apply({**raw_keys, **overrides} if overrides else raw_definition)
        register_definition_secrets(substituted)
        # A value whose substitution failed would only cause a second error.
        values = {} if diagnostics.errors else PIPELINE_VALIDATOR.validate(substituted, (), diagnostics) or {}
        if values.get("pipeline") == []:
            diagnostics.add_error(("pipeline",), "invalid-value", "A pipeline needs at least one step.")
        _validate_dependencies(values.get("dependencies") or [], diagnostics)
        steps = self._read_steps(values.get("pipeline") or [], origin.directory, diagnostics)
        checks = self._read_checks(values.get("checks") or [], origin.directory, diagnostics)
        _validate_hooks(values.get("hooks") or [], diagnostics)
        pipeline = Pipeline(
            **vars(origin),
            instance=self._instance,
            definition=_build_definition(values, substitution.used_variables, has_windows=has_windows),
            depends_on=_collect_dependencies(values.get("dependencies") or [], steps),
            steps=tuple(steps.values()),
            checks=checks,
            windows=schedule,
            window=window,
            bind_window=partial(self.read, origin, raw_keys) if has_windows else None,
        )
        if not diagnostics.errors:
            diagnostics.errors += find_incremental_errors(pipeline, substitution.window_references)
            diagnostics.errors += find_split_errors(pipeline)
        if not (diagnostics.errors or diagnostics.unknown_keys):
            return pipeline
        errors = tuple(
            SpecDiagnostic(code, redact(f"{origin.format_location(key_path)}: {message}"))
            for key_path, code, message in diagnostics.errors
        )
        return replace(pipeline, diagnostics=SpecDiagnostics(errors, tuple(diagnostics.unknown_keys)))

    def _read_steps(self, entries: Sequence[Any], directory: Path, diagnostics: Diagnostics) -> dict[KeyPath, Step]:
        steps: dict[KeyPath, Step] = {}
        for index, entry in enumerate(entries):
            key_path = ("pipeline", index)
            if entry is not None and (step := self._step_reader.read_step(entry, key_path, directory, diagnostics)):
                steps[key_path] = step
        return steps

    def _read_checks(self, entries: Sequence[Any], directory: Path, diagnostics: Diagnostics) -> tuple[Check, ...]:
        checks = []
        for index, entry in enumerate(entries):
            if check := read_check(entry, ("checks", index), directory, self._root, diagnostics):
                checks.append(check)
                if check.against is not None and (message := self._instance.find_name_error(check.against)):
                    diagnostics.add_error(("checks", index, "against"), "unknown-instance", message)
        return tuple(checks)


def _build_definition(
    values: dict[str, Any], used_variables: dict[str, Any], *, has_windows: bool
) -> PipelineDefinition:
    sources = (entry if isinstance(entry, dict) else {"name": entry} for entry in values.get("sources") or [] if entry)
    return PipelineDefinition(
        title=str(values.get("title") or ""),
        description=str(values.get("description") or ""),
        sources=tuple({"name": source.get("name", ""), "kind": source.get("kind", "database")} for source in sources),
        hooks=tuple(filter(None, values.get("hooks") or [])),
        fuse=bool(values.get("fuse")),
        vars=frozendict(used_variables),
        keep_versions=0 if has_windows else max(0, values.get("keep_versions", DEFAULT_KEEP_VERSIONS) or 0),
        environment=frozendict({name: str(value) for name, value in (values.get("environment") or {}).items()}),
        constraints=values.get("constraints", "fail"),
        retries=max(0, values.get("retries") or 0),
        timeout=values.get("timeout"),
        max_age=values.get("max_age"),
        crontab=(values.get("schedule") or {}).get("crontab"),
    )


def _validate_hooks(hooks: Sequence[str | None], diagnostics: Diagnostics) -> None:
    for index, hook in enumerate(hooks):
        if hook is not None and not (is_http_url(hook) or hook.startswith(VARIABLE_PREFIX)):
            message = "A hook must be an http:// or https:// URL, or env://NAME."
            diagnostics.add_error(("hooks", index), "invalid-value", message)


def _validate_dependencies(entries: Sequence[Any], diagnostics: Diagnostics) -> None:
    for index, entry in enumerate(entries):
        key_path = ("dependencies", index)
        if entry is None or entry.get("pipeline"):
            continue
        if entry.keys() & {"project", "contract", "fresh_within"}:
            message = "Only a dependency on a `pipeline` can have a contract."
            diagnostics.add_error(key_path, "invalid-dependency", message)
        elif not entry.get("datapackage") and not diagnostics.has_error_under(key_path):
            message = "A dependency needs the key 'pipeline' or 'datapackage'."
            diagnostics.add_error(key_path, "invalid-dependency", message)


def _collect_dependencies(entries: Sequence[Any], steps: dict[KeyPath, Step]) -> Dependencies:
    """Return the dependencies that `entries` declare, and those that follow from the traits of `steps`."""
    pipelines: dict[str, KeyPath] = {}
    packages: dict[str, KeyPath] = {}
    references: dict[str, KeyPath] = {}
    contracts = []
    for index, entry in enumerate(entries):
        key_path: KeyPath = ("dependencies", index)
        if entry and (name := entry.get("pipeline")):
            level = "encapsulate" if entry.get("contract") == "window" else entry.get("contract")
            contracts.append(Contract(name, level, entry.get("fresh_within"), entry.get("project"), key_path))
            if not entry.get("project"):
                pipelines[name] = key_path
        if entry and entry.get("datapackage"):
            packages[entry["datapackage"]] = key_path
    for key_path, step in steps.items():
        for read in step.traits.datasets_read:
            if read.address.startswith(DEPENDENCY_PREFIX):
                pipelines.setdefault(read.address.removeprefix(DEPENDENCY_PREFIX).strip(), key_path)
        for name in step.traits.referenced_pipelines:
            references.setdefault(name, key_path)
    return Dependencies(frozendict(pipelines), frozendict(packages), frozendict(references), tuple(contracts))
