"""The JSON Schema of `pipeline-spec.yaml`, generated from the validators."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from streamdag.model.config.validators import (
    NULL,
    STRING,
    EnumValidator,
    ListValidator,
    RecordValidator,
    UnionValidator,
    allow_null,
)
from streamdag.model.time_windows import WINDOWS_VALIDATOR
from streamdag.spec.checks import CHECK_VALIDATOR, COMMON_CHECK_KEYS, get_shorthand_parameter, list_standard_checks
from streamdag.spec.definition import PIPELINE_VALIDATOR
from streamdag.spec.discovery import SPEC_FILE
from streamdag.spec.resolution import PROCESSOR_ALIASES
from streamdag.spec.signatures.docstrings import list_standard_processors, read_docstring
from streamdag.spec.signatures.reader import read_check_signature, read_signature
from streamdag.spec.step_reader import STEP_TYPE_KEYS, STEP_VALIDATOR
from streamdag.spec.validator_schemas import Schema, SchemaBuilder, build_required_key_schema

SCHEMA_FILE = "pipeline-spec.schema.json"


def serialize_spec_schema() -> str:
    return json.dumps(build_spec_schema(), indent=1) + "\n"


def build_spec_schema() -> Schema:
    builder = SchemaBuilder()
    scripts = list_standard_processors()
    scripts |= {alias: scripts[name] for alias, name in PROCESSOR_ALIASES.items()}
    builder.convert_record(STEP_VALIDATOR, "step")
    step = builder.get_definition(STEP_VALIDATOR)
    choices = [
        {"const": name, "description": _to_plain_text(read_docstring(path).text)} for name, path in scripts.items()
    ]
    step["properties"]["run"] = {"anyOf": [*choices, step["properties"]["run"]]}
    step["allOf"] = [build_required_key_schema(*STEP_TYPE_KEYS), *_iter_parameter_conditions(builder, scripts)]

    check_names = list(list_standard_checks())
    check = _build_check_validator()
    builder.convert_record(check, "check")
    builder.get_definition(check)["allOf"] = [build_required_key_schema("run", *check_names)]
    # PIPELINE_VALIDATOR accepts any value for these two keys, because other modules validate them.
    pipeline_keys = {
        **PIPELINE_VALIDATOR.keys,
        "windows": allow_null(WINDOWS_VALIDATOR),
        "checks": allow_null(ListValidator(UnionValidator([EnumValidator(check_names), check]))),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": SPEC_FILE,
        "description": "streamdag's pipelines, by name. `streamdag schema` writes this file.",
        "type": ["object", "null"],
        "additionalProperties": builder.convert_record(replace(PIPELINE_VALIDATOR, keys=pipeline_keys), "pipeline"),
        "definitions": builder.schemas,
    }


def _iter_parameter_conditions(builder: SchemaBuilder, scripts: dict[str, Path]) -> Iterator[Schema]:
    """Yield a conditional schema of `parameters` for each standard processor."""
    for script in dict.fromkeys(scripts.values()):
        names = [name for name in scripts if scripts[name] == script]
        signature = read_signature(script)
        assert signature
        schema = builder.convert_record(signature.parameters, f"run.{names[0]}", dict(_iter_annotations(script)))
        if signature.parameters.required:
            consequence = {"properties": {"parameters": schema}, "required": ["parameters"]}
        else:
            consequence = {"properties": {"parameters": {"anyOf": [schema, {"type": "null"}]}}}
        yield {
            # `run` is only a label when the step also has `code`.
            "if": {"properties": {"run": {"enum": names}}, "required": ["run"], "not": {"required": ["code"]}},
            "then": consequence,
        }


def _iter_annotations(script: Path) -> Iterator[tuple[str, Schema]]:
    """Yield the name of each documented parameter, with its description and its default."""
    docstring = read_docstring(script)
    for names, description in (docstring.inherited_descriptions | docstring.descriptions).items():
        for name in names:
            default = docstring.defaults.get(name)
            annotations: Schema = {"description": _to_plain_text(description)}
            yield name, annotations if default in (None, ()) else {**annotations, "default": default}


def _build_check_validator() -> RecordValidator:
    """Return CHECK_VALIDATOR with a key for each standard check."""
    keys = dict(CHECK_VALIDATOR.keys)
    for name, check in list_standard_checks().items():
        signature = read_check_signature(check.script)
        assert signature
        parameters = replace(signature.parameters, keys={**signature.parameters.keys, **COMMON_CHECK_KEYS})
        keys[name] = UnionValidator([parameters, STRING if get_shorthand_parameter(signature.parameters) else NULL])
    return replace(CHECK_VALIDATOR, keys=keys)


def _to_plain_text(markdown: str) -> str:
    """Join the lines, and remove the link targets, which are relative to the docs."""
    return " ".join(re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", markdown).split())
