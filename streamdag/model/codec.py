"""Conversion between typed records and JSON values, driven by their annotations.

| Annotation | JSON value | Decoded as |
|---|---|---|
| dataclass | Object. An unknown key is ignored, and a missing key takes the field's default | The dataclass |
| `NamedTuple`, `tuple[...]`, `list[...]` | Array | That type |
| `Mapping[str, ...]`, `dict[str, ...]` | Object | `frozendict`, `dict` |
| `Enum` | Its value | The member |
| Any other, such as `str`, `Literal`, `TypedDict` or `Any` | Unchanged | Unchanged |

A converter is built on first use, so defining a record adds no work at start-up.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from operator import attrgetter
from types import NoneType
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints, overload

type _Converter = Callable[[Any], Any]


def encode_record(record: object, annotation: Any = None) -> Any:
    """Return `record` as a JSON value. `annotation` defaults to its class."""
    annotation = annotation or type(record)
    return _build_converter(annotation, True)(record)


@overload
def decode_record[Record](value: Any, annotation: type[Record]) -> Record: ...
@overload
def decode_record(value: Any, annotation: Any) -> Any: ...
def decode_record(value: Any, annotation: Any) -> Any:
    """Return the record of type `annotation` that the JSON `value` represents."""
    return _build_converter(annotation, False)(value)


def _pass_through(value: Any) -> Any:
    return value


@cache
def _build_converter(annotation: Any, is_encoding: bool) -> _Converter:
    if isinstance(annotation, TypeAliasType):
        return _build_converter(annotation.__value__, is_encoding)
    origin = get_origin(annotation)
    if origin is Union:
        return _build_union_converter(annotation, is_encoding)
    if origin in (Mapping, dict):
        mapping_type: Any = frozendict if origin is Mapping and not is_encoding else dict
        convert = _build_converter(get_args(annotation)[1], is_encoding)
        if convert is _pass_through:
            return mapping_type  # type: ignore[no-any-return]
        return lambda mapping: mapping_type({key: convert(value) for key, value in mapping.items()})
    if origin in (tuple, list):
        return _build_array_converter(list if is_encoding else origin, get_args(annotation), is_encoding)
    if not isinstance(annotation, type):
        return _pass_through
    if is_dataclass(annotation):
        return _build_dataclass_converter(annotation, is_encoding)
    if issubclass(annotation, Enum):
        return attrgetter("value") if is_encoding else annotation
    if hasattr(annotation, "_make"):
        item_types = tuple(get_type_hints(annotation).values())
        return _build_array_converter(list if is_encoding else annotation._make, item_types, is_encoding)
    return _pass_through


def _build_union_converter(annotation: Any, is_encoding: bool) -> _Converter:
    converters = {_build_converter(member, is_encoding) for member in get_args(annotation) if member is not NoneType}
    if len(converters) > 1:
        raise TypeError(f"{annotation} is ambiguous: a record can be in a union only with None.")
    convert = converters.pop()
    return convert if convert is _pass_through else lambda value: None if value is None else convert(value)


def _build_array_converter(create_array: _Converter, item_types: tuple[Any, ...], is_encoding: bool) -> _Converter:
    converters = [_build_converter(item_type, is_encoding) for item_type in item_types if item_type is not ...]
    if set(converters) == {_pass_through}:
        return create_array
    if len(converters) == 1:
        return lambda items: create_array(map(converters[0], items))
    return lambda items: create_array(convert(item) for convert, item in zip(converters, items, strict=True))


def _build_dataclass_converter(record_type: Any, is_encoding: bool) -> _Converter:
    annotations = get_type_hints(record_type)
    converters = {field.name: _build_converter(annotations[field.name], is_encoding) for field in fields(record_type)}
    if is_encoding:
        return lambda record: {name: convert(getattr(record, name)) for name, convert in converters.items()}
    names = converters.keys()
    nested = [(name, convert) for name, convert in converters.items() if convert is not _pass_through]

    def decode(value: dict[str, Any]) -> Any:
        arguments = value.copy() if value.keys() <= names else {name: value[name] for name in names & value.keys()}
        for name, convert in nested:
            if name in arguments:
                arguments[name] = convert(arguments[name])
        return record_type(**arguments)

    return decode
