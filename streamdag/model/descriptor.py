"""Data Package descriptors, which are passed between steps as plain dicts."""

import base64
import copy
import datetime
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any
lazy from uuid import UUID

lazy import isodate

from streamdag.errors import DataError, format_suggestion, format_value
from streamdag.model.storage_types import JSON_NULL, STORAGE_TYPE

type Descriptor = dict[str, Any]
# A parameter with this annotation is checked for unknown field types and misspelled properties.
type FieldProperties = dict[str, Any]

STREAMING = "dpp:streaming"
STREAMED_FROM = "dpp:streamedFrom"
# On a resource: its address as written in the spec, and the resolved location. Only the address is published.
ADDRESS = "streamdag:address"
# In a published schema: its foreign keys to the tables of other pipelines.
EXTERNAL_FOREIGN_KEYS = "streamdag:foreignKeys"
# On a published package: the instance that owns it, unless that is the default instance.
INSTANCE = "streamdag:instance"
# On a published package: its tables of rejected rows.
REJECTED = "streamdag:rejected"
# On a field: the properties that were inferred rather than declared, and the four flags below. It is never published.
INFERRED = "streamdag:inferred"
SPACE_SEPARATED = "spaced"  # a dump writes the datetime with a space in place of the T
FORCED_STRING = "forced"  # the field is a string because type inference was disabled
UNTYPED = "untyped"  # the field's cells were selected from text for which no type was inferred
DOT_GROUPED = "grouped"  # the string field has cells such as 1.200, in a file with a decimal comma
_INFERENCE_FLAGS = {SPACE_SEPARATED, FORCED_STRING, UNTYPED, DOT_GROUPED}
# On a field: its source distinguishes null from '', so the default `missingValues` does not apply.
PRESERVES_EMPTY_STRINGS = "streamdag:keepsEmptyStrings"
# On a resource: the tables of its source package that were 'omitted' or 'truncated'. It is never published.
ABSENT_PARENTS = "streamdag:absentParents"
# The field properties that define how values are formatted as text.
FORMAT_PROPERTIES = ("format", "decimalChar", "groupChar", "bareNumber", "trueValues", "falseValues")
DOT_GROUPED_NUMBER = frozendict(type="number", decimalChar=",", groupChar=".")

FIELD_TYPE_NAMES = (
    *("string", "integer", "number", "boolean", "date", "datetime", "time", "year", "yearmonth"),
    *("duration", "array", "list", "object", "geopoint", "geojson", "any"),
)
NUMERIC_TYPES = {"integer", "number", "year"}
# `json` cannot encode a Decimal, so each is encoded as a string with this prefix, and unquoted afterwards.
_DECIMAL_MARKER = os.urandom(12).hex()
_FIELD_PROPERTY_TYPES: dict[str, type] = {
    **dict.fromkeys(("format", "decimalChar", "groupChar"), str),
    **dict.fromkeys(("trueValues", "falseValues", "missingValues"), list),
    "constraints": dict,
}


def get_streamed_resources(package: Descriptor) -> list[Descriptor]:
    """Return the resources whose rows follow the descriptor in the stream, in order."""
    return [resource for resource in package.get("resources", []) if resource.get(STREAMING)]


def find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def resolve_name_case(name: str, names: Collection[str]) -> str:
    """Return the only item of `names` that equals `name` ignoring case, or else `name`."""
    matches = [name] if name in names else [candidate for candidate in names if candidate.casefold() == name.casefold()]
    return matches[0] if len(matches) == 1 else name


def create_inferred_field(name: str, inferred: Descriptor) -> Descriptor:
    """Return the descriptor of a field whose type and format properties, `inferred`, come from inference."""
    return {"name": name, "format": "default", **inferred, INFERRED: inferred}


def clear_inferred_properties(field: Descriptor) -> None:
    """Mark `field` as declared, and remove its inferred format properties."""
    for key, value in field.pop(INFERRED, {}).items():
        if key != "type" and field.get(key) == value:
            del field[key]


