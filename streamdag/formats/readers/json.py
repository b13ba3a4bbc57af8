"""A JSON array of objects or of arrays, read as a stream."""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

lazy import ijson

from streamdag.errors import DataError, format_list
from streamdag.formats.json.escapes import SurrogateValidator
from streamdag.formats.json.nesting import NestingValidator
from streamdag.formats.json.rows import build_json_table
from streamdag.formats.table import END_OF_BLOCK, ReadRequest, Table
from streamdag.formats.text_file import ENCODING_HINT, TextFile
from streamdag.storage.resolver import LocalFile

_MAX_HINT_EVENTS = 100_000  # the parser events that are searched for arrays to suggest


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    file = TextFile(source, request.encoding, request.block_bytes)
    items = _parse_items(file, request.options.get("property") or "", request.block_bytes)
    yield build_json_table(source.name, items, request)


class _ValidatingStream:
    """The file as UTF-8 bytes for ijson. Each block is validated before ijson parses it."""

    def __init__(self, file: TextFile) -> None:
        self._text = file.path.open(encoding=file.codec, newline="")
        self._surrogate_validator = SurrogateValidator(file.name)
        self._nesting_validator = NestingValidator(file.name)
        self.byte_count = 0

    def read(self, size: int) -> bytes:
        text = self._text.read(size)
        self._surrogate_validator.validate_block(text)
        block = text.encode()
        self._nesting_validator.validate_block(block)
        self.byte_count += len(block)
        return block

    def close(self) -> None:
        self._text.close()


def _parse_items(file: TextFile, array_path: str, block_bytes: int) -> Iterator[Any]:
    """Yield the items of the array at the dotted `array_path`, and `END_OF_BLOCK` after each `block_bytes`."""
    try:
        _validate_array_path(file, array_path)
        with closing(_ValidatingStream(file)) as stream:
            block_end = block_bytes
            for item in ijson.items(stream, f"{array_path}.item" if array_path else "item"):
                yield item
                if stream.byte_count > block_end:
                    yield END_OF_BLOCK
                    block_end = stream.byte_count + block_bytes
    except UnicodeError:
        raise DataError(f"{file.name} is not {file.encoding} text. {ENCODING_HINT}", code="invalid-encoding") from None
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        cause = " ".join(line.strip() for line in str(error).splitlines()[:2])
        hint = " If it has a value on each line, set `format: jsonl`." if "trailing" in cause else ""
        raise DataError(f"{file.name} is not valid JSON: {cause}{hint}", code="invalid-json") from None


def _validate_array_path(file: TextFile, array_path: str) -> None:
    """Raise unless `array_path` is an array. ijson gives its items the same path as an object's key "item"."""
    with closing(_ValidatingStream(file)) as stream:
        if next((event for path, event, _ in ijson.parse(stream) if path == array_path), None) == "start_array":
            return
    with closing(_ValidatingStream(file)) as stream:
        events = islice(ijson.parse(stream), _MAX_HINT_EVENTS)
        array_paths = dict.fromkeys(path for path, event, _ in events if event == "start_array")
    if array_paths:
        hint = f"It has arrays at {format_list(array_paths)}: name one with `property`."
    else:
        hint = "If it is JSON Lines, set `format: jsonl`."
    location = f" at {array_path!r}" if array_path else ""
    raise DataError(f"{file.name} has no array of rows{location}. {hint}", code="missing-array")
