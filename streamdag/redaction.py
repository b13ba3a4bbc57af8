"""The registry of known secret values, and the one function that redacts them from structured data.

This module uses no heuristics: `storage/credentials.py` registers each value where it is read.
"""

import base64
import json
import operator
import os
import re
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, quote_plus

MASK = "***"
_ELLIPSES = ("…", "...")
_MIN_FRAGMENT_LENGTH = 6
_ANCHOR_LENGTH = _MIN_FRAGMENT_LENGTH
_MIN_BASE64_LENGTH = 8
_MAX_ESCAPE_DEPTH = 3  # an exception shows the repr of a list that holds the repr of a JSON body


class Secret(NamedTuple):
    value: str
    replacement: str = MASK
    # It could be ordinary text. It matches only as a whole word in a message, and as a whole string in metadata.
    is_common: bool = False
    applies_to_metadata: bool = True
    variable: str | None = None  # the environment variable that contains it
    # A string that user code built around a common secret. Its replacement is that string, redacted.
    is_derived: bool = False


class SecretExchange(Protocol):
    """Shares newly registered secrets with the other processes of a run."""

    def publish(self, secret: Secret) -> None: ...

    def receive(self) -> Iterable[Secret]: ...


class _Match(NamedTuple):
    start: int
    end: int
    replacement: str


class SecretRegistry:
    """The secrets that this process knows. A forked child inherits them."""

    def __init__(self) -> None:
        self.exchange: SecretExchange | None = None
        self.public_values: set[str] = set()  # never redacted, even if a secret has the same value
        self.read_values: set[str] = set()  # of the environment variables that this process has read
        self._encodings: dict[Secret, set[str]] = {}
        # An anchor is a few characters that every match of an encoding contains.
        self._encodings_by_anchor: dict[str, list[tuple[str, Secret]]] = {}
        self.reset_lock()

    def reset_lock(self) -> None:
        self._lock = threading.RLock()

    def add(self, secret: Secret) -> None:
        with self._lock:
            if self._index_secret(secret) and self.exchange:
                self.exchange.publish(secret)

    def list_secrets(self) -> list[Secret]:
        with self._lock:
            self._receive_secrets()
            return list(self._encodings)

    def list_variables(self) -> list[str]:
        """Return the names of the environment variables whose values are registered."""
        return sorted({secret.variable for secret in self.list_secrets() if secret.variable})

    def list_encodings(self) -> list[str]:
        """Return every encoding of every secret."""
        secrets = (secret for secret in self.list_secrets() if not secret.is_derived)
        return [encoding for secret in secrets for encoding in self._encodings[secret]]

    def find_candidates(self, text: str) -> set[tuple[str, Secret]]:
        """Return the encodings that may occur in `text`, whole or truncated, each with its secret."""
        with self._lock:
            self._receive_secrets()
            index = self._encodings_by_anchor
            if len(index) < len(text) * _ANCHOR_LENGTH:
                anchors = {anchor for anchor in index if anchor in text}
            else:  # planning redacts a short text for each pipeline, and knows the secrets of them all
                lengths = range(1, _ANCHOR_LENGTH + 1)
                anchors = {text[start : start + length] for start in range(len(text)) for length in lengths}
            entries = (entry for anchor in anchors for entry in index.get(anchor, ()))
            return {(encoding, secret) for encoding, secret in entries if secret.value not in self.public_values}

    def _receive_secrets(self) -> None:
        for secret in self.exchange.receive() if self.exchange else ():
            self._index_secret(secret)

    def _index_secret(self, secret: Secret) -> bool:
        """Return whether `secret` is new."""
        if not secret.value or secret in self._encodings:
            return False
        self._encodings[secret] = {secret.value} if secret.is_derived else _encode_secret(secret)
        for encoding in self._encodings[secret]:
            self._encodings_by_anchor.setdefault(encoding[-_ANCHOR_LENGTH:], []).append((encoding, secret))
            if secret.replacement == MASK:  # it is matched when truncated too
                self._encodings_by_anchor.setdefault(encoding[:_ANCHOR_LENGTH], []).append((encoding, secret))
        return True


