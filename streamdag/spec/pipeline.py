"""The logical plan: the immutable pipeline records that every front end produces."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.errors import SpecError, StreamdagError
from streamdag.model.config.diagnostics import KeyPath
from streamdag.model.table_loads import TableWrite
from streamdag.model.time_windows import PLACEHOLDER_WINDOW, Contract, Schedule, Window
from streamdag.redaction import iterate_strings
from streamdag.spec.datasets import PipelineDatasets
from streamdag.spec.diagnostics import SpecDiagnostic, SpecDiagnostics
from streamdag.spec.step import Check, Step
from streamdag.spec.variables import Instance
from streamdag.storage.addresses import (
    QUERY_DIGEST,
    digest_query_value,
    expand_address,
    is_plugin_url,
    is_remote_file,
    redact_address,
)
from streamdag.storage.credentials import has_credential_parameter, register_public_parameters
from streamdag.storage.urls import parse_url, strip_url
lazy from streamdag.spec.provenance import (
    Input,
    Lineage,
    build_lineage,
    infer_source_type,
    qualify_pipeline_id,
    render_lineage_tree,
)
lazy from streamdag.storage.own_outputs import OwnOutputs

DEFAULT_KEEP_VERSIONS = 2


class PipelineDefinition(NamedTuple):
    """The pipeline-level keys of a definition, after variable substitution and validation."""

    title: str = ""
    description: str = ""
    sources: tuple[Mapping[str, str], ...] = ()
    hooks: tuple[str, ...] = ()
    fuse: bool = False
    vars: Mapping[str, Any] = frozendict()  # only those that the definition uses
    keep_versions: int = DEFAULT_KEEP_VERSIONS
    environment: Mapping[str, str] = frozendict()
    constraints: str = "fail"
    retries: int = 0
    timeout: float | None = None
    max_age: float | None = None
    crontab: str | None = None


class Dependencies(NamedTuple):
    """What a pipeline refers to, by the names in its spec, each with the key path of the reference."""

    pipelines: Mapping[str, KeyPath] = frozendict()
    packages: Mapping[str, KeyPath] = frozendict()
    # The pipelines whose tables its foreign keys refer to. They affect key checks, and never the run order.
    references: Mapping[str, KeyPath] = frozendict()
    contracts: tuple[Contract, ...] = ()  # one for each `pipeline` entry of `dependencies`


@dataclass(frozen=True, eq=False, repr=False)
class PipelineOrigin:
    """What a front end knows about a pipeline before its definition is read."""

    id: str
    directory: Path
    format_location: Callable[[KeyPath], str]  # returns the file and line of a key path in the definition
    stage: str | None = None
    dataflow: Any = None  # the metadata that it was compiled from


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pipeline(PipelineOrigin):
    """A pipeline, or one window of it. If it has `errors`, its other parts may be incomplete."""

    instance: Instance = field(default_factory=Instance)
    definition: PipelineDefinition = field(default_factory=PipelineDefinition)
    depends_on: Dependencies = field(default_factory=Dependencies)
    steps: tuple[Step, ...] = ()
    checks: tuple[Check, ...] = ()
    windows: Schedule | None = None
    window: Window | None = None
    bind_window: Callable[[Window], Pipeline] | None = None
    diagnostics: SpecDiagnostics = field(default_factory=SpecDiagnostics)

    def with_errors(self, errors: Iterable[SpecDiagnostic]) -> Pipeline:
        """Return a copy that also has `errors`."""
        return replace(self, diagnostics=self.diagnostics._replace(errors=(*self.errors, *errors)))

    @property
    def errors(self) -> tuple[SpecDiagnostic, ...]:
        return self.diagnostics.errors

    @property
    def label(self) -> str:
        if self.windows and self.window:
            return f"{self.id} [{self.windows.format_timestamp(self.window.since)}]"
        return self.id

    @property
    def all_steps(self) -> list[Step]:
        """The steps, followed by those of the checks."""
        return [*self.steps, *(check.step for check in self.checks)]

    @property
    def step_environment(self) -> Mapping[str, str]:
        return {**os.environ, **self.definition.environment} if self.definition.environment else os.environ

    @cached_property
    def datasets(self) -> PipelineDatasets:
        placeholders = {}
        if self.windows and not self.window:
            bounds = map(self.windows.format_timestamp, PLACEHOLDER_WINDOW)
            placeholders = dict(zip(bounds, ("${window.since}", "${window.until}"), strict=True))
        return PipelineDatasets(
            self.steps,
            tuple(self.depends_on.packages),
            self.definition.sources,
            str(self.directory),
            self.step_environment,
            placeholders,
            has_windows=bool(self.windows),
        )

    @cached_property
    def addresses(self) -> list[str]:
        """Every address in the spec, other than output directories. A URL in user code's parameters counts as one."""
        addresses = list(self.depends_on.packages)
        for step in self.all_steps:
            addresses += (read.address for read in step.traits.datasets_read)
            addresses += step.inputs
            addresses += (write.address for write in step.traits.file_writes if not write.is_directory)
            addresses += (write.address for write in step.traits.table_writes)
        return addresses + self._list_parameter_urls()

    def find_own_outputs(self, published_paths: Iterable[str]) -> OwnOutputs:
        """Return what no glob of the pipeline may match. `published_paths` are the real paths of its last outputs."""
        last_read = max((index for index, step in enumerate(self.steps) if step.traits.source), default=0)
        locations: list[str] = []
        for output in self.datasets.outputs:
            if isinstance(output.write, TableWrite):
                locations += (output.id.location, output.quarantine_id.location)
            # User code may download a file for a later step to load.
            elif (
                output.is_directory
                or output.step_index >= last_read
                or not self.steps[output.step_index].runs_user_code
            ):
                locations.append(output.id.location)
        bounds = list(map(self.windows.format_timestamp, self.window or PLACEHOLDER_WINDOW)) if self.windows else []
        return OwnOutputs(locations, bounds, published_paths)

    def register_secrets(self) -> None:
        """Register the secrets in the pipeline's addresses and hooks for redaction."""
        for step in self.all_steps:
            register_public_parameters(step.parameters)
        # A parameter of user code may be a link for the descriptor, whose query must be published unchanged.
        links = {url for url in self._list_parameter_urls() if not has_credential_parameter(url)}
        for address in (*self.addresses, *self.definition.hooks):
            if address not in links:
                with suppress(StreamdagError):  # the step reports it
                    expand_address(address, self.step_environment)

    def resolve_stored_address(self, stored_address: str) -> str:
        """Return the location of an address from state. State stores no secret, so the spec supplies it."""
        redacted_address = redact_address(stored_address)
        for address in self.addresses:
            if to_address_reference(address) == stored_address or redact_address(address) == redacted_address:
                return expand_address(address, self.step_environment)
        if QUERY_DIGEST.search(stored_address):
            message = f"The query of {strip_url(stored_address)} is no longer in the spec."
            raise SpecError(message, code="spec-changed")
        return expand_address(stored_address, self.step_environment)

    def _list_parameter_urls(self) -> list[str]:
        parameters = [step.parameters for step in self.all_steps if step.runs_user_code or step.command]
        return [text for text in iterate_strings(parameters) if is_remote_file(text) or is_plugin_url(text)]

    # The remaining members are the public API of `streamdag.pipelines`.

    @property
    def kind(self) -> str:
        return "temporal" if self.windows else "timeless"

    @property
    def upstream_specs(self) -> list[Input]:
        levels: dict[str, str | None] = dict.fromkeys(self.depends_on.pipelines)
        for contract in self.depends_on.contracts:
            levels[qualify_pipeline_id(contract.project, contract.upstream)] = contract.level
        return [Input(name=name, kind=level) for name, level in levels.items()]

    @property
    def source_specs(self) -> list[Input]:
        names = map(str, self.datasets.list_inputs(is_absolute=False))
        source_types = {name: infer_source_type(name) for name in names} | self.datasets.get_declared_sources()
        return [Input(name=name, kind=source_type) for name, source_type in source_types.items()]

    @property
    def declared_inputs(self) -> list[str]:
        return [entry["name"] for entry in (*self.upstream_specs, *self.source_specs)]

    @property
    def inputs_known(self) -> bool:
        return bool(self.declared_inputs)

    def lineage(self) -> Lineage:
        """Return the inputs that the spec names."""
        return build_lineage(self.id, self.kind, self.upstream_specs, self.source_specs)

    def lineage_json(self, indent: int | None = 2) -> str:
        return json.dumps(self.lineage(), indent=indent)

    def lineage_tree(self) -> str:
        return render_lineage_tree(self.lineage())


def create_invalid_pipeline(origin: PipelineOrigin, *errors: StreamdagError) -> Pipeline:
    """Return a pipeline that has only `errors`, for a definition that could not be obtained."""
    return Pipeline(**vars(origin), diagnostics=SpecDiagnostics(tuple(map(SpecDiagnostic.from_exception, errors))))


def to_address_reference(address: str) -> str:
    """Return what state stores for an address in a spec: a URL has no credentials, and a digest for its query."""
    if not (url := parse_url(address)):
        return address
    return redact_address(str(url._replace(query=f"?{digest_query_value(url.query)}" if url.query else "")))
