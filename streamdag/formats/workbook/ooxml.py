"""The OOXML structures that xlsx and xlsb share: a zip of related parts, and a table of shared strings."""

import os
import posixpath
from array import array
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple
from zipfile import ZipFile

from streamdag.formats.workbook.xml_stream import iterate_elements

MAX_SHARED_STRINGS = 30_000_000
_MAX_RESIDENT_BYTES = 128 << 20
_STRING_OVERHEAD_BYTES = 64


class Relationship(NamedTuple):
    part_type: str  # Such as 'worksheet' or 'styles'.
    path: str


class WorkbookPackage:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        # Part names are case-insensitive, and some writers separate them with backslashes.
        self._members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        root_paths = dict(self._read_relationships("").values())
        self.workbook_path = root_paths.get("officeDocument", "xl/workbook.xml")
        self._relationships = self._read_relationships(self.workbook_path)

    def open_part(self, path: str) -> IO[bytes]:
        if path.lower() not in self._members:
            raise ValueError(f"it has no part {path}")
        return self._archive.open(self._members[path.lower()])

    def find_part(self, part_type: str) -> str | None:
        """Return the path of the workbook's 'styles' or 'sharedStrings' part."""
        default_path = f"xl/{part_type}{posixpath.splitext(self.workbook_path)[1]}"
        path = dict(self._relationships.values()).get(part_type, default_path)
        return path if path.lower() in self._members else None

    def get_worksheet_paths(self, relationship_ids: dict[str, str]) -> dict[str, str]:
        """Map sheet names to paths, without the sheets that contain charts or macros."""
        relationships = {name: self._relationships.get(key) for name, key in relationship_ids.items()}
        return {name: part.path for name, part in relationships.items() if part and part.part_type == "worksheet"}

    def _read_relationships(self, source_path: str) -> dict[str, Relationship]:
        directory, file_name = posixpath.split(source_path)
        path = posixpath.join(directory, "_rels", f"{file_name}.rels")
        if not source_path and path not in self._members:
            return {}
        with self.open_part(path) as file:
            return {
                element.attrib["Id"]: Relationship(
                    posixpath.basename(element.attrib["Type"]),
                    posixpath.normpath(posixpath.join(directory, element.attrib["Target"])).lstrip("/"),
                )
                for element in iterate_elements(file, {"Relationship"})
            }


class SharedStrings:
    """A list of strings. Those past `_MAX_RESIDENT_BYTES` are stored in `spill_file`."""

    def __init__(self, strings: Iterable[str], spill_file: IO[bytes]) -> None:
        self._resident: list[str] = []
        self._spill_file = spill_file
        self._offsets = array("q", [0])
        resident_bytes = 0
        for index, string in enumerate(strings):
            if index == MAX_SHARED_STRINGS:
                raise ValueError(f"it has more than {MAX_SHARED_STRINGS:,} shared strings")
            if resident_bytes < _MAX_RESIDENT_BYTES:
                self._resident.append(string)
                resident_bytes += _STRING_OVERHEAD_BYTES + len(string) * (1 if string.isascii() else 4)
            else:
                self._offsets.append(self._offsets[-1] + spill_file.write(string.encode()))
        spill_file.flush()

    def get_strings(self, indexes: Sequence[int]) -> list[str]:
        if min(indexes) >= 0 and max(indexes) < len(self._resident):
            return list(map(self._resident.__getitem__, indexes))
        strings = {index: self[index] for index in set(indexes)}
        return [strings[index] for index in indexes]

    def __getitem__(self, index: int) -> str:
        if 0 <= index < len(self._resident):
            return self._resident[index]
        spill_index = index - len(self._resident)
        if not 0 <= spill_index < len(self._offsets) - 1:
            raise ValueError(f"a cell refers to shared string {index}, which does not exist")
        start, end = self._offsets[spill_index : spill_index + 2]
        return os.pread(self._spill_file.fileno(), end - start, start).decode()
