"""The standard processors' docstrings, parsed for the reference and the JSON Schema."""

import ast
import re
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from streamdag.spec.resolution import STANDARD_PACKAGE
from streamdag.spec.signatures.reader import find_unpacked_class
from streamdag.spec.signatures.symbols import SourceModule

_PARAMETER_ENTRY = re.compile(r"^((?:\w+,\s+)*\w+): (.*(?:\n {4}.*)*)\n?", re.M)

type ParameterDescriptions = dict[tuple[str, ...], str]  # one entry may describe several parameters


class Docstring(NamedTuple):
    text: str
    descriptions: ParameterDescriptions
    inherited_descriptions: ParameterDescriptions  # of the options that another processor's file defines
    defaults: dict[str, object]


def list_standard_processors() -> dict[str, Path]:
    directory = Path(str(files(STANDARD_PACKAGE)))
    scripts = sorted(directory.rglob("[!_]*.py"), key=lambda path: (path.parent != directory, path.name))
    return {".".join(script.relative_to(directory).with_suffix("").parts): script for script in scripts}


def read_docstring(script: Path) -> Docstring:
    """Parse the docstring of the function that has the name of `script`."""
    module = ast.parse(script.read_bytes())
    function = next(node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == script.stem)
    text = ast.get_docstring(function) or ""
    descriptions = _parse_descriptions(text)
    inherited_descriptions: ParameterDescriptions = {}
    if unpacked := find_unpacked_class(SourceModule(module, script), function):
        assert isinstance(unpacked.node, ast.ClassDef)
        target = descriptions if unpacked.module.path == script else inherited_descriptions
        target.update(_parse_descriptions(ast.get_docstring(unpacked.node) or ""))
    pairs = zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True)
    defaults = {argument.arg: ast.literal_eval(default) for argument, default in pairs if default}
    return Docstring(_PARAMETER_ENTRY.sub("", text).strip(), descriptions, inherited_descriptions, defaults)


def _parse_descriptions(text: str) -> ParameterDescriptions:
    entries = _PARAMETER_ENTRY.findall(text)
    return {tuple(re.findall(r"\w+", names)): " ".join(description.split()) for names, description in entries}
