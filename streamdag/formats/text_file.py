"""Reading a text file in blocks of whole lines, transcoded to UTF-8."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from streamdag.errors import DataError, SpecError
from streamdag.storage.resolver import LocalFile

MAX_ROW_BYTES = 32 << 20
ENCODING_HINT = "Set `encoding` to the file's encoding, such as cp1252 or utf-16."
UNDECODABLE = "\udcff"  # a lone surrogate: it never occurs in decoded text, and encoding it fails
_FIRST_BLOCK_BYTES = 64 << 10
_LINE_BREAK = re.compile(rb"[\r\n]")
codecs.register_error("streamdag-mark", lambda error: (UNDECODABLE, error.end))


def decode_block(block: bytes) -> str:
    """Decode `block` as UTF-8, with `UNDECODABLE` for each invalid sequence."""
    return block.decode("utf-8", "streamdag-mark")


def _read_to_line_end(file: BinaryIO, size: int) -> bytes:
    """Read `size` bytes and the rest of the line. It uses one read, because concatenating two would copy the block."""
    start = file.tell()
    file.seek(size, io.SEEK_CUR)
    size += len(file.readline(_FIRST_BLOCK_BYTES))
    file.seek(start)
    return file.read(size)


class TextFile:
    def __init__(self, source: LocalFile, encoding: str, block_bytes: int) -> None:
        self.path, self.name = source
        self._block_bytes = block_bytes
        try:
            "".encode(encoding)
            codec = codecs.lookup(encoding).name
        except LookupError:
            message = f"`encoding` is {encoding!r}, which is unknown. Common encodings are utf-8 and cp1252."
            raise SpecError(message, code="unknown-encoding") from None
        self.encoding = encoding
        self.is_unterminated = False  # whether the last pass found no line break at the end
        self.codec = "utf-8-sig" if codec == "utf-8" else codec

    def read_blocks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8 blocks that end at a line break. They are not validated before `decode_block`."""
        remainder = b""
        size = _FIRST_BLOCK_BYTES
        with self.path.open("rb") as file:
            read_block = self._create_block_reader(file)
            while data := read_block(size):
                data = remainder + data if remainder else data
                end = data.rfind(b"\n") + 1
                end = max(end, data.rfind(b"\r", end, -1) + 1)
                # Only the first line can be longer than one read.
                if len(data) > MAX_ROW_BYTES and not _LINE_BREAK.search(data, 0, MAX_ROW_BYTES + 1):
                    raise DataError(f"{self.name} has a line of over {MAX_ROW_BYTES:,} bytes.", code="limit-exceeded")
                block, remainder = data[:end], data[end:]
                size = self._block_bytes
                del data
                if block:
                    yield block
        self.is_unterminated = bool(remainder) and not remainder.endswith(b"\r")
        if remainder:
            yield remainder + b"\n"

    def _create_block_reader(self, file: BinaryIO) -> Callable[[int], bytes]:
        """Return a function that reads about `size` bytes as UTF-8, up to a line break if one is near."""
        if self.codec == "utf-8-sig":
            file.seek(3 if file.read(3) == codecs.BOM_UTF8 else 0)
            return partial(_read_to_line_end, file)
        text = io.TextIOWrapper(file, self.codec, "streamdag-mark", newline="")

        def read_block(size: int) -> bytes:
            try:
                return (text.read(size) + text.readline(_FIRST_BLOCK_BYTES)).encode("utf-8", "surrogatepass")
            except UnicodeError as error:
                message = f"{self.name} is not {self.encoding} text: {error}. Check `encoding`."
                raise DataError(message, code="invalid-encoding") from None

        return read_block

    def read_line_blocks(self) -> Iterator[tuple[int, list[str]]]:
        """Yield, for each block, the number of its first line and its lines without terminators."""
        first_line = 1
        for block in self.read_blocks():
            lines = self.split_lines(block, first_line)
            yield first_line, lines
            first_line += len(lines)

    def split_lines(self, block: bytes, first_line: int) -> list[str]:
        """Return the decoded lines of `block`, which starts at line `first_line` of the file."""
        text = decode_block(block).replace("\r\n", "\n").replace("\r", "\n")
        if (position := text.find(UNDECODABLE)) >= 0:
            raise self.build_encoding_error(first_line + text.count("\n", 0, position))
        return text.split("\n")[:-1]

    def build_encoding_error(self, line: int) -> DataError:
        message = f"{self.name}, line {line}: these bytes are not {self.encoding} text. {ENCODING_HINT}"
        return DataError(message, code="invalid-encoding")
