"""Reading the entries of a definition's `checks` list."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from streamdag.errors import SpecError, StreamdagError, find_closest_match, format_list, format_suggestion
from streamdag.model.config.diagnostics import Diagnostics, KeyPath
from streamdag.model.config.validators import ANY_VALUE, STRING, EnumValidator, RecordValidator
from streamdag.registry import ExtensionType, find_package_directory, list_extensions
from streamdag.spec.resolution import Processor, resolve_processor
from streamdag.spec.signatures.reader import read_check_signature
from streamdag.spec.step import Check, Step
from streamdag.spec.step_reader import PARAMETERS_VALIDATOR, STRINGS_VALIDATOR

# They may also appear among the parameters of a standard check.
COMMON_CHECK_KEYS = {"tables": STRINGS_VALIDATOR, "against": STRING, "on_failure": EnumValidator(["fail", "warn"])}
CHECK_VALIDATOR = RecordValidator(
    {
        "run": STRING,
        "parameters": PARAMETERS_VALIDATOR,
        "inputs": STRINGS_VALIDATOR,
        "title": STRING,
        "description": ANY_VALUE,
        **COMMON_CHECK_KEYS,
    }
)


@cache
def list_standard_checks() -> dict[str, Processor]:
    extensions = list_extensions(ExtensionType.CHECK, with_plugins=False)
    return {name: Processor(_get_module_path(module), module) for name, module in extensions}


def _find_registered_check(name: str) -> Processor | None:
    """Return the standard check `name`, or else a plugin's, which counts as user code."""
    if name in list_standard_checks():
        return list_standard_checks()[name]
    module = dict(list_extensions(ExtensionType.CHECK)).get(name)
    return Processor(_get_module_path(module), None) if module else None


def _get_module_path(module: str) -> Path:
    package, _, name = module.rpartition(".")
    directory = find_package_directory(package)
    assert directory
    return directory / f"{name}.py"


def get_shorthand_parameter(parameters: RecordValidator) -> str | None:
    """Return the parameter that `NAME: string` sets: the check's only required parameter, if it is a string."""
    is_supported = len(parameters.required) == 1 and parameters.keys[parameters.required[0]] is STRING
    return parameters.required[0] if is_supported else None


def expand_check_shorthand(entry: Any) -> Any:
    """Convert `{NAME: string}` to `{NAME: {PARAMETER: string}}`, so that variables are substituted as in the latter."""
    if not isinstance(entry, dict) or "run" in entry:
        return entry
    expanded = dict(entry)
    for name, value in entry.items():
        if isinstance(value, str) and name not in CHECK_VALIDATOR.keys and (check := _find_registered_check(name)):
            with suppress(StreamdagError):  # `read_check` reports an invalid script
                signature = read_check_signature(check.script)
                if signature and (parameter := get_shorthand_parameter(signature.parameters)):
                    expanded[name] = {parameter: value}
    return expanded


def read_check(
    entry: Any, key_path: KeyPath, spec_directory: Path, root: Path, diagnostics: Diagnostics
) -> Check | None:
    """Parse one `entry` of `checks`. Every unknown key is an error, because a check that ignored one might pass."""
    strict_diagnostics = Diagnostics(rejects_unknown_keys=True)
    check = _read_entry(
        {entry: None} if isinstance(entry, str) else entry, key_path, spec_directory, root, strict_diagnostics
    )
    diagnostics.errors += strict_diagnostics.errors
    return check


def _read_entry(
    entry: Any, key_path: KeyPath, spec_directory: Path, root: Path, diagnostics: Diagnostics
) -> Check | None:
    if not (type_key := _find_type_key(entry if isinstance(entry, dict) else {}, key_path, diagnostics)):
        return None
    registered = None if type_key == "run" else _find_registered_check(type_key)
    try:
        if registered:
            entry = _expand_registered_entry(entry, type_key, key_path, diagnostics)
        values = CHECK_VALIDATOR.validate(entry, key_path, diagnostics)
        if diagnostics.errors:
            return None
        processor = registered or _resolve_check(values["run"], spec_directory, root)
        signature = read_check_signature(processor.script)
    except StreamdagError as error:
        diagnostics.add_error((*key_path, type_key), error.code, str(error))
        return None
    parameters = values.get("parameters") or {}
    if signature:
        parameters_path = (*key_path, type_key if registered else "parameters")
        parameters = signature.parameters.validate(parameters, parameters_path, diagnostics)
    step = Step(values.get("title") or values["run"], processor, parameters, inputs=_to_tuple(values.get("inputs")))
    return Check(step, _to_tuple(values.get("tables")), values.get("against"), values.get("on_failure") == "warn")


def _find_type_key(entry: dict[Any, Any], key_path: KeyPath, diagnostics: Diagnostics) -> str | None:
    """Return `run`, or the name of the registered check, whichever `entry` has."""
    standard_names = list_standard_checks()
    keys = [key for key in entry if key == "run" or key in standard_names]
    keys = keys or [key for key in entry if _find_registered_check(key)]
    if len(keys) == 1:
        return str(keys[0])
    if not keys and (name := next((key for key in entry if key not in CHECK_VALIDATOR.keys), None)):
        diagnostics.add_error(
            key_path, "unknown-check", f"Unknown check {name!r}. {format_suggestion(name, standard_names)}"
        )
    else:
        message = f"A check needs exactly one of the keys {format_list(['run', *standard_names])}."
        diagnostics.add_error(key_path, "invalid-check", message)
    return None


def _expand_registered_entry(
    entry: dict[Any, Any], name: str, key_path: KeyPath, diagnostics: Diagnostics
) -> dict[Any, Any]:
    """Convert `{NAME: parameters}` to `{run: NAME, parameters: …}`."""
    inline = expand_check_shorthand(entry)[name]  # the entry may have come from a variable
    inline = PARAMETERS_VALIDATOR.validate(inline, (*key_path, name), diagnostics) or {}
    common = {key: inline.pop(key) for key in list(inline) if str(key).replace("-", "_") in COMMON_CHECK_KEYS}
    outer = {key: value for key, value in entry.items() if key != name}
    parameters = PARAMETERS_VALIDATOR.validate(outer.get("parameters"), (*key_path, "parameters"), diagnostics) or {}
    return {**outer, **common, "run": name, "parameters": {**parameters, **inline}}


def _resolve_check(name: str, spec_directory: Path, root: Path) -> Processor:
    standard_checks = list_standard_checks()
    if name in standard_checks and not os.path.isfile(spec_directory / f"{name}.py"):
        return standard_checks[name]
    with suppress(StreamdagError):
        if not (processor := resolve_processor(name, spec_directory, root)).module:
            return processor
    if registered := _find_registered_check(name):
        return registered
    candidates = [*(script.stem for script in spec_directory.glob("*.py")), *standard_checks]
    if match := find_closest_match(name.removesuffix(".py"), candidates):
        advice = f"Did you mean {match!r}?"
    else:
        advice = f"Create {name}.py in the spec's directory, with a function check(new, old)."
    raise SpecError(f"Unknown check {name!r}. {advice}", code="unknown-check")


def _to_tuple(names: str | list[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())