def declare_field_properties(field: Descriptor, properties: Descriptor) -> Descriptor:
    """Set a spec's `properties` on `field`, and remove the inferred properties that they contradict."""
    inferred = field.get(INFERRED, {})
    if properties.get("type", field.get("type")) != field.get("type"):
        is_grouped = DOT_GROUPED in inferred and properties.keys().isdisjoint(("decimalChar", "groupChar"))
        for key in (INFERRED, STORAGE_TYPE, *FORMAT_PROPERTIES):
            field.pop(key, None)
        if is_grouped and properties["type"] == "number":
            field.update({**DOT_GROUPED_NUMBER, INFERRED: dict(DOT_GROUPED_NUMBER)})
    elif properties.keys() & FORMAT_PROPERTIES:
        clear_inferred_properties(field)
    elif "type" in properties and inferred.keys() - _INFERENCE_FLAGS == {"type"}:
        del field[INFERRED]
    field.update(copy.deepcopy(properties))
    field.setdefault("format", "default")
    return field


def normalize_descriptor(package: Any) -> None:
    """Validate a step's output descriptor `package`, and remove the inferred properties that the step overrode."""
    _require(isinstance(package, dict), f"it must be a dict, not {format_value(package)}")
    resources = package.setdefault("resources", [])
    _require(isinstance(resources, list), "'resources' must be a list")
    for position, resource in enumerate(resources, 1):
        _require(_has_name(resource), f"resource {position} has no name")
        if resource.get(STREAMING):
            normalize_schema(resource.get("schema"), f"resource {resource['name']!r}")
    try:
        to_json(package)
    except (TypeError, ValueError) as error:
        _require(False, str(error))


def normalize_schema(schema: Any, location: str) -> None:
    """Do the same for one resource's `schema`. `location` names the resource in errors."""
    has_fields = isinstance(schema, dict) and isinstance(schema.get("fields"), list)
    _require(has_fields, f"{location} has no schema with fields")
    _require(isinstance(schema.get("missingValues", []), list), f"{location}: 'missingValues' must be a list")
    for position, field in enumerate(schema["fields"], 1):
        _require(_has_name(field), f"{location}: field {position} has no name")
        field_type = field.get("type", "string")
        field_location = f"{location}, field {field['name']!r}"
        if field_type not in FIELD_TYPE_NAMES:
            suggestion = format_suggestion(field_type, FIELD_TYPE_NAMES)
            _require(False, f"{field_location}: there is no type {format_value(field_type)}. {suggestion}")
        for key in field.keys() & _FIELD_PROPERTY_TYPES.keys():
            expected = _FIELD_PROPERTY_TYPES[key]
            _require(isinstance(field[key], expected), f"{field_location}: {key!r} must be a {expected.__name__}")
        if INFERRED in field and field[INFERRED]["type"] != field_type:
            clear_inferred_properties(field)


def _has_name(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str) and item["name"] != ""


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise DataError(f"The descriptor is not valid: {reason}", code="invalid-descriptor")


def to_json(value: Any, **options: Any) -> str:
    """Serialize a descriptor, stats or a nested cell, which may contain dates and decimals."""
    serialize: Callable[[Any], str] = partial(
        json.dumps, default=_encode_json_value, **{"ensure_ascii": False, **options}
    )
    try:
        text = serialize(value)
    except TypeError:  # YAML produces keys such as 2018, which cannot be sorted together with strings
        text = serialize(json.loads(json.dumps(value, default=_encode_json_value)))
    return re.sub(f'"{_DECIMAL_MARKER}(.*?)"', r"\1", text) if _DECIMAL_MARKER in text else text


def to_json_compatible(stats: dict[Any, Any]) -> Any:
    """Return `stats` with only JSON values, which any process can decode and any store can hold."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): convert(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(convert, value))
        try:
            return json.loads(to_json(value, allow_nan=False))
        except TypeError, ValueError:
            return str(value)

    return convert(stats)


def _encode_json_value(value: Any) -> Any:
    if value is JSON_NULL:
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{_DECIMAL_MARKER}{value}" if value.is_finite() else float(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, datetime.timedelta) or type(value).__module__ == "isodate.duration":
        return isodate.duration_isoformat(value)
    raise TypeError(f"{format_value(value)} is a {type(value).__name__}, which cannot be serialized as JSON")
