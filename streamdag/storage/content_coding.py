"""Decoding the `Content-Encoding` of an HTTP body. An incomplete, corrupt or unknown coding is an error."""

import io
import tempfile
import zlib
from collections.abc import Buffer, Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any
lazy from compression import zstd

lazy import pyarrow as pa

from streamdag.errors import ConnectionFailedError, DataError
from streamdag.storage.decompression_limit import validate_decompressed_size

# A server may derive its ETag from the coding, so a change here makes the URLs of such a server dirty.
ACCEPTED_CODINGS = "gzip, deflate, zstd"
GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20
_READ_BYTES = 1 << 16  # zlib copies the unused input at the end of each gzip member
_GZIP_WINDOW_BITS = zlib.MAX_WBITS | 16
_MAX_CODINGS = 4
_IDENTITY_CODINGS = ("", "identity", "none", "binary", "7bit", "8bit", "text", "plain", "aws-chunked")
_GZIP_PADDING = b"\0\t\n\r "  # such as the line end that a script prints after its output


class IncompleteBodyError(ConnectionFailedError):
    """The body is truncated or corrupt. A retry may receive it intact."""

    code = "incomplete-body"


class _ChunkReader(io.RawIOBase):
    """A readable file over an iterable of bytes."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer).cast("B")
        self._pending = self._pending or memoryview(next(self._chunks, b""))
        size = min(len(target), len(self._pending))
        target[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size


def parse_codings(header: str, name: str) -> list[str]:
    """Return the codings of a `Content-Encoding` header, in the order in which the server applied them."""
    tokens = (token.strip().lower().removeprefix("x-") for token in header.split(","))
    codings = [token for token in tokens if not _is_identity_coding(token)]
    if len(codings) > _MAX_CODINGS or not _DECODERS.keys() >= set(codings):
        raise DataError(
            f"{name} has the Content-Encoding {header!r}. "
            f"streamdag decodes up to {_MAX_CODINGS} of {', '.join(_DECODERS)}. Download and decode the file first.",
            code="unsupported",
        )
    return codings


def _is_identity_coding(token: str) -> bool:
    """Object stores echo whatever the uploader set, which is often a character set or a media type."""
    if token in _IDENTITY_CODINGS or "/" in token:
        return True
    try:
        "a".encode(token.removeprefix("charset="))
    except LookupError, ValueError:
        return False
    return True


def decode_body(chunks: Iterable[bytes], codings: Sequence[str], name: str) -> Iterator[bytes]:
    """Yield the decoded body in chunks of bounded size. Its total size has the limit of any compressed file."""
    encoded_size = 0

    def count_encoded_bytes() -> Iterator[bytes]:
        nonlocal encoded_size
        for chunk in chunks:
            encoded_size += len(chunk)
            yield chunk

    def decode_coding(encoded_chunks: Iterable[bytes], coding: str) -> Iterator[bytes]:
        decoded_size = 0
        reader = io.BufferedReader(_ChunkReader(encoded_chunks), _CHUNK_BYTES)
        try:
            if not reader.peek(1):
                raise EOFError
            for chunk in filter(None, _DECODERS[coding](reader)):
                decoded_size += len(chunk)
                validate_decompressed_size(decoded_size, encoded_size, name)
                yield chunk
        except EOFError, OSError, zlib.error, zstd.ZstdError:
            raise IncompleteBodyError(
                f"{name} could not be read: its {coding} coding is truncated or corrupt."
            ) from None

    decoded_chunks = count_encoded_bytes()
    for coding in reversed(codings):
        decoded_chunks = decode_coding(decoded_chunks, coding)
    return decoded_chunks


def decode_gzip_file(chunks: Iterable[bytes], codings: Sequence[str], name: str) -> Iterator[bytes]:
    """Like `decode_body`, for a .gz file. Many servers report the file's own compression as its coding."""
    if not codings or codings[0] != "gzip":
        yield from decode_body(chunks, codings, name)
        return
    with tempfile.TemporaryFile() as file:
        file.writelines(decode_body(chunks, codings[1:], name))
        file.seek(0)
        decoded_chunks = decode_body(_read_chunks(file), codings[:1], name)
        first_chunk = next(decoded_chunks, b"")
        if first_chunk.startswith(GZIP_MAGIC):  # the server did compress the file again
            yield from chain([first_chunk], decoded_chunks)
            return
        for _ in decoded_chunks:  # verifies that it is complete
            pass
        file.seek(0)
        yield from _read_chunks(file)


def _read_chunks(file: Any) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def _inflate(data: bytes, reader: io.BufferedReader[_ChunkReader], window_bits: int) -> Generator[bytes, None, bytes]:
    """Decode one stream that starts with `data` and continues in `reader`. Return the bytes read past its end."""
    decompressor = zlib.decompressobj(window_bits)
    while True:
        yield (chunk := decompressor.decompress(data, _CHUNK_BYTES))
        if decompressor.eof:
            return decompressor.unused_data
        if not (data or chunk):
            raise EOFError
        data = decompressor.unconsumed_tail or reader.read(_READ_BYTES)


def _decode_gzip(reader: io.BufferedReader[_ChunkReader]) -> Iterator[bytes]:
    data = yield from _inflate(reader.read(_READ_BYTES), reader, _GZIP_WINDOW_BITS)
    while data := data or reader.read(_READ_BYTES):
        if data := data.lstrip(_GZIP_PADDING):
            data = yield from _inflate(data, reader, _GZIP_WINDOW_BITS)


def _decode_deflate(reader: io.BufferedReader[_ChunkReader]) -> Iterator[bytes]:
    """Decode a deflate stream, with or without zlib's wrapper. The standard requires it, but some servers omit it."""
    data = reader.read(2)
    has_wrapper = data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data) % 31 == 0
    unused_data = yield from _inflate(data, reader, zlib.MAX_WBITS if has_wrapper else -zlib.MAX_WBITS)
    if unused_data or reader.read(1):
        raise zlib.error


_DECODERS: dict[str, Callable[[Any], Iterator[bytes]]] = {
    "gzip": _decode_gzip,
    "deflate": _decode_deflate,
    "zstd": lambda reader: _read_chunks(zstd.ZstdFile(reader)),
    # Never requested, as it needs pyarrow; but an object store sends the coding that a file was uploaded with.
    "br": lambda reader: _read_chunks(pa.CompressedInputStream(reader, "brotli")),
}
