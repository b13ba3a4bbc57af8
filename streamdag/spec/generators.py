"""Running a dpp plugin's Generator on a `NAME.source-spec.yaml`."""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
lazy import inspect

lazy from jsonschema.exceptions import best_match
lazy from jsonschema.validators import validator_for

from streamdag.errors import SpecError, format_value
from streamdag.redaction import iterate_strings, redact
from streamdag.registry import ExtensionType, import_builtin
from streamdag.storage.credentials import is_common_value, register_environment, register_variable
lazy from streamdag.process.channel import ChildExitedError, fork_server
lazy from streamdag.sdk.tracebacks import describe_exception

SOURCE_SUFFIX = ".source-spec.yaml"
_MAX_DEPTH = 20
# Pipeline ids with their definitions, or an error message.
type GeneratorResult = list[tuple[str, Any]] | str


class GeneratorRequest(NamedTuple):
    plugin: str
    source: Any
    directory: str  # `.` or `./a`


def run_generators(requests: Sequence[GeneratorRequest]) -> list[GeneratorResult]:
    """Run `requests` in a child process, to isolate what the plugin imports and changes."""
    results: list[GeneratorResult] = []
    while len(results) < len(requests):
        with fork_server("The generator's process", _run_generator) as child:
            try:
                for request in requests[len(results) :]:
                    results.append(child.request(request))
            except ChildExitedError as error:
                results.append(str(error))
    _register_embedded_secrets(results)
    return results


def _register_embedded_secrets(results: list[GeneratorResult]) -> None:
    """Register the credentials that a generator copied from the environment into a definition."""
    text = "\n".join(iterate_strings(results))
    for name, value in os.environ.items():
        if not is_common_value(value) and value in text:
            register_variable(name, value)


def _run_generator(request: GeneratorRequest) -> GeneratorResult:
    _prepare_generator_process()
    try:
        return [(str(name), _to_builtin_types(definition)) for name, definition in _iter_definitions(request)]
    except (Exception, SystemExit) as error:
        register_environment(os.environ)
        return redact(describe_exception(error, "", is_standard=False))
    finally:
        sys.stdout.flush()


@cache
def _prepare_generator_process() -> None:
    os.dup2(2, 1)  # what a plugin prints must not mix with the command's output
    import_builtin(ExtensionType.STEP_API, "dpp").install()


def _iter_definitions(request: GeneratorRequest, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    plugin, source, directory = request
    module_name = f"datapackage_pipelines_{plugin}"
    if not (plugin.replace("-", "_").isidentifier() and find_spec(module_name)):
        raise SpecError(f"It needs the plugin {module_name}, which is not installed.")
    if not hasattr(import_module(module_name), "Generator"):
        raise SpecError(f"The plugin {module_name} has no Generator.")
    if depth > _MAX_DEPTH:
        raise SpecError(f"Generators may delegate to each other at most {_MAX_DEPTH} levels deep.")
    generator = import_module(module_name).Generator()
    schema = generator.get_schema()
    if violation := best_match(validator_for(schema)(schema).iter_errors(source)):
        reason = format_value(violation.message, 300)[1:-1]
        raise SpecError(f"It does not match the schema of {plugin}, at {violation.json_path}: {reason}.")
    accepts_directory = len(inspect.signature(generator.generate_pipeline).parameters) > 1
    arguments = (source, directory) if accepts_directory else (source,)
    for name, definition in generator.generate_pipeline(*arguments) or ():
        if str(name).startswith(":") and name.endswith(":"):
            yield from _iter_definitions(GeneratorRequest(name[1:-1], definition, directory), depth + 1)
        else:
            yield name, definition


def _to_builtin_types(value: Any) -> Any:
    """Convert `value` to the types that YAML parses to, so that no class of the plugin reaches the parent process."""
    if isinstance(value, dict):
        return {key: _to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(_to_builtin_types, sorted(value) if isinstance(value, set) else value))
    return value if type(value).__module__ in ("builtins", "datetime", "decimal") else str(value)
