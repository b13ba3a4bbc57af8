"""Generation of a pipeline's steps from data files, for `streamdag new`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.inference.from_text import SPACE_SEPARATED_DATETIME_FORMAT
from streamdag.errors import ConflictError, DataError, StreamdagError, UsageError
from streamdag.model.config.diagnostics import Diagnostics
from streamdag.model.descriptor import FORMAT_PROPERTIES, INFERRED, SPACE_SEPARATED, Descriptor, get_streamed_resources
from streamdag.model.options import DEFAULT_MEMORY
from streamdag.model.step_task import MemoryBudget, ProcessorProgram, RunScope, StepTask
from streamdag.registry import ExtensionType, import_builtin
from streamdag.runtime.reports import Notice
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.sdk.decorators import find_processor
from streamdag.sdk.package import Package
from streamdag.sdk.tracebacks import describe_exception, get_error_code
from streamdag.sdk.workspace import DEFAULT_BATCH_BYTES, TemporaryWorkspace
from streamdag.spec.serialization import FlowMapping
from streamdag.spec.signatures.reader import read_signature
from streamdag.storage.addresses import has_credentials

_RESERVED_PARAMETER_REASONS = {
    **dict.fromkeys(("from", "from_"), "pass the file as an argument instead"),
    "watermark": "the dumped files would contain only the new rows",
}


class LoadResult(NamedTuple):
    parameters: dict[str, Any]
    resources: list[Descriptor]
    mixed_fields: set[tuple[str, str]]  # the resource name and field name of each string field with datetime values


def load_sources(
    addresses: Sequence[str], parameters: Mapping[str, Any], log_notice: Callable[[str], None]
) -> list[LoadResult]:
    """Run `load` with `parameters` on each of `addresses`. The resources in the results have unique names."""
    for key, reason in _RESERVED_PARAMETER_REASONS.items():
        if key in parameters:
            raise UsageError(f"--set does not accept {key!r}: {reason}.", code="invalid-argument")
    results: list[LoadResult] = []
    used_names: set[str] = set()
    for address in addresses:
        if has_credentials(address):
            message = (
                "A spec must not contain credentials. Put the URL in an environment variable, and pass env://NAME."
            )
            raise UsageError(message, code="plaintext-secret")
        result = _run_load({"from": address, **parameters}, log_notice)
        if len(result.resources) == 1 and (name := result.resources[0]["name"]) in used_names:
            candidates = (f"{name}_{number}" for number in count(2))
            unique_name = next(candidate for candidate in candidates if candidate not in used_names)
            result = _run_load(result.parameters | {"name": unique_name}, lambda text: None)
        for resource in result.resources:
            if resource["name"] in used_names:
                message = f"Two resources are named {resource['name']!r}. Create a separate pipeline for {address}."
                raise ConflictError(message, code="duplicate-name")
            used_names.add(resource["name"])
        results.append(result)
    return results


def generate_steps(results: Sequence[LoadResult], out_path: str) -> Iterator[dict[str, Any]]:
    has_multiple_resources = sum(len(result.resources) for result in results) > 1
    for result in results:
        yield {"run": "load", "parameters": result.parameters}
        for resource in result.resources:
            if types := dict(_generate_type_declarations(resource, result.mixed_fields)):
                selection = {"resources": [resource["name"]]} if has_multiple_resources else {}
                yield {"run": "set_types", "parameters": {**selection, "regex": False, "types": types}}
    yield {"run": "dump_to_path", "parameters": {"out-path": out_path}}


def _generate_type_declarations(
    resource: Descriptor, mixed_fields: set[tuple[str, str]]
) -> Iterator[tuple[str, FlowMapping]]:
    """Yield each field's name and declaration, omitting whatever would change a datetime's space separator to `T`."""
    for field in resource["schema"]["fields"]:
        inferred = field.get(INFERRED) or {"type": field.get("type", "string")}
        if SPACE_SEPARATED in inferred or (resource["name"], field["name"]) in mixed_fields:
            continue
        declaration = {
            key: value
            for key, value in inferred.items()
            if key in ("type", *FORMAT_PROPERTIES) and value != SPACE_SEPARATED_DATETIME_FORMAT
        }
        yield field["name"], FlowMapping(declaration)


def _run_load(parameters: dict[str, Any], log_notice: Callable[[str], None]) -> LoadResult:
    """Run the `load` processor in this process. Every row is read, and none is retained."""
    module = import_builtin(ExtensionType.PROCESSOR, "load")
    load = find_processor(vars(module))
    assert load and module.__file__
    program = ProcessorProgram(Path(module.__file__), module.__name__)
    arguments = _validate_parameters(program.script, parameters)
    mixed_fields = set()

    def handle_report(report: object) -> None:
        if isinstance(report, Notice):
            log_notice(report.text)

    def record_mixed_fields(batch: Batch) -> Batch:
        for name, column in batch.columns.items():
            if batch.get_field(name).type == "string" and _has_datetimes(column):
                mixed_fields.add((batch.resource, name))
        return batch

    with TemporaryWorkspace() as workspace:
        task = StepTask(RunScope(workspace.path), MemoryBudget(DEFAULT_BATCH_BYTES, DEFAULT_MEMORY), program)
        package = Package(StepRuntime(task, None, None, handle_report).context)
        try:
            load(package, **arguments)
            for resource in package.select(None):
                resource.map_batches(record_mixed_fields)
            package.send()
        except Exception as error:
            message = describe_exception(error, str(program.script), is_standard=True)
            raise StreamdagError(message, code=get_error_code(error, is_standard=True)) from None
    resources = get_streamed_resources(package.descriptor)
    if not (resources and all(resource["schema"]["fields"] for resource in resources)):
        raise DataError(f"{parameters['from']} has no columns.", code="no-fields")
    return LoadResult(parameters, resources, mixed_fields)


def _has_datetimes(column: Column) -> bool:
    return not column.is_text and any(isinstance(value, datetime) for value in column.to_python())


def _validate_parameters(script: Path, parameters: dict[str, Any]) -> Any:
    """Return `parameters` as keyword arguments for the processor in `script`."""
    signature = read_signature(script)
    assert signature
    diagnostics = Diagnostics(rejects_unknown_keys=True)
    arguments = signature.parameters.validate(parameters, (), diagnostics)
    if diagnostics.errors:
        raise UsageError(diagnostics.errors[0].message, code=diagnostics.errors[0].code)
    return arguments
