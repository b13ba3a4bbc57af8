"""The record of an Iceberg write that has not committed, by which its files are removed after a failure or a kill.

pyiceberg removes no unreferenced file, so they would otherwise stay forever.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from streamdag.connectors.lakehouse.layout import ICEBERG_METADATA, PENDING_WRITE_FILE
from streamdag.connectors.lakehouse.marks import find_iceberg_metadata


def record_pending_write(directory: Path, warehouse: Path, table: str, write_id: str) -> None:
    """Call it before writing any file. Each data file and manifest must have `write_id` in its name."""
    record = {
        "warehouse": os.path.relpath(warehouse, directory),
        "table": table,
        "write_id": write_id,
        "base_metadata": _get_metadata_name(warehouse, table),
    }
    (directory / PENDING_WRITE_FILE).write_text(json.dumps(record))


def clean_up_pending_write(directory: Path) -> None:
    """Remove the record, and the write's files unless the table has had a commit since, which may be this write's."""
    path = directory / PENDING_WRITE_FILE
    with suppress(FileNotFoundError, json.JSONDecodeError):  # a write has no files until its record is complete
        record = json.loads(path.read_text())
        if _get_metadata_name(directory / record["warehouse"], record["table"]) == record["base_metadata"]:
            _remove_files(directory, record["write_id"], record["base_metadata"])
    path.unlink(missing_ok=True)


def _get_metadata_name(warehouse: Path, table: str) -> str:
    path = find_iceberg_metadata(warehouse, table)
    return path.name if path else ""


def _remove_files(directory: Path, write_id: str, base_metadata: str) -> None:
    # The catalog names the new metadata file, whose number is above the base's. It is empty if the disk was full.
    for path in (directory / ICEBERG_METADATA).glob("*.metadata.json"):
        if path.name > base_metadata and (not (content := path.read_bytes()) or write_id.encode() in content):
            path.unlink()
    for path in directory.rglob(f"*{write_id}*"):
        path.unlink()
