"""Serializing a pipeline's definition, and appending it to a spec file."""

import fcntl
import re
import tempfile
from pathlib import Path
from typing import Any

import yaml

from streamdag.errors import ConflictError, StreamdagError
from streamdag.spec.variables import VARIABLE_REFERENCE
from streamdag.spec.yaml_file import YamlFile

_DOLLAR_VARIABLE = "dollar"


class FlowMapping(dict[str, Any]):
    """A mapping that is serialized in YAML's flow style."""


class _SpecDumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_string(self, text: str) -> yaml.Node:
        # Editors parse YAML 1.2, which has number formats that PyYAML does not quote.
        style = '"' if not text.isprintable() else "'" if re.match(r"[-+.]*\d|[yn]$", text, re.I) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_flow_mapping(self, mapping: FlowMapping) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=True)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        has_mappings = any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=not has_mappings)


_SpecDumper.add_representer(str, _SpecDumper.represent_string)
_SpecDumper.add_representer(FlowMapping, _SpecDumper.represent_flow_mapping)
_SpecDumper.add_representer(list, _SpecDumper.represent_items)


def serialize_pipeline(name: str, definition: dict[str, Any]) -> str:
    """Return the YAML for `definition`. Text in it that resembles a variable reference is escaped."""
    if (escaped := _escape_variables(definition)) != definition:
        definition = {"vars": FlowMapping({_DOLLAR_VARIABLE: "$"}), **escaped}
    return yaml.dump({name: definition}, Dumper=_SpecDumper, sort_keys=False, allow_unicode=True, width=1 << 20)


def _escape_variables(value: Any) -> Any:
    if isinstance(value, dict):
        return type(value)({_escape_variables(key): _escape_variables(item) for key, item in value.items()})
    if isinstance(value, list):
        return list(map(_escape_variables, value))
    if isinstance(value, str) and VARIABLE_REFERENCE.search(value):
        return value.replace("${", f"${{var.{_DOLLAR_VARIABLE}}}{{")
    return value


def append_to_spec(path: Path, text: str, heading: str) -> bool:
    """Append the pipelines in `text`. Return whether the file was empty, in which case `heading` precedes them."""
    new_definitions = _parse_yaml(text.encode(), "The new spec")
    with path.open("a+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        original = path.read_bytes()
        separator = "\n" if original.endswith(b"\n") else "\n\n"
        addition = ((separator if original else heading) + text).encode()
        if b"\r\n" in original:
            addition = addition.replace(b"\n", b"\r\n")
        _validate_addition(path.name, original, addition, new_definitions)
        try:
            while addition:
                addition = addition[file.write(addition) :]
        except BaseException:
            file.truncate(len(original))
            raise
    return not original


def _validate_addition(file_name: str, original: bytes, addition: bytes, new_definitions: dict[str, Any]) -> None:
    """Raise unless `original + addition` parses to the existing definitions and `new_definitions`."""
    definitions = _parse_yaml(original, file_name) or {}
    if isinstance(definitions, dict):
        if duplicates := new_definitions.keys() & map(str, definitions):
            message = f"{file_name} already has a pipeline {duplicates.pop()!r}. Choose another name with --name."
            raise ConflictError(message, code="duplicate-pipeline")
        try:  # compare the reprs, because NaN is not equal to itself
            if repr(_parse_yaml(original + addition, file_name)) == repr(definitions | new_definitions):
                return
        except StreamdagError:
            pass
    message = f"The YAML layout of {file_name} does not allow appending. Use --print, and paste the output."
    raise ConflictError(message, code="spec-not-appendable")


def _parse_yaml(content: bytes, file_name: str) -> Any:
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return YamlFile(Path(file.name), file_name).load()
