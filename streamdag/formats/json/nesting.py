"""A limit on the nesting of JSON text. ijson keeps the path of each open level, which takes quadratic memory."""

from itertools import accumulate

from streamdag.errors import DataError
from streamdag.formats.table import DEPTH_LIMIT_MESSAGE, MAX_DEPTH

_MAX_DOCUMENT_DEPTH = 2 * MAX_DEPTH  # the limit for a cell, plus the same for the path to it
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_TO_BRACKETS = bytes.maketrans(b"{}", b"[]")
_DEPTH_CHANGES = {ord("["): 1, ord("]"): -1}


class NestingValidator:
    """Validates consecutive blocks of one document."""

    def __init__(self, source_name: str) -> None:
        self._source_name = source_name
        self._depth = 0
        self._is_in_string = False
        self._open_escape = b""

    def validate_block(self, block: bytes) -> None:
        data = self._open_escape + block
        if b"\\" in data:
            data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._open_escape = b"\\" if data.endswith(b"\\") else b""
        # Removing adjacent quotes moves no bracket into or out of a string, and leaves few parts to split.
        parts = data.translate(_TO_BRACKETS, _OTHER_BYTES).replace(b'""', b"").split(b'"')
        brackets = b"".join(parts[int(self._is_in_string) :: 2])
        self._is_in_string ^= len(parts) % 2 == 0
        # Dropping the innermost pairs, such as flat rows, lowers the maximum by at most 1.
        changes = map(_DEPTH_CHANGES.__getitem__, brackets.replace(b"[]", b""))
        depths = list(accumulate(changes, initial=self._depth))
        self._depth = depths[-1]
        if max(depths) > _MAX_DOCUMENT_DEPTH:
            raise DataError(f"{self._source_name}: {DEPTH_LIMIT_MESSAGE}.", code="limit-exceeded")
