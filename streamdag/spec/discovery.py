"""Discovery of a project's pipelines: in spec files, from dpp's generators, and from the registered front ends.

A front end named NAME is imported only if the project has a file `*.NAME.*`, or the key NAME in its settings.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

lazy from pathspec import GitIgnoreSpec

from streamdag.errors import SpecError, StreamdagError
from streamdag.model.config.diagnostics import KeyPath
from streamdag.spec.definition import DefinitionReader
from streamdag.spec.diagnostics import SpecDiagnostic
from streamdag.spec.generators import SOURCE_SUFFIX, GeneratorRequest, run_generators
from streamdag.spec.pipeline import Pipeline, PipelineOrigin, create_invalid_pipeline
from streamdag.spec.settings import FRONT_END_MODULES, read_settings
from streamdag.spec.variables import Instance
from streamdag.spec.yaml_file import YamlFile

SPEC_FILE = "pipeline-spec.yaml"
IGNORE_FILE = ".dpp_spec_ignore"


class ProjectFile(NamedTuple):
    id_prefix: str  # its directory, as the start of a pipeline id: './' or './a/b/'
    name: str


class FrontEnd(Protocol):
    """The functions of a module `streamdag.NAME.front_end`."""

    def is_input_file(self, file_name: str) -> bool: ...

    def list_pipelines(
        self, root: Path, files: Sequence[ProjectFile], settings: list[Any], reader: DefinitionReader
    ) -> list[Pipeline]: ...


def discover_pipelines(root: Path, instance: Instance, inline_spec: Mapping[str, Any] | None = None) -> list[Pipeline]:
    """Return every pipeline under `root`. An unreadable spec becomes one invalid pipeline, named for its file.

    The pipelines of `inline_spec` are in the root directory, and replace any that have the same ids.
    """
    reader = DefinitionReader(root, instance)
    files = list(_iter_project_files(root))
    pipelines: dict[str, Pipeline] = {}
    for pipeline in chain(
        *(_read_spec_file(root, file, reader) for file in files if file.name == SPEC_FILE),
        _generate_pipelines(root, [file for file in files if file.name.endswith(SOURCE_SUFFIX)], reader),
        _run_front_ends(root, files, reader),
    ):
        if (first := pipelines.setdefault(pipeline.id, pipeline)) is not pipeline:
            message = f"{pipeline.format_location(())}: Another pipeline also has the id {pipeline.id}."
            pipelines[pipeline.id] = first.with_errors([SpecDiagnostic("duplicate-pipeline", message)])
    for name, definition in (inline_spec or {}).items():
        origin = PipelineOrigin(f"./{name}", root, partial(_format_subscripts, "the spec"))
        pipelines[origin.id] = reader.read(origin, definition)
    return list(pipelines.values())


def list_spec_directories(root: Path) -> set[str]:
    """Return the id prefix of each directory that may define pipelines."""
    return {file.id_prefix for file in _iter_project_files(root)}


def _iter_project_files(root: Path) -> Iterator[ProjectFile]:
    is_ignored = _read_ignore_rules(root)
    for directory, subdirectories, file_names in os.walk(root):
        prefix = (directory + "/")[len(str(root)) :].lstrip("/")
        subdirectories[:] = sorted(
            name for name in subdirectories if name[0] != "." and not is_ignored(f"{prefix}{name}/")
        )
        for name in sorted(filter(_defines_pipelines, file_names)):
            if not is_ignored(prefix + name):
                yield ProjectFile(f"./{prefix}", name)


def _defines_pipelines(file_name: str) -> bool:
    return file_name == SPEC_FILE or file_name.endswith(SOURCE_SUFFIX) or _find_front_end_name(file_name) is not None


def _find_front_end_name(file_name: str) -> str | None:
    for name in FRONT_END_MODULES:
        if f".{name}." in file_name and _import_front_end(name).is_input_file(file_name):
            return name
    return None


def _import_front_end(name: str) -> FrontEnd:
    return cast(FrontEnd, import_module(FRONT_END_MODULES[name]))


def _read_ignore_rules(root: Path) -> Callable[[str], bool]:
    if not (root / IGNORE_FILE).is_file():
        return lambda path: False
    lines = (root / IGNORE_FILE).read_text("utf-8-sig", "surrogateescape").splitlines()
    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except ValueError as error:
        raise SpecError(f"{IGNORE_FILE}: {error}", code="invalid-ignore-rule") from None


def _open_yaml(root: Path, file: ProjectFile) -> tuple[YamlFile, PipelineOrigin]:
    """Return the file, and the origin of the pipeline that reports an error in the file as a whole."""
    directory = root / file.id_prefix
    yaml_file = YamlFile(directory / file.name, file.id_prefix.removeprefix("./") + file.name)
    return yaml_file, PipelineOrigin(file.id_prefix + file.name, directory, yaml_file.describe_location)


def _read_spec_file(root: Path, file: ProjectFile, reader: DefinitionReader) -> Iterator[Pipeline]:
    yaml_file, file_origin = _open_yaml(root, file)
    try:
        definitions = yaml_file.load() or {}
        if not isinstance(definitions, dict):
            raise SpecError(f"{yaml_file.name}, line 1: a spec must map each pipeline's name to its definition.")
    except StreamdagError as error:
        yield create_invalid_pipeline(file_origin, error)
        return
    for name, definition in definitions.items():
        format_location = partial(_format_yaml_location, yaml_file, name)
        yield reader.read(PipelineOrigin(f"{file.id_prefix}{name}", file_origin.directory, format_location), definition)


def _generate_pipelines(root: Path, files: Sequence[ProjectFile], reader: DefinitionReader) -> Iterator[Pipeline]:
    requests = {}
    for file in files:
        yaml_file, file_origin = _open_yaml(root, file)
        try:
            source = yaml_file.load()
        except StreamdagError as error:
            yield create_invalid_pipeline(file_origin, error)
        else:
            requests[file_origin] = GeneratorRequest(
                file.name.removesuffix(SOURCE_SUFFIX), source, file.id_prefix.rstrip("/")
            )
    for file_origin, result in zip(requests, run_generators(list(requests.values())), strict=True):
        file_name = file_origin.id.removeprefix("./")
        if isinstance(result, str):
            yield create_invalid_pipeline(file_origin, SpecError(f"{file_name}: {result}", code="generator-failed"))
            continue
        for name, definition in result:
            path = definition.pop("__path", None) if isinstance(definition, dict) else None
            format_location = partial(_format_subscripts, f"{file_name}, in the generated {name}")
            directory = root / path if path else file_origin.directory
            yield reader.read(PipelineOrigin("./" + name.removeprefix("./"), directory, format_location), definition)


def _run_front_ends(root: Path, files: Sequence[ProjectFile], reader: DefinitionReader) -> Iterator[Pipeline]:
    for name, settings in read_settings(root).front_ends.items():
        input_files = [file for file in files if _find_front_end_name(file.name) == name]
        if settings or input_files:
            yield from _import_front_end(name).list_pipelines(root, input_files, settings, reader)


def _format_yaml_location(file: YamlFile, pipeline_name: object, key_path: KeyPath) -> str:
    return file.describe_location((pipeline_name, *key_path))


def _format_subscripts(prefix: str, key_path: KeyPath) -> str:
    return prefix + "".join(f"[{key!r}]" for key in key_path)
