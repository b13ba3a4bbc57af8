"""A processor's parameters and traits, read from its source without running it."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.errors import SpecError
from streamdag.model.config.validators import ANY_VALUE, RecordValidator
from streamdag.model.parameter_types import Address, OutFile, OutPath
from streamdag.model.traits import DatasetRead, Execution, FileWrite, StepTraits
from streamdag.sdk.decorators import processor, spills
from streamdag.spec.signatures.annotations import Annotation
from streamdag.spec.signatures.symbols import Definition, SourceModule
from streamdag.spec.signatures.traits_function import TraitsFunction

# A file without a match has no decorated processor, and is not parsed.
_PROCESSOR_MARKER = rf"streamdag|@[\w.]*{processor.__name__}".encode()
_DEFAULT_TRAITS = StepTraits()


class _AddressParameter(NamedTuple):
    annotation: Annotation
    type_names: list[str]  # of `annotation`, resolved once because most values are a single address
    default: object


class Signature(NamedTuple):
    parameters: RecordValidator
    address_parameters: dict[str, _AddressParameter]  # those that can contain an address
    spills: bool
    traits_function: TraitsFunction | None

    def get_traits(self, parameters: Mapping[str, Any], *, is_standard: bool) -> StepTraits:
        """Return the traits of a step with the valid `parameters`."""
        if self.traits_function is None:
            return self.infer_traits(parameters)
        return self.infer_traits(parameters, self.traits_function(parameters, is_standard=is_standard))

    def infer_traits(self, parameters: Mapping[str, Any], declared: StepTraits = _DEFAULT_TRAITS) -> StepTraits:
        """Complete `declared` with `@spills`, and with each annotated address that it omits."""
        if not (self.spills or self.address_parameters):
            return declared
        changes: dict[str, Any] = {"execution": Execution.BLOCKING, "spills": True} if self.spills else {}
        addresses = self._list_addresses(parameters)
        if reads := infer_reads(addresses[Address.__name__], parameters):
            declared_addresses = {read.address for read in declared.datasets_read}
            if reads := [read for read in reads if read.address not in declared_addresses]:
                changes["datasets_read"] = (*declared.datasets_read, *reads)
        writes = [FileWrite(address, is_directory=True) for address in addresses[OutPath.__name__]]
        writes += [FileWrite(address, mode=None) for address in addresses[OutFile.__name__]]
        declared_addresses = {write.address for write in declared.datasets_written}
        if writes := [write for write in writes if write.address not in declared_addresses]:
            changes["datasets_written"] = (*declared.datasets_written, *writes)
        return replace(declared, **changes) if changes else declared

    def _list_addresses(self, parameters: Mapping[str, Any]) -> dict[str, list[str]]:
        """Return the addresses in `parameters`, by the name of their type."""
        addresses = defaultdict(list)
        for name, (annotation, type_names, default) in self.address_parameters.items():
            value = parameters.get(name, default)
            pairs = zip(type_names, repeat(value)) if isinstance(value, str) else annotation.iter_addresses(value)
            for type_name, address in pairs:
                addresses[type_name].append(address)
        return addresses


def infer_reads(addresses: Iterable[str], parameters: Mapping[str, Any]) -> list[DatasetRead]:
    """Return the reads of a step that does not declare them. The parameter `required: false` makes them optional."""
    return [DatasetRead(address, is_required=parameters.get("required") is not False) for address in addresses]


def read_signature(script: Path, code: str | None = None) -> Signature | None:
    """Return the signature of the @processor function in `code`, or else in `script`. dpp's API has none."""

    def is_processor(function: ast.FunctionDef, module: SourceModule) -> bool:
        return processor.__name__ in _resolve_decorators(function, module)

    return _read_function(script, code, _PROCESSOR_MARKER, is_processor, positional_count=1)


def read_check_signature(script: Path) -> Signature | None:
    """Return the signature of the function `check`, or None if `script` does not define it with `def`."""
    return _read_function(script, None, b"", lambda function, _: function.name == "check", positional_count=2)


def find_unpacked_class(module: SourceModule, function: ast.FunctionDef) -> Annotation | None:
    """Return the TypedDict of `**options: Unpack[TypedDict]`."""
    node = function.args.kwarg and function.args.kwarg.annotation
    return Annotation(node, module).find_unpacked_class() if node else None


