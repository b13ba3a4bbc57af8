"""JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any

import polars as pl

from streamdag.columnar.types.structured import parse_json_number
from streamdag.errors import DataError
from streamdag.formats.json.escapes import build_surrogate_error
from streamdag.formats.json.flat_objects import parse_flat_objects
from streamdag.formats.json.rows import build_json_table
from streamdag.formats.table import DEPTH_LIMIT_MESSAGE, END_OF_BLOCK, ReadRequest, Table
from streamdag.formats.text_file import TextFile
from streamdag.process.thread_map import WORKER_THREAD_COUNT, map_in_threads
from streamdag.storage.resolver import LocalFile

ALSO = ("ndjson",)
_MIN_FRAME_BYTES = 2000  # a smaller block is faster to parse line by line


def read(source: LocalFile, request: ReadRequest) -> Iterator[Table]:
    file = TextFile(source, request.encoding, request.block_bytes)
    yield build_json_table(source.name, _parse_items(file), request)


def _parse_block(block: bytes) -> tuple[bytes, pl.DataFrame | None]:
    return block, parse_flat_objects(block) if len(block) > _MIN_FRAME_BYTES else None


def _parse_items(file: TextFile) -> Iterator[Any]:
    decode = json.JSONDecoder(parse_float=parse_json_number).decode
    line_number = 0
    for block, frame in map_in_threads(_parse_block, file.read_blocks(), WORKER_THREAD_COUNT):
        if frame is not None:
            yield frame
            line_number += frame.height
            continue
        for line in file.split_lines(block, line_number + 1):
            line_number += 1
            try:
                if line and not line.isspace():
                    item = decode(line)
                    if "\\ud" in line or "\\uD" in line:  # encoding fails on an unpaired surrogate
                        json.dumps(item, ensure_ascii=False, default=str).encode()
                    yield item
            except UnicodeError:
                raise build_surrogate_error(file.name, line_number) from None
            except (ValueError, ArithmeticError, RecursionError) as error:
                cause = DEPTH_LIMIT_MESSAGE if isinstance(error, RecursionError) else getattr(error, "msg", error)
                is_array = line_number == 1 and line.startswith("[")
                hint = " If the file is one array, set `format: json`." if is_array else ""
                message = f"{file.name}, line {line_number}: this is not valid JSON: {cause}.{hint}"
                raise DataError(message, code="invalid-json") from None
        yield END_OF_BLOCK
