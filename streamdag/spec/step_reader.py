"""Reading the entries of a definition's `pipeline` list."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamdag.errors import SpecError, StreamdagError, find_closest_match, format_list
from streamdag.model.config.diagnostics import Diagnostics, KeyPath
from streamdag.model.config.validators import (
    ANY_VALUE,
    BOOLEAN,
    STRING,
    ListValidator,
    MappingValidator,
    RecordValidator,
    UnionValidator,
    allow_null,
)
from streamdag.model.extension_keys import is_extension_key
from streamdag.model.step_task import EXEC_STEP, FLOW_STEP
from streamdag.model.traits import Execution, StepTraits
from streamdag.spec.resolution import Processor, resolve_flow, resolve_processor
from streamdag.spec.runners import RunnerConfig
from streamdag.spec.signatures.reader import Signature, read_signature
from streamdag.spec.step import Step

STEP_TYPE_KEYS = ("run", "flow", "code", "exec")
STRINGS_VALIDATOR = UnionValidator([STRING, ListValidator(STRING)])
PARAMETERS_VALIDATOR = allow_null(MappingValidator(ANY_VALUE, ANY_VALUE))
STEP_VALIDATOR = RecordValidator(
    {
        **dict.fromkeys(("run", "flow", "code", "runner"), STRING),
        "exec": STRINGS_VALIDATOR,
        "parameters": PARAMETERS_VALIDATOR,
        "inputs": STRINGS_VALIDATOR,
        "lineage": MappingValidator(STRING, ListValidator(STRING)),
        **dict.fromkeys(("validate", "cache", "cached", "split", "row_wise"), BOOLEAN),
        **dict.fromkeys(("title", "description"), ANY_VALUE),
    }
)
_DEFAULT_TRAITS = StepTraits()


class StepReader:
    """Reads the steps of one project. It resolves and parses each processor once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._runners = RunnerConfig(root)
        self._processors: dict[tuple[str, Path], Processor] = {}
        self._signatures: dict[Path, Signature | None] = {}

    def read_step(
        self, entry: dict[str, Any], key_path: KeyPath, spec_directory: Path, diagnostics: Diagnostics
    ) -> Step | None:
        """Resolve an `entry` that STEP_VALIDATOR returned. Return None if it has no usable program."""
        if not (type_key := _find_type_key(entry, key_path, diagnostics)):
            return None
        name = entry[type_key]
        command: tuple[str, ...] = ()
        signature = None
        try:
            if type_key == "run":
                processor, signature = self._load_processor(name, spec_directory)
            elif type_key == "code":
                name = entry.get("run") or type_key
                processor = Processor(Path("<code>"), None)
                signature = read_signature(spec_directory / processor.script, entry["code"])
            elif type_key == "flow":
                command = (name,)
                processor = Processor(resolve_flow(name, spec_directory), FLOW_STEP)
            else:
                command = _parse_command(entry["exec"])
                name = os.path.basename(command[0])
                processor = Processor(Path(command[0]), EXEC_STEP)
            wrapper = self._runners.get_wrapper(entry["runner"]) if entry.get("runner") else None
        except StreamdagError as error:
            diagnostics.add_error((*key_path, type_key), error.code, str(error))
            return None
        parameters = entry.get("parameters") or {}
        traits = _DEFAULT_TRAITS
        if signature:
            parameters, traits = _bind_parameters(signature, processor, parameters, key_path, diagnostics)
        if entry.get("row_wise"):
            traits = replace(traits, execution=Execution.ROW_WISE)
        inputs = entry.get("inputs") or ()
        return Step(
            name,
            processor,
            parameters,
            traits,
            validate=bool(entry.get("validate")),
            cache=bool(entry.get("cache") or entry.get("cached")),
            inputs=(inputs,) if isinstance(inputs, str) else tuple(filter(None, inputs)),
            split=bool(entry.get("split")),
            code=entry["code"] if type_key == "code" else None,
            command=command,
            wrapper=wrapper,
            lineage=entry.get("lineage"),
        )

    def _load_processor(self, name: str, spec_directory: Path) -> tuple[Processor, Signature | None]:
        if (name, spec_directory) not in self._processors:
            self._processors[name, spec_directory] = resolve_processor(name, spec_directory, self._root)
        processor = self._processors[name, spec_directory]
        if processor.script not in self._signatures:
            self._signatures[processor.script] = read_signature(processor.script)
        return processor, self._signatures[processor.script]


def _find_type_key(entry: dict[str, Any], key_path: KeyPath, diagnostics: Diagnostics) -> str | None:
    # As in dpp, `run` is only a label when the step also has `code`.
    keys = [key for key in STEP_TYPE_KEYS if entry.get(key) is not None and (key != "run" or "code" not in entry)]
    if len(keys) == 1:
        return keys[0]
    if not diagnostics.has_error_under(key_path):
        unknown_keys = (key for key in entry if key not in STEP_VALIDATOR.keys and not is_extension_key(key))
        if misspelled_key := next((key for key in unknown_keys if find_closest_match(key, STEP_TYPE_KEYS)), None):
            diagnostics.add_unknown_key_error((*key_path, misspelled_key), STEP_TYPE_KEYS)
        else:
            message = f"A step needs exactly one of the keys {format_list(STEP_TYPE_KEYS)}."
            diagnostics.add_error(key_path, "invalid-step", message)
    return None


def _parse_command(value: str | list[str | None]) -> tuple[str, ...]:
    try:
        program, *arguments = (
            item for item in (shlex.split(value) if isinstance(value, str) else value) if item is not None
        )
    except ValueError:
        message = "`exec` must be a program and its arguments, as a list or as a string in shell syntax."
        raise SpecError(message, code="invalid-step") from None
    return (program, *arguments)


def _bind_parameters(
    signature: Signature, processor: Processor, raw_parameters: Any, key_path: KeyPath, diagnostics: Diagnostics
) -> tuple[dict[str, Any], StepTraits]:
    """Return the validated parameters and the traits. A traits function is called only with valid parameters."""
    error_count = len(diagnostics.errors)
    parameters = signature.parameters.validate(raw_parameters, (*key_path, "parameters"), diagnostics)
    if len(diagnostics.errors) == error_count:
        try:
            return parameters, signature.get_traits(parameters, is_standard=bool(processor.module))
        except SpecError as error:
            diagnostics.add_error(key_path, error.code, str(error))
    return parameters, signature.infer_traits(parameters)
