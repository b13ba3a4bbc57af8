"""An encoder for each HTTP content coding."""

import gzip
import zlib
from compression import zstd

import pyarrow as pa

ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstd.compress,
    "br": lambda data: pa.compress(data, "brotli", asbytes=True),
}
