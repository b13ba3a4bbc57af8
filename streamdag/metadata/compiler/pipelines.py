"""Compilation of dataflows to ordinary pipelines. It is imported only for a project that has metadata."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.errors import StreamdagError
from streamdag.metadata.compiler.endpoints import Endpoint, build_endpoint
from streamdag.metadata.compiler.ordering import DataFlowOrdering
from streamdag.metadata.compiler.providers import ProviderConfig, list_providers
from streamdag.metadata.compiler.steps import DOLLAR_VARIABLE, DataflowStep, StepBuilder, escape_variables
from streamdag.metadata.dataflows import DataFlowEntry
from streamdag.metadata.models import Connection, DataFlow, InvalidDataFlow
from streamdag.metadata.records import SettingsReader, parse_integer, parse_text
from streamdag.model.config.diagnostics import KeyPath
from streamdag.spec.definition import DefinitionReader
from streamdag.spec.diagnostics import SpecDiagnostic
from streamdag.spec.pipeline import Pipeline, PipelineOrigin, create_invalid_pipeline

# The keys of a dataflow's `configure` that become keys of its pipeline.
_PIPELINE_KEY_PARSERS: dict[str, Callable[[Any], Any]] = {
    "retries": parse_integer,
    "timeout": parse_text,
    "max_age": parse_text,
}


class CompiledDataFlow(NamedTuple):
    """The value of `Pipeline.dataflow`. For the pipeline that reports a provider's errors, `flow` is None."""

    provider: ProviderConfig
    flow: DataFlowEntry | None = None
    definition: dict[str, Any] | None = None  # None if the dataflow is invalid
    has_provider_failed: bool = False  # whether the provider could not be read at all


def compile_dataflows(
    root: Path, files: list[tuple[str, str]], provider_entries: list[Any], reader: DefinitionReader
) -> list[Pipeline]:
    """Return a pipeline for each active dataflow, and an invalid one for each provider that has errors of its own."""
    pipelines: list[Pipeline] = []
    first_index_by_watermark: dict[str, int] = {}
    for config in list_providers(root, files, provider_entries):
        try:
            with config.open() as provider:
                entries, errors = provider.read_snapshot()
        except StreamdagError as error:
            pipelines.append(_build_error_pipeline(CompiledDataFlow(config, has_provider_failed=True), root, [error]))
            continue
        if errors:
            pipelines.append(_build_error_pipeline(CompiledDataFlow(config), root, errors))
        compiler = _DataFlowCompiler(config, root / config.id_prefix, entries, reader)
        for entry in entries:
            pipelines.append(compiler.compile_pipeline(entry))
            is_incremental = isinstance(entry, DataFlow) and entry.source.watermark_columns
            if is_incremental and (location := provider.get_watermark_location(entry.dataflow_id)):
                index = first_index_by_watermark.setdefault(location, len(pipelines) - 1)
                first, last = pipelines[index], pipelines[-1]
                if first.id != last.id:
                    pipelines[index] = _add_shared_watermark_error(first, last.id)
                    pipelines[-1] = _add_shared_watermark_error(last, first.id)
    return pipelines


def _build_error_pipeline(dataflow: CompiledDataFlow, root: Path, errors: Sequence[StreamdagError]) -> Pipeline:
    pipeline_id = dataflow.provider.id
    location = pipeline_id.removeprefix("./")
    return create_invalid_pipeline(
        PipelineOrigin(pipeline_id, root, lambda key_path: location, dataflow=dataflow), *errors
    )


def _add_shared_watermark_error(pipeline: Pipeline, other_id: str) -> Pipeline:
    """Return `pipeline` with an error that the pipeline `other_id` stores its watermark in the same file.

    Each of the two pipelines would treat the other's watermark as an operator's edit, and skip rows.
    """
    message = (
        f"{pipeline.format_location(())}: {other_id} stores its watermark in the same file. "
        "Give the newer dataflow another 'dataflow_id', or its file another `watermark_base_path`."
    )
    return pipeline.with_errors([SpecDiagnostic("shared-watermark", message)])


def _format_location(entry: DataFlowEntry, steps: Sequence[DataflowStep], key_path: KeyPath) -> str:
    """Return the location of the setting in `entry` that produced `key_path` in the pipeline's definition."""
    match key_path:
        case ("pipeline", step_index, *_):
            return entry.record.format_location(steps[step_index].key_path)
        case (key, *_) if key in _PIPELINE_KEY_PARSERS:
            return entry.record.format_location(("configure", *key_path))
    return entry.record.format_location()


class _DataFlowCompiler:
    """Compiles the dataflows of one provider."""

    def __init__(
        self, config: ProviderConfig, directory: Path, entries: Sequence[DataFlowEntry], reader: DefinitionReader
    ) -> None:
        self._config = config
        self._directory = directory
        self._reader = reader
        self._endpoints: dict[str, tuple[Connection, Endpoint]] = {}
        self._ordering = DataFlowOrdering(entries, self._get_endpoint)

    def compile_pipeline(self, entry: DataFlowEntry) -> Pipeline:
        create_origin = partial(PipelineOrigin, self._config.id_prefix + entry.name, self._directory, stage=entry.stage)
        try:
            if isinstance(entry, InvalidDataFlow):
                raise entry.error.copy()
            with entry.record.locate_errors():
                definition, steps = self._build_definition(entry)
        except StreamdagError as error:
            dataflow = CompiledDataFlow(self._config, entry)
            return create_invalid_pipeline(
                create_origin(partial(_format_location, entry, ()), dataflow=dataflow), error
            )
        dataflow = CompiledDataFlow(self._config, entry, definition)
        origin = create_origin(partial(_format_location, entry, steps), dataflow=dataflow)
        return self._reader.read(origin, definition)

    def _build_definition(self, flow: DataFlow) -> tuple[dict[str, Any], list[DataflowStep]]:
        """Return the pipeline's definition, as in a spec file, and the steps in it."""
        configure = SettingsReader(flow.configure, ("configure",))
        self._ordering.validate_position(flow)
        source = self._get_endpoint(flow.source.connection)
        destination = self._get_endpoint(flow.destination.connection)
        steps = StepBuilder(flow, source, destination, configure).build_steps()
        dependencies = [{"pipeline": self._config.id_prefix + name} for name in self._ordering.upstream[flow.name]]
        properties = {
            "description": flow.description,
            **configure.get_options(_PIPELINE_KEY_PARSERS),
            "dependencies": dependencies or None,
            "pipeline": [{"run": step.run, "parameters": step.parameters} for step in steps],
        }
        configure.reject_unknown_keys()
        definition = escape_variables({key: value for key, value in properties.items() if value is not None})
        if DOLLAR_VARIABLE in repr(definition):
            definition = {"vars": {DOLLAR_VARIABLE: "$"}, **definition}
        return definition, steps

    def _get_endpoint(self, connection: Connection) -> Endpoint:
        cached = self._endpoints.get(connection.connection_id)
        if cached is None or cached[0] != connection:  # embedded connections may share an id, and differ
            cached = self._endpoints[connection.connection_id] = connection, build_endpoint(connection)
        return cached[1]
