"""Decompression of files and zip members to a temporary directory, within a size limit."""

import bz2
import gzip
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from streamdag.errors import DataError, NotFoundError, format_suggestion
from streamdag.storage.decompression_limit import validate_decompressed_size

DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


def decompress_file(path: Path, name: str, compression: str, output_directory: Path) -> Path:
    with _translate_errors(name), DECOMPRESSORS[compression](path) as file:
        return _copy_within_limit(file, path, name, output_directory)


def list_zip_members(path: Path, name: str) -> list[str]:
    """Return the names of the files in a zip archive, except hidden files and macOS metadata."""
    with open_zip(path, name) as archive:
        names = [member.filename for member in archive.infolist() if not member.is_dir()]
    return [name for name in names if not name.startswith("__MACOSX/") and not Path(name).name.startswith(".")]


def extract_zip_member(path: Path, name: str, member: str, output_directory: Path) -> Path:
    with open_zip(path, name) as archive:
        if member not in archive.namelist():
            raise NotFoundError(
                f"{name} has no member {member}. {format_suggestion(member, list_zip_members(path, name))}"
            )
        with archive.open(member) as file:
            return _copy_within_limit(file, path, name, output_directory)


@contextmanager
def open_zip(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    with _translate_errors(name), zipfile.ZipFile(path) as archive:
        validate_decompressed_size(sum(member.file_size for member in archive.infolist()), path.stat().st_size, name)
        yield archive


def _copy_within_limit(file: IO[bytes], compressed_path: Path, name: str, output_directory: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=output_directory, prefix="decompressed-", delete=False) as output:
        while data := file.read(1 << 22):
            validate_decompressed_size(output.tell() + len(data), compressed_path.stat().st_size, name)
            output.write(data)
    return Path(output.name)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError) as error:
        if getattr(error, "errno", None):  # an I/O error, rather than corrupt content
            raise
        raise DataError(f"{name} cannot be decompressed: {error}.", code="corrupt-file") from None
