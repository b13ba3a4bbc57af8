"""The limit on the decompressed size of files and HTTP bodies."""

from streamdag.errors import DataError

# The limit is the larger of `MIN_LIMIT_BYTES` and `MAX_RATIO` times the compressed size.
MIN_LIMIT_BYTES = 250_000_000
MAX_RATIO = 200


def validate_decompressed_size(decompressed_size: int, compressed_size: int, name: str) -> None:
    if decompressed_size > max(MIN_LIMIT_BYTES, MAX_RATIO * compressed_size):
        raise DataError(
            f"{name} decompresses to over {MAX_RATIO} times its size. If that is expected, decompress it first.",
            code="limit-exceeded",
        )