registry = SecretRegistry()
os.register_at_fork(after_in_child=registry.reset_lock)


def redact[Value](value: Value, *, is_metadata: bool = False, public_values: Container[str] = ()) -> Value:
    """Return `value` with the known secrets replaced in each of its strings. Mappings and lists are searched too.

    Set `is_metadata` for users' own content, such as a descriptor, which a common value must not alter. Secrets
    in `public_values` are kept. If nothing is redacted, the result is `value` itself.
    """
    encodings = [
        (encoding, secret)
        for encoding, secret in registry.find_candidates("\n".join(iterate_strings(value)))
        if (secret.applies_to_metadata or not is_metadata) and secret.value not in public_values
    ]
    if not encodings:
        return value
    key_encodings = [(encoding, secret) for encoding, secret in encodings if not secret.is_common]
    redacted_value: Value = map_strings(
        value,
        lambda text: _redact_text(text, encodings, is_metadata),
        lambda key: _redact_text(key, key_encodings, is_metadata),
    )
    return redacted_value


def find_secret_texts(text: str) -> set[str]:
    """Return the encodings of known secrets that occur in `text`."""
    candidates = registry.find_candidates(text)
    return {encoding for encoding, secret in candidates if encoding in text and not secret.is_derived}


def register_derived_texts(texts: Iterable[str], source_text: str) -> None:
    """Register for redaction each of `texts` that contains, as a word, a common secret found in `source_text`."""
    encodings = [
        (encoding, secret)
        for encoding, secret in registry.find_candidates(source_text)
        if secret.is_common and not secret.is_derived and encoding in source_text
    ]
    for text in texts if encodings else ():
        if _redact_text(text, encodings, is_metadata=False) != text:
            registry.add(Secret(text, redact(text), is_common=True, is_derived=True))


def split_outside_secrets(data: bytes) -> tuple[bytes, bytes]:
    """Split the start of an unfinished log line so that no secret, complete or not, spans the two parts."""
    encodings = [encoding.encode(errors="backslashreplace") for encoding in registry.list_encodings()]
    index = max(0, len(data) - max(map(len, encodings), default=0))
    while index:
        starts = (
            data.find(encoding, max(0, index - len(encoding) + 1), index + len(encoding) - 1) for encoding in encodings
        )
        if (start := max(starts, default=-1)) < 0:
            break
        index = start
    return data[:index], data[index:]


