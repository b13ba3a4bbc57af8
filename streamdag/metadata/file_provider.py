"""The provider of metadata from YAML, JSON or Excel files. It stores each watermark in a JSON file."""

import os
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from streamdag.errors import format_list
from streamdag.metadata.base import BaseMetadataProvider
from streamdag.metadata.documents import SECTIONS, Sections, read_document
from streamdag.metadata.records import MetadataError, Record, WatermarkError, convert_errors
lazy from streamdag.metadata.workbook import read_workbook

MAX_FILE_BYTES = 100_000_000
DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PathLike = str | os.PathLike[str]


class Platform(Protocol):
    """The storage of watermark files."""

    def file_exists(self, path: str) -> bool: ...

    def read_file(self, path: str) -> str: ...

    def write_file(self, path: str, content: str, *, overwrite: bool) -> None: ...


class _LocalPlatform:
    def file_exists(self, path: str) -> bool:
        try:
            os.lstat(path)
        except FileNotFoundError:  # any other error does not prove that the file is absent
            return False
        return True

    def read_file(self, path: str) -> str:
        return Path(path).read_text("utf-8-sig")

    def write_file(self, path: str, content: str, *, overwrite: bool) -> None:
        temporary_path = Path(path).with_name(f".{os.urandom(8).hex()}")
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("x", encoding="utf-8") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


class FileProvider(BaseMetadataProvider):
    """The section in `connections_path` or `schema_hints_path` replaces the same section of `config_path`."""

    def __init__(
        self,
        config_path: PathLike,
        platform: Platform | None = None,
        *,
        connections_path: PathLike | None = None,
        schema_hints_path: PathLike | None = None,
        watermark_base_path: PathLike | None = None,
        enable_cache: bool = True,
        eager_prefetch: bool = False,
        root: PathLike = ".",
    ) -> None:
        """Relative paths are resolved against `root`."""
        self._root = Path(root).absolute()
        self._config_path = config_path
        self._platform = platform or _LocalPlatform()
        self._override_paths = {"connections": connections_path, "schema_hints": schema_hints_path}
        directory = os.fspath(watermark_base_path or Path(config_path).parent / "watermarks")
        self._watermark_directory = directory if platform else os.path.realpath(self._root / directory)
        super().__init__(enable_cache=enable_cache, eager_prefetch=eager_prefetch)

    def _fetch_connections(self) -> list[Record]:
        return self._get_sections()["connections"]

    def _fetch_dataflows(self) -> list[Record]:
        return self._get_sections()["dataflows"]

    def _fetch_schema_hints(self) -> list[Record]:
        return self._get_sections()["schema_hints"]

    def _bulk_load(self) -> tuple[list[Record], list[Record], list[Record]]:
        sections = self._read_sections()
        return sections["connections"], sections["dataflows"], sections["schema_hints"]

    def _get_sections(self) -> Sections:
        return self._get_cached(FileProvider, self._read_sections)

    def _read_sections(self) -> Sections:
        sections: Sections = {section: [] for section in SECTIONS} | self._read_file(self._config_path, None)
        for section, path in self._override_paths.items():
            if path:
                sections[section] = self._read_file(path, section)[section]
        return sections

    def _read_file(self, configured_path: PathLike, only_section: str | None) -> Sections:
        path = self._root / configured_path
        name = os.fspath(configured_path)
        suffix = path.suffix.lower()
        if suffix not in (*DOCUMENT_SUFFIXES, *_WORKBOOK_SUFFIXES):
            message = f"{name}: a metadata file must be a .yaml, .json, .xlsx or .xls file."
            raise MetadataError(message, code="unknown-format")
        read_sections = read_document if suffix in DOCUMENT_SUFFIXES else read_workbook
        try:
            if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
                message = f"{name} must be a regular file of at most {MAX_FILE_BYTES // 10**6} MB."
                raise MetadataError(message, code="limit-exceeded")
            with convert_errors(MetadataError):
                sections = read_sections(path, name, only_section)
        except OSError as error:
            raise MetadataError(f"{name}: {error.strerror or error}.", code="io-error") from None
        if not sections or (only_section and only_section not in sections):
            expected_names = format_list([only_section] if only_section else SECTIONS)
            raise MetadataError(f"{name} has no section or sheet named {expected_names}.", code="missing-key")
        return sections

    def get_watermark(self, dataflow_id: str) -> str | None:
        path = self.get_watermark_location(dataflow_id)
        try:
            return self._platform.read_file(path) if self._platform.file_exists(path) else None
        except (OSError, UnicodeError) as error:
            raise WatermarkError(f"Cannot read the watermark in {path}: {error}.", code="io-error") from None

    def get_watermarks(self) -> dict[str, str]:
        if not isinstance(self._platform, _LocalPlatform):
            return {}
        dataflow_ids = (unquote(path.stem) for path in Path(self._watermark_directory).glob("*.json"))
        return {dataflow_id: text for dataflow_id in dataflow_ids if (text := self.get_watermark(dataflow_id))}

    def update_watermark(
        self, dataflow_id: str, watermark_value: str, *, job_id: str | None = None, dataflow_run_id: str | None = None
    ) -> None:
        path = self.get_watermark_location(dataflow_id)
        try:
            self._platform.write_file(path, watermark_value, overwrite=True)
        except OSError as error:
            message = f"Cannot write the watermark to {path}: {error.strerror or error}."
            raise WatermarkError(message, code="io-error") from None

    def get_watermark_location(self, dataflow_id: str) -> str:
        return os.path.join(self._watermark_directory, f"{quote(dataflow_id, safe='')}.json")
