"""Connecting to a database through SQLAlchemy."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

lazy from sqlalchemy.exc import SQLAlchemyError

from streamdag.errors import ConnectionFailedError, SpecError, StreamdagError
from streamdag.model.database_schemes import POSTGRESQL, SCHEMES_BY_NAME
from streamdag.registry import import_extra
from streamdag.storage.addresses import get_sqlite_path

LOCK_TIMEOUT_SECONDS = 60
_CONNECT_TIMEOUT_SECONDS = 10
_PSYCOPG_DRIVER_NAMES = ("", "psycopg", "psycopg2")


def resolve_database_url(url: str, base_directory: str) -> str:
    """Return `url`, with the path of a SQLite file resolved against `base_directory`."""
    if "://" not in url:
        raise SpecError(
            "A database's address must be a URL, such as sqlite:///data.db or postgresql://host/name.",
            code="invalid-url",
        )
    if path := get_sqlite_path(url):
        return f"sqlite:///{os.path.realpath(os.path.join(base_directory, path))}"
    return url


def is_in_memory(url: str) -> bool:
    """Return whether `url` is that of a SQLite database that exists only while its connection is open."""
    return bool(re.fullmatch(r"sqlite(?:\+\w+)?://(?:/|/:memory:)?(?:\?.*)?", url))


def create_engine(url: str, pool: Mapping[str, Any] | None = None) -> Any:
    """Return a SQLAlchemy engine. Without `pool` settings it retains no connection, so none is open during a fork."""
    sqlalchemy = import_extra("sqlalchemy", "sql", "A database")
    scheme, _, remainder = url.partition("://")
    database_name, _, driver_name = scheme.partition("+")
    connect_arguments: dict[str, Any] = {}
    if SCHEMES_BY_NAME.get(database_name) is POSTGRESQL and driver_name in _PSYCOPG_DRIVER_NAMES:
        import_extra("psycopg", "sql", "PostgreSQL")
        url = f"postgresql+psycopg://{remainder}"
        if "connect_timeout" not in remainder:
            connect_arguments["connect_timeout"] = _CONNECT_TIMEOUT_SECONDS
    elif scheme.startswith("sqlite"):
        path = get_sqlite_path(url)
        if not path and not is_in_memory(url):
            raise SpecError("A SQLite URL needs three slashes before its path: sqlite:///data.db", code="invalid-url")
        url = sqlalchemy.URL.create(scheme, database=path)
        connect_arguments["timeout"] = LOCK_TIMEOUT_SECONDS
    try:
        pool = pool or {"poolclass": sqlalchemy.NullPool}
        return sqlalchemy.create_engine(url, connect_args=connect_arguments, hide_parameters=True, **pool)
    except ModuleNotFoundError as error:
        message = f"{scheme}:// needs its driver. Run: pip install {error.name}"
        raise StreamdagError(message, code="missing-driver") from None
    except sqlalchemy.exc.ArgumentError, ValueError:
        raise SpecError(f"The {scheme}:// address is not a valid SQLAlchemy URL.", code="invalid-url") from None


@contextmanager
def translate_database_errors(engine: Any, error_prefix: str) -> Iterator[None]:
    """Raise a database's error as a `ConnectionFailedError`, without the statement, the user name or a password."""
    try:
        yield
    except (SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        driver_error = getattr(error, "orig", error)
        cause = str(driver_error).strip()
        if user := engine.url.username:
            cause = re.sub(rf"""(?<=user|role) (["']){re.escape(user)}\1""", "", cause)
        is_retryable = not _is_statement_error(driver_error, engine.dialect.loaded_dbapi)
        message = f"{error_prefix}: {cause}"
        raise ConnectionFailedError(message, code="database-error", is_retryable=is_retryable) from None


def _is_statement_error(error: BaseException, dbapi: Any) -> bool:
    """Return whether the statement or its values are invalid. sqlite3 raises `OperationalError` for invalid SQL."""
    is_invalid_sqlite = getattr(error, "sqlite_errorname", None) == "SQLITE_ERROR"
    return is_invalid_sqlite or isinstance(error, dbapi.DataError | dbapi.IntegrityError | dbapi.ProgrammingError)