def iterate_strings(value: Any) -> Iterator[str]:
    """Yield each string in `value`, the keys of mappings included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from iterate_strings(item)


def map_strings(value: Any, convert_text: Callable[[str], str], convert_key: Callable[[str], str] | None = None) -> Any:
    """Return a copy of `value` with its strings converted. A container in which nothing changes is not copied."""
    if isinstance(value, str):
        return convert_text(value)
    if isinstance(value, Mapping):
        mapping = {
            (convert_key or convert_text)(key) if isinstance(key, str) else key: map_strings(
                item, convert_text, convert_key
            )
            for key, item in value.items()
        }
        return value if mapping == value else mapping
    for container_type in (list, tuple, set, frozenset):
        if isinstance(value, container_type):
            items = container_type(map_strings(item, convert_text, convert_key) for item in value)
            return value if items == value else items
    return value


def _redact_text(text: str, encodings: list[tuple[str, Secret]], is_metadata: bool) -> str:
    matches = [match for encoding, secret in encodings for match in _find_matches(text, encoding, secret, is_metadata)]
    parts = []
    offset = 0
    # At each offset the longest match wins, and then a replacement that is more informative than the mask.
    matches.sort(key=lambda match: (match.start, -match.end, match.replacement == MASK, match.replacement))
    for start, end, replacement in matches:
        if start >= offset:
            parts += [text[offset:start], replacement]
        offset = max(offset, end)  # a match that overlaps the previous one extends it
    return "".join([*parts, text[offset:]]) if matches else text


def _find_matches(text: str, encoding: str, secret: Secret, is_metadata: bool) -> Iterator[_Match]:
    if secret.is_common and is_metadata:
        if text == encoding:
            yield _Match(0, len(text), secret.replacement)
        return
    for start in _find_offsets(text, encoding):
        end = start + len(encoding)
        if not (secret.is_common and re.search(r"\w", text[max(0, start - 1) : start] + text[end : end + 1])):
            yield _Match(start, end, _get_replacement(secret, is_metadata))
    if secret.replacement == MASK and not (secret.is_common or is_metadata):
        yield from _find_fragments(text, encoding)


def _get_replacement(secret: Secret, is_metadata: bool) -> str:
    """Return the text that replaces `secret`, itself redacted if it is a prefix of the secret's value.

    Such a prefix, for example a URL without its query, may contain another secret.
    """
    is_prefix = secret.value != secret.replacement and secret.value.startswith(secret.replacement)
    return redact(secret.replacement, is_metadata=is_metadata) if is_prefix else secret.replacement


def _find_fragments(text: str, encoding: str) -> Iterator[_Match]:
    """Find the start or the end of a secret that was truncated for display."""
    for start in _find_offsets(text, encoding[:_MIN_FRAGMENT_LENGTH]):
        end = start + _count_equal_characters(text[start : start + len(encoding)], encoding)
        ends_line = text[end : end + 1] in ("", "\n") and not text[start:end].isalpha()
        if ends_line or text.startswith(_ELLIPSES, end):
            yield _Match(start, end, MASK)
    suffix = encoding[-_MIN_FRAGMENT_LENGTH:]
    for offset in _find_offsets(text, suffix):
        end = offset + len(suffix)
        start = end - _count_equal_characters(reversed(text[max(0, end - len(encoding)) : end]), reversed(encoding))
        if text.endswith(_ELLIPSES, 0, start):
            yield _Match(start, end, MASK)


def _count_equal_characters(first: Iterable[str], second: Iterable[str]) -> int:
    """Return the length of the common prefix."""
    return sum(takewhile(bool, map(operator.eq, first, second, strict=False)))


def _find_offsets(text: str, substring: str) -> Iterator[int]:
    offset = text.find(substring)
    while offset >= 0:
        yield offset
        offset = text.find(substring, offset + 1)


def _encode_secret(secret: Secret) -> set[str]:
    """Return the value as URLs, `repr`, JSON and HTTP basic authentication write it."""
    data = secret.value.encode(errors="backslashreplace")
    percent_encodings = {quote(data), quote(data, safe=""), quote_plus(data)}
    percent_encodings |= {re.sub("%..", lambda escape: escape[0].lower(), text) for text in percent_encodings}
    escapes = {secret.value}
    new_escapes = {secret.value}
    for _ in range(_MAX_ESCAPE_DEPTH):
        new_escapes = {escape for text in new_escapes for escape in _escape_text(text)} - escapes
        escapes |= new_escapes
    encodings = percent_encodings | escapes
    if secret.replacement == MASK and len(data) >= _MIN_BASE64_LENGTH:
        # The length of the user name sets the alignment. The characters at both ends also depend on adjacent bytes.
        for padding, start in enumerate((0, 2, 3)):
            end = (padding + len(data)) * 8 // 6
            encodings.add(base64.b64encode(bytes(padding) + data).decode()[start:end])
    return encodings


def _escape_text(text: str) -> set[str]:
    json_text = json.dumps(text)[1:-1]
    return {
        text,
        repr(text)[1:-1],
        repr(f'{text}"')[1:-2],  # inside a string that has both quote characters
        ascii(text)[1:-1],
        repr(text.encode(errors="backslashreplace"))[2:-1],
        json_text,
        json_text.replace("/", r"\/"),
        json.dumps(text, ensure_ascii=False)[1:-1],
    }