def _read_function(
    script: Path,
    code: str | None,
    marker: bytes,
    is_target: Callable[[ast.FunctionDef, SourceModule], bool],
    positional_count: int,
) -> Signature | None:
    """streamdag passes the first `positional_count` arguments. A file that `marker` does not match is not parsed."""
    try:
        source = script.read_bytes() if code is None else code.encode()
        module = SourceModule(ast.parse(source if re.search(marker, source) else "", str(script)), script)
        for function in module.tree.body:
            if isinstance(function, ast.FunctionDef) and is_target(function, module):
                return _build_signature(function, module, positional_count)
        return None
    except SyntaxError as error:
        message = f"{os.path.basename(error.filename or script)}, line {error.lineno or 1}: {error.msg}."
    except RecursionError, MemoryError:  # the parser raises MemoryError when its stack overflows
        message = f"{script.name} is nested too deeply to parse."
    except ValueError as error:
        message = f"{script.name}: {error}."
    except OSError as error:
        message = f"{os.path.basename(error.filename or script)}: {error.strerror}."
    raise SpecError(message, code="invalid-script")


def _build_signature(function: ast.FunctionDef, module: SourceModule, positional_count: int) -> Signature:
    arguments = function.args
    no_defaults = [None] * (len(arguments.args) - len(arguments.defaults))
    default_nodes = [*no_defaults, *arguments.defaults, *arguments.kw_defaults]
    pairs = list(zip([*arguments.args, *arguments.kwonlyargs], default_nodes, strict=True))
    pairs = pairs[max(0, positional_count - len(arguments.posonlyargs)) :]
    annotations = {
        argument.arg: Annotation(argument.annotation, module) if argument.annotation else None for argument, _ in pairs
    }
    defaults = {argument.arg: _evaluate_default(default, module) for argument, default in pairs if default}
    required = [name for name in annotations if name not in defaults]
    unpacked = find_unpacked_class(module, function)
    for name, (member, is_required) in unpacked.list_members().items() if unpacked else ():
        annotations[name] = member
        if is_required:
            required.append(name)
    validators = {
        name: annotation.to_validator() if annotation else ANY_VALUE for name, annotation in annotations.items()
    }
    address_parameters = {
        name: _AddressParameter(annotation, annotation.list_type_names(), defaults.get(name))
        for name, annotation in annotations.items()
        if annotation and annotation.contains_address()
    }
    decorators = _resolve_decorators(function, module)
    traits_node = _find_traits_argument(decorators.get(processor.__name__))
    default_expressions = {argument.arg: default for argument, default in pairs if default}
    return Signature(
        RecordValidator(validators, required, "accept" if arguments.kwarg and not unpacked else "drop"),
        address_parameters,
        spills.__name__ in decorators,
        TraitsFunction(traits_node, module, dict.fromkeys(annotations) | default_expressions) if traits_node else None,
    )


def _evaluate_default(node: ast.expr, module: SourceModule) -> object:
    """Return the value of a literal, or of a name that is bound to one. Any other default gives None."""
    symbol = module.resolve_reference(node)
    value_node = symbol.node if isinstance(symbol, Definition) else node
    if isinstance(value_node, ast.Constant):
        return value_node.value
    try:
        return ast.literal_eval(value_node) if isinstance(value_node, ast.expr) else None
    except ValueError, TypeError:
        return None


def _resolve_decorators(function: ast.FunctionDef, module: SourceModule) -> dict[str, ast.expr]:
    """Return the decorators of `function`, by the library name that each refers to."""
    decorators: dict[str, ast.expr] = {}
    for node in function.decorator_list:
        reference = node
        if isinstance(node, ast.Call):
            # Another library may have a decorator factory of the same name, or may re-export streamdag's.
            if not (_find_traits_argument(node) or module.is_streamdag_reference(node.func)):
                continue
            reference = node.func
        decorators |= dict.fromkeys(Annotation(reference, module).list_type_names(), node)
    return decorators


def _find_traits_argument(decorator: ast.expr | None) -> ast.expr | None:
    if not isinstance(decorator, ast.Call):
        return None
    return next((keyword.value for keyword in decorator.keywords if keyword.arg == "traits"), None)
