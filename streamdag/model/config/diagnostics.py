"""The errors that validation finds in any configuration, and the detection of misspelled keys."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from streamdag.errors import find_closest_match, format_suggestion, format_value
from streamdag.model.extension_keys import is_extension_key

type KeyPath = tuple[Any, ...]  # mapping keys and list indexes, from the root of a document

_MISSPELLING_CUTOFF = 0.76


class Diagnostic(NamedTuple):
    key_path: KeyPath
    code: str
    message: str


class Diagnostics:
    """Collects the results of one validation. With `rejects_unknown_keys`, an unknown key is an error."""

    def __init__(self, *, rejects_unknown_keys: bool = False) -> None:
        self.rejects_unknown_keys = rejects_unknown_keys
        self.errors: list[Diagnostic] = []
        self.unknown_keys: list[KeyPath] = []

    def add_error(self, key_path: KeyPath, code: str, message: str) -> None:
        self.errors.append(Diagnostic(key_path, code, message))

    def add_unknown_key_error(self, key_path: KeyPath, known_keys: Iterable[str]) -> None:
        self.add_error(key_path, "unknown-key", describe_unknown_key(key_path[-1], known_keys))

    def has_error_under(self, key_path: KeyPath) -> bool:
        return any(error.key_path[: len(key_path)] == key_path for error in self.errors)


def find_intended_key(key: object, known_keys: Collection[str], cutoff: float = _MISSPELLING_CUTOFF) -> str | None:
    """Return the known key of which `key` is a misspelling. An extension key, such as `x:title`, is never one."""
    if is_extension_key(key):
        return None
    anagram = next((name for name in known_keys if sorted(name) == sorted(str(key))), None)
    return anagram or find_closest_match(str(key), known_keys, cutoff)


def describe_unknown_key(key: object, known_keys: Iterable[str]) -> str:
    return f"Unknown key {key!r}. {format_suggestion(key, known_keys)}"


# These two return a predicate. The caller adds the subject, which is the key.


def describe_invalid_type(value: object, expected: str) -> str:
    return f"must be {expected}; got {'null' if value is None else format_value(value)}."


def describe_invalid_choice(value: object, choices: Iterable[object]) -> str:
    return f"cannot be {format_value(value)}. {format_suggestion(value, map(str, choices))}"
