"""The raw record of a connection, a dataflow or a schema hint, and the parsing of its settings.

Nested and flat records are equivalent: `source: {table: x}` equals `source_table: x`. Lists and mappings may be JSON.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple, Self
from uuid import UUID

from streamdag.errors import StreamdagError, format_suggestion
from streamdag.model.config.diagnostics import (
    KeyPath,
    describe_invalid_choice,
    describe_invalid_type,
    describe_unknown_key,
    find_intended_key,
)
from streamdag.model.descriptor import find_duplicates
from streamdag.model.extension_keys import is_extension_key

_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)
# Comments and audit columns, which any record may have.
_IGNORED_KEYS = frozenset(
    {"description", "note", "notes", "comment", "comments", "remarks", "workspace_id", "version"}
    | {"created_at", "created_by", "updated_at", "updated_by"}
)


class MetadataError(StreamdagError):
    """Metadata is unavailable or invalid."""

    code = "invalid-metadata"

    def copy(self) -> Self:
        """Return an equal error without a traceback. A cached error is raised as a copy, as threads share it."""
        return type(self)(*self.args, code=self.code)


class UnsupportedError(MetadataError):
    """A record uses a feature that streamdag does not support."""

    code = "unsupported"


class WatermarkError(MetadataError):
    """A provider's watermark is invalid, or could not be read or written."""

    code = "invalid-provider-watermark"


@contextmanager
def convert_errors(error_class: type[MetadataError]) -> Iterator[None]:
    """Raise each StreamdagError of the block as `error_class`, with the same message and code."""
    try:
        yield
    except StreamdagError as error:
        raise error_class(str(error), code=error.code) from None


class SettingError(Exception):
    """An invalid setting at `key_path` in a record. `Record.locate_errors` converts it to `error_class`."""

    error_class = MetadataError

    def __init__(self, key_path: KeyPath, message: str, code: str = "invalid-value") -> None:
        self.key_path = key_path
        self.message = message
        self.code = code


class UnsupportedSettingError(SettingError):
    error_class = UnsupportedError


class UnreadableValue(NamedTuple):
    """A placeholder for a value such as a cell with #REF!, so that only the record that contains it is invalid."""

    message: str


