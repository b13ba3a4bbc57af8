"""A database table or a query's result as a source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

from streamdag.connectors import source
from streamdag.storage.addresses import get_sqlite_path, is_database_url
lazy from streamdag.connectors.sql.reader import read_database
lazy from streamdag.connectors.sql.table_versions import digest_tables
lazy from streamdag.formats.table import ReadRequest, Table


class Source(source.Source):
    @override
    @classmethod
    def accepts(cls, location: str, options: Mapping[str, Any]) -> bool:
        return str(options.get("format")).lower() == "sql" or is_database_url(location)

    @override
    @classmethod
    def has_changed(cls, location: str, version: Mapping[str, Any]) -> bool:
        return bool(digest_tables(location, version["tables"], version["writer"]) != version["fingerprint"])

    @override
    def track_inputs(self) -> None:
        """Track the file of a SQLite database; a server is uncheckable. `TableInputs` narrows either, where it can."""
        tracker = self.resolver.input_tracker
        if not (path := get_sqlite_path(self.location)):
            tracker.unchecked.add(f"queried {self.name}")
            return
        tracker.track_file(path)
        write_ahead_log = Path(f"{path}-wal")
        if write_ahead_log.exists() and write_ahead_log.stat().st_size:
            tracker.unchecked.add(f"read {path} while it was open elsewhere")
        else:
            tracker.files[str(write_ahead_log.resolve())] = None

    @override
    def read_table(self, partition: str, request: ReadRequest) -> Table:
        if path := get_sqlite_path(self.location):
            self.resolver.fetch_file(path)  # it raises for a missing file, which connecting would create
        return read_database(self.location, self.name, request)
