"""Describing the stored tables that a step reads, without secrets. This module imports no data library."""

from collections.abc import Mapping
from typing import Any

from streamdag.model.database_schemes import find_database_scheme
from streamdag.model.query_tables import find_query_tables
from streamdag.model.traces import StoredTable
from streamdag.redaction import redact
from streamdag.storage.addresses import (
    SECRET_PLACEHOLDER,
    VARIABLE_PREFIX,
    get_sqlite_path,
    is_database_url,
)
from streamdag.storage.dataset_ids import format_search_path, normalize_url


def get_public_location(address: str, location: str) -> str:
    """Return the name of `location` in lineage. A secret path becomes `address`.

    A URL loses its user, and all of its query but PostgreSQL's search path.
    """
    is_variable = address.startswith(VARIABLE_PREFIX) or SECRET_PLACEHOLDER.fullmatch(address)
    if "://" not in location:
        return address if is_variable and redact(location, is_metadata=True) != location else location
    if path := get_sqlite_path(location):
        return f"sqlite:///{path}"
    if not is_database_url(location):
        if is_variable:
            return address
        location = redact(address if SECRET_PLACEHOLDER.search(address) else location, is_metadata=True)
    return normalize_url(location) + format_search_path(location)


def describe_stored_table(address: str, location: str, options: Mapping[str, Any]) -> StoredTable:
    """Return the table that is read from `address` with the reader `options`."""
    stored = StoredTable(location=get_public_location(address, location))
    if isinstance(member := options.get("filename"), str) and "#" not in location:
        stored["location"] += f"#{member}"
    for key in ("table", "query"):
        if isinstance(options.get(key), str):
            stored[key] = options[key]
    if options.get("headers", "auto") not in ("auto", 1):
        stored["renamed"] = True
    return stored


def get_dialect(stored: StoredTable) -> str:
    return stored["location"].partition(":")[0]


def list_queried_tables(stored: StoredTable) -> list[StoredTable]:
    """Return the tables that the query of `stored` names, or else its database. Without a query, return `stored`."""
    if "query" not in stored:
        return [stored]
    location = stored["location"]
    names = find_query_tables(stored["query"], find_database_scheme(location)).names
    return [StoredTable(location=location, table=name) for name in names] or [StoredTable(location=location)]
