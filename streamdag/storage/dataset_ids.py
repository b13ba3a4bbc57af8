"""Normalizing a path or a URL to a `DatasetId`."""

import os
import re
from urllib.parse import parse_qsl, quote, unquote

from streamdag.model.database_schemes import POSTGRESQL, SQLITE, DatabaseScheme, find_database_scheme
from streamdag.model.datasets import DatasetId
from streamdag.model.query_tables import lower_ascii
from streamdag.storage.addresses import get_sqlite_path, split_zip_member
from streamdag.storage.input_tracker import digest_value
from streamdag.storage.urls import Url, parse_url, strip_url

SQLITE_PREFIX = "sqlite:///"
_HOST_AND_PORT = r"(?s)(.*?)(?::(\d*))?"
# In libpq's `options`, a space ends the value unless it is escaped.
_SEARCH_PATH_OPTION = r"(?:-c\s*|--)search[_-]path=((?:\\.|\S)+)"


def identify_dataset(location: str, table: str = "", base_directory: str | None = None) -> DatasetId:
    """Return the id of `table` at `location`, or of `location` itself. `base_directory` makes a path absolute."""
    sqlite_path = get_sqlite_path(location)
    if "://" in location and not sqlite_path:
        return DatasetId(normalize_url(location), _normalize_table_name(location, table))
    path, member = split_zip_member(sqlite_path or location)
    if base_directory is not None:
        path = os.path.realpath(os.path.join(base_directory, path))
    normalized = SQLITE_PREFIX + path if sqlite_path else _append_member(path, member)
    return DatasetId(normalized, _normalize_table_name(location, table))


def normalize_url(url: str) -> str:
    """Return `url` without its credentials, query and driver name. A member of a zip is retained."""
    scheme = find_database_scheme(url)
    if scheme and scheme is not SQLITE and (parsed_url := parse_url(url)):
        return _normalize_server_url(parsed_url, scheme)
    base_url, member = split_zip_member(strip_url(url))
    scheme_name, _, remainder = re.split("[?;#]", base_url)[0].partition("://")
    return _append_member(f"{scheme_name.lower().partition('+')[0]}://{remainder}", member)


def get_search_path(url: str) -> list[str]:
    """Return the schemas that a PostgreSQL `url` sets for unqualified names, or [] if it sets none."""
    if "?" not in url or find_database_scheme(url) is not POSTGRESQL or not (parsed_url := parse_url(url)):
        return []
    values = re.findall(_SEARCH_PATH_OPTION, _parse_query(parsed_url).get("options", ""))
    names = [name.strip() for value in values[-1:] for name in re.sub(r"\\(.)", r"\1", value).split(",")]
    return [name.strip('"') if name.startswith('"') else lower_ascii(name) for name in names if "$user" not in name]


def format_search_path(url: str) -> str:
    """Return a URL query that has only the search path of `url`, or '' if it has none."""
    schemas = ",".join(f'"{name}"'.replace(" ", r"\ ") for name in get_search_path(url))
    return f"?options={quote(f'-csearch_path={schemas}')}" if schemas else ""


def _normalize_server_url(url: Url, scheme: DatabaseScheme) -> str:
    """Return the URL of a database on a server. A query parameter overrides the part that it names."""
    parameters = _parse_query(url)
    # A `host` parameter may have a port too. A socket's directory may have a colon.
    raw_host = parameters.get("host") or parameters.get("unix_socket") or unquote(url.host.partition(";")[0])
    [(host, port), *_] = re.findall(f"{_HOST_AND_PORT}$", raw_host or parameters.get("hostaddr", ""))
    port = parameters.get("port") or port or re.findall(f"{_HOST_AND_PORT}$", url.host)[0][1]
    host = quote(os.path.normpath(host), safe="") if host.startswith("/") else host.lower()
    if port and port != str(scheme.default_port):
        host += f":{port}"
    database = parameters.get("dbname") or parameters.get("database") or unquote(url.path[1:].partition(";")[0])
    if not database:
        # It follows from the user name or from another parameter, which may be secret.
        selectors = [parameters.get(name) for name in ("user", "service", "service_name", "odbc_connect")]
        selectors.append(url.userinfo.removesuffix("@").partition(":")[0])
        database = f"~~{digest_value(selectors)[:8]}" if any(selectors) else ""
    return f"{scheme.name}://{host}/{database}"


def _parse_query(url: Url) -> dict[str, str]:
    return dict(parse_qsl(url.query[1:]))


def _normalize_table_name(location: str, table: str) -> str:
    """Return `table` as its database compares it. It has a schema, unless that is the server's default."""
    if not table or not (scheme := find_database_scheme(location)):
        return table
    if "." not in table and (schemas := get_search_path(location)):
        table = f"{schemas[0]}.{table}"
    return (lower_ascii(table) if scheme.is_case_insensitive else table).removeprefix(f"{scheme.default_schema}.")


def _append_member(location: str, member: str) -> str:
    return f"{location}#{member}" if member else location
