"""Conversion of validators to JSON Schema draft 7, which editors support best."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from streamdag.model.config.time_validators import DURATION_PATTERN, CrontabValidator, DurationValidator
from streamdag.model.config.validators import (
    PERCENTAGE_PATTERN,
    EnumValidator,
    LimitValidator,
    ListValidator,
    MappingValidator,
    RecordValidator,
    ScalarValidator,
    UnionValidator,
    Validator,
)
from streamdag.spec.variables import VARIABLE_REFERENCE

type Schema = dict[str, Any]

_NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_VARIABLE_SCHEMA = {"$ref": "#/definitions/variable"}


def _build_type_schema(*types: str, pattern: str = "") -> Schema:
    """Accept a value of one of `types`, a string that matches `pattern`, or a variable reference."""
    variable = VARIABLE_REFERENCE.pattern
    return {"type": [*types, "string"], "pattern": f"^({pattern})$|{variable}" if pattern else f"^{variable}$"}


_SCALAR_SCHEMAS: dict[type, Schema] = {
    str: {"type": ["string", "number"]},  # a name such as 2018
    int: _build_type_schema("integer"),
    bool: _build_type_schema("boolean"),
    float: _build_type_schema("number", pattern=_NUMBER_PATTERN),
    Decimal: _build_type_schema("number", pattern=_NUMBER_PATTERN),
    datetime.date: {"type": "string"},
    type(None): {"type": "null"},
}


class SchemaBuilder:
    """Defines each RecordValidator once in `schemas`, under the name of its first use."""

    def __init__(self) -> None:
        self.schemas: dict[str, Schema] = {"variable": {"type": "string", "pattern": VARIABLE_REFERENCE.pattern}}
        self._names: dict[RecordValidator, str] = {}

    def convert_record(
        self, record: RecordValidator, name: str, annotations: Mapping[str, Schema] = frozendict()
    ) -> Schema:
        """Return a reference to the definition of `record`. `annotations` has each key's description and default."""
        if record not in self._names:
            while name in self.schemas:
                name += "_"
            self._names[record] = name
            self.schemas[name] = {}  # reserves the name while the nested records are converted
            self.schemas[name] = self._build_record_schema(record, name, annotations)
        return {"$ref": f"#/definitions/{self._names[record]}"}

    def get_definition(self, record: RecordValidator) -> Schema:
        return self.schemas[self._names[record]]

    def _convert(self, validator: Validator, name: str) -> Schema:
        return _add_pattern_message(self._build_schema(validator, name), validator)

    def _build_schema(self, validator: Validator, name: str) -> Schema:
        match validator:
            case ScalarValidator():
                return _SCALAR_SCHEMAS.get(validator.value_type, {})
            case EnumValidator():
                return {"anyOf": [{"enum": list(validator.values)}, _VARIABLE_SCHEMA]}
            case LimitValidator(accepts_counts=True):
                return _build_type_schema("integer", pattern=PERCENTAGE_PATTERN + r"|\d+") | {"minimum": 0}
            case LimitValidator():
                return _build_type_schema("integer", pattern=PERCENTAGE_PATTERN) | {"minimum": 0, "maximum": 0}
            case DurationValidator():
                return _build_type_schema("number", pattern=DURATION_PATTERN) | {"minimum": 0}
            case CrontabValidator():
                return _build_type_schema(pattern=r"@[a-z]+|\s*\S+(\s+\S+){4}\s*")
            case ListValidator():
                return _build_type_schema("array") | {"items": self._convert(validator.item, name)}
            case MappingValidator():
                return _build_type_schema("object") | {"additionalProperties": self._convert(validator.value, name)}
            case UnionValidator():
                return {"anyOf": [self._convert(option, name) for option in validator.options]}
            case RecordValidator():
                return self.convert_record(validator, name)
        return {}

    def _build_record_schema(self, record: RecordValidator, name: str, annotations: Mapping[str, Schema]) -> Schema:
        properties = {}
        pattern_properties = {}
        for python_name, validator in record.keys.items():
            key = python_name.rstrip("_")
            schema = self._convert(validator, f"{name}.{python_name}")
            if python_name in annotations:  # draft 7 ignores the siblings of a $ref
                schema = {**annotations[python_name], **({"allOf": [schema]} if "$ref" in schema else schema)}
            properties[key] = schema
            if "_" in key:  # the form with dashes is a pattern, so that an editor suggests the key once
                pattern_properties[f"^{key.replace('_', '[-_]')}$"] = {"$ref": f"#/definitions/{name}/properties/{key}"}
        required_keys = (python_name.rstrip("_") for python_name in record.required)
        required = [build_required_key_schema(*dict.fromkeys([key, key.replace("_", "-")])) for key in required_keys]
        return {
            **_add_pattern_message(_build_type_schema("object"), record),
            "properties": properties,
            **({"patternProperties": pattern_properties} if pattern_properties else {}),
            "additionalProperties": record.unknown_key_policy == "accept",
            **({"allOf": required} if required else {}),
        }


def build_required_key_schema(*keys: str) -> Schema:
    """Require at least one of `keys`."""
    return {"anyOf": [{"required": [key]} for key in keys]} if len(keys) > 1 else {"required": list(keys)}


def _add_pattern_message(schema: Schema, validator: Validator) -> Schema:
    """Add the message that editors show instead of the pattern."""
    return schema | {"patternErrorMessage": f"This must be {validator.expected}."} if "pattern" in schema else schema