class Record(NamedTuple):
    values: Any
    # Returns the source location, such as a file and line, of a key path in `values`.
    locate: Callable[[KeyPath], str] = lambda key_path: ".".join(map(str, ("metadata", *key_path)))
    base_path: KeyPath = ()  # of the part of `values` that this record represents

    def format_location(self, key_path: KeyPath = ()) -> str:
        """Return the source location of `key_path`, which is in the nested form even if the record is flat."""
        return self.locate(_resolve_key_path(self.values, (*self.base_path, *key_path)))

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Raise each SettingError of the block as a MetadataError that starts with its source location."""
        try:
            yield
        except SettingError as error:
            message = f"{self.format_location(error.key_path)}: {error.message}"
            raise error.error_class(message, code=error.code) from None


def _resolve_key_path(values: Any, key_path: KeyPath) -> KeyPath:
    """Return the actual keys in `values`, which may be flat or not normalized, for the nested `key_path`."""
    if isinstance(values, list) and key_path and isinstance(key_path[0], int) and key_path[0] < len(values):
        return (key_path[0], *_resolve_key_path(values[key_path[0]], key_path[1:]))
    if not key_path or not isinstance(values, dict):
        return ()
    actual_keys = {normalize_key(key): key for key in values}
    for length in range(len(key_path), 0, -1):
        if (flat_key := "_".join(map(str, key_path[:length]))) in actual_keys:
            key = actual_keys[flat_key]
            return (key, *_resolve_key_path(values[key], key_path[length:]))
    return ("_".join(map(str, key_path)),)  # a blank cell is absent from `values`, but has a column


@lru_cache(4096)
def normalize_key(name: object) -> str:
    """Return `name` in snake case: `Source Table` becomes `source_table`."""
    return re.sub(r"[\s_-]+", "_", str(name).strip()).casefold()


class SettingsReader:
    """Consumes the keys of a mapping one at a time, so that `reject_unknown_keys` can report the remaining ones."""

    def __init__(self, values: Any, key_path: KeyPath = ()) -> None:
        self.key_path = key_path
        self._known_keys: list[str] = []
        mapping = _parse_value(parse_mapping, values, key_path) if values is not None else {}
        self._remaining = {normalize_key(key): value for key, value in mapping.items()}
        if len(self._remaining) < len(mapping):
            duplicate = find_duplicates(map(normalize_key, mapping))[0]
            raise SettingError((*key_path, duplicate), f"The key {duplicate!r} is duplicated.", "duplicate-key")

    def __contains__(self, key: str) -> bool:
        return key in self._remaining

    def get[Value](self, key: str, parse: Callable[[Any], Value]) -> Value | None:
        """Consume `key` and return its parsed value, or None if it is absent or blank."""
        self._known_keys.append(key)
        value = self._remaining.pop(key, None)
        return None if _is_blank(value) else _parse_value(parse, value, (*self.key_path, key))

    def get_options(self, parsers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
        """Consume the keys of `parsers`, and return the parsed values of those that are set."""
        return {key: value for key, parse in parsers.items() if (value := self.get(key, parse)) is not None}

    def has_value(self, key: str, value: Any) -> bool:
        """Return whether `key` equals `value`. Unlike `get`, this distinguishes a blank value from an absent key."""
        return key in self._remaining and self._remaining[key] == value

    def require[Value](self, key: str, parse: Callable[[Any], Value]) -> Value:
        if (value := self.get(key, parse)) is None:
            raise self.build_missing_error(key)
        return value

    def build_missing_error(self, key: str) -> SettingError:
        for name in self._remaining:
            if find_intended_key(name, [key], 0.85):
                return SettingError((*self.key_path, name), describe_unknown_key(name, [key]), "unknown-key")
        key_path = (*self.key_path, key)
        return SettingError(key_path, f"{_format_key_path(key_path)} is missing.", "missing-key")

    def get_section(self, key: str) -> SettingsReader:
        """Consume the mapping under `key`, and the flat keys with the prefix `key_`, which override its items."""
        self._known_keys.append(key)
        mapping = self._remaining.pop(key, None)
        section = SettingsReader(None if _is_blank(mapping) else mapping, (*self.key_path, key))
        prefix = f"{key}_"
        for flat_key in [name for name in self._remaining if name.startswith(prefix)]:
            if not _is_blank(value := self._remaining.pop(flat_key)):
                section._remaining[flat_key.removeprefix(prefix)] = value
        return section

    def iterate_sections(self, key: str, shorthand_key: str | None = None) -> Iterator[SettingsReader]:
        """Yield a reader for each mapping in the list under `key`. A scalar item is the value of `shorthand_key`."""
        for index, item in enumerate(self.get(key, parse_list) or ()):
            is_shorthand = shorthand_key and not isinstance(item, dict)
            yield SettingsReader({shorthand_key: item} if is_shorthand else item, (*self.key_path, key, index))

    def get_remaining(self) -> dict[str, Any]:
        return {key: value for key, value in self._remaining.items() if not _is_blank(value)}

    def reject_unknown_keys(self) -> None:
        unknown_keys = [key for key in self.get_remaining() if key not in _IGNORED_KEYS and not is_extension_key(key)]
        if not unknown_keys:
            return
        key = unknown_keys[0]
        advice = format_suggestion(key, dict.fromkeys(self._known_keys)) if self._known_keys else "Remove it."
        # Other tools extend the nested mappings. An unknown top-level key is more likely a misspelled column.
        is_misspelling = not self.key_path or find_intended_key(key, self._known_keys, 0.75)
        error_class = SettingError if is_misspelling else UnsupportedSettingError
        key_path = (*self.key_path, key)
        message = f"The setting {_format_key_path(key_path)} is not supported here. {advice}"
        raise error_class(key_path, message, "unknown-key")


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip(" "))


def _format_key_path(key_path: KeyPath) -> str:
    return repr(".".join(key for key in key_path if isinstance(key, str))) if key_path else "The record"


def _parse_value[Value](parse: Callable[[Any], Value], value: Any, key_path: KeyPath) -> Value:
    """Call `parse`. The message of its ValueError is a predicate, whose subject is `key_path`."""
    try:
        if isinstance(value, UnreadableValue):
            raise ValueError(value.message)
        return parse(value)
    except ValueError as error:
        raise SettingError(key_path, f"{_format_key_path(key_path)} {error}") from None


def parse_text(value: Any) -> str:
    """Accept numbers too, as YAML and Excel convert a name such as 2024. Errors omit `value`, a possible password."""
    if isinstance(value, bool) or not isinstance(value, str | int | float | date | UUID):
        raise ValueError("must be a string. Put it in quotes.")
    text = str(value).strip()
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("contains a NUL character or an unpaired surrogate.")
    return text


def parse_boolean(value: Any) -> bool:
    if (result := _BOOLEANS.get(str(value).strip().casefold())) is None:
        raise ValueError(describe_invalid_type(value, "true or false"))
    return result


def parse_integer(value: Any) -> int:
    if not (match := re.fullmatch(r"(-?[0-9]{1,18})(?:\.0*)?", str(value).strip())):
        raise ValueError(describe_invalid_type(value, "an integer"))
    return int(match[1])


def parse_non_negative_number(value: Any) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(?:\.[0-9]*)?", str(value).strip()):
        raise ValueError(describe_invalid_type(value, "a non-negative number"))
    return float(value)


def build_choice_parser(choices: Sequence[str]) -> Callable[[Any], str]:
    def parse_choice(value: Any) -> str:
        if (choice := normalize_key(parse_text(value))) not in choices:
            raise ValueError(describe_invalid_choice(value, choices))
        return choice

    return parse_choice


def parse_mapping(value: Any) -> dict[Any, Any]:
    value = _parse_json(value) if isinstance(value, str) else value
    if not isinstance(value, Mapping | None):
        raise ValueError("must be a mapping.")
    return dict(value or {})


def parse_list(value: Any) -> list[Any]:
    """Accept a list, JSON text, text separated by commas or line breaks, or a single item."""
    if isinstance(value, str) and re.match(r"\s*([\[{]|null\s*$)", value):
        value = _parse_json(value) or []
    if isinstance(value, str):
        return [item for item in re.split(r"[,\n]", value) if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_names(value: Any) -> list[str]:
    return list(map(parse_text, parse_list(value)))


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text.strip())
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error.msg}, at character {error.pos + 1}.") from None
    except RecursionError:
        raise ValueError("is nested too deeply.") from None
