"""The URL schemes of SQL databases, and the properties of each."""

from streamdag.model.record import frozen_record


@frozen_record
class DatabaseScheme:
    name: str
    sqlglot_dialect: str
    openlineage_scheme: str
    default_port: int | None = None
    default_schema: str | None = None
    aliases: tuple[str, ...] = ()
    is_case_insensitive: bool = False  # in table names


SQLITE = DatabaseScheme("sqlite", "sqlite", "sqlite", default_schema="main", is_case_insensitive=True)
POSTGRESQL = DatabaseScheme("postgresql", "postgres", "postgres", 5432, "public", aliases=("postgres",))
DATABASE_SCHEMES = (
    POSTGRESQL,
    SQLITE,
    DatabaseScheme("mysql", "mysql", "mysql", 3306),
    DatabaseScheme("mariadb", "mysql", "mysql", 3306),
    DatabaseScheme("mssql", "tsql", "mssql", 1433, "dbo", is_case_insensitive=True),
    DatabaseScheme("oracle", "oracle", "oracle", 1521, is_case_insensitive=True),
)
SCHEMES_BY_NAME = frozendict({name: scheme for scheme in DATABASE_SCHEMES for name in (scheme.name, *scheme.aliases)})


def find_database_scheme(url: str) -> DatabaseScheme | None:
    """Return the scheme of `url`, ignoring letter case and a `+driver` suffix; or None if it is not a database URL."""
    scheme, separator, _ = url.partition("://")
    return SCHEMES_BY_NAME.get(scheme.lower().partition("+")[0]) if separator else None
