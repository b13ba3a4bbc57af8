"""The table `_streamdag`, which has the marks of the tables of a database.

It is written in the same transaction as the rows, so recovery never applies a run twice.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from streamdag.connectors.sql.mark_rows import DETAILS_COLUMN, TABLE_NAME, decode_mark, encode_mark
from streamdag.errors import ConflictError
from streamdag.model.load_marks import LoadMark
from streamdag.model.table_loads import TableWrite

_TABLE = sa.Table(
    TABLE_NAME,
    sa.MetaData(),
    *(sa.Column(name, sa.String(255)) for name in ("owner", "instance", "name", "run", "digest")),
    sa.Column(DETAILS_COLUMN, sa.Text()),
    sa.PrimaryKeyConstraint("name", "owner"),
    sqlite_with_rowid=False,
)
_MIGRATION = (
    f"alter table {TABLE_NAME} add {DETAILS_COLUMN} text",
    f"alter table {TABLE_NAME} add primary key (name, owner)",
)


class LoadHistory:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def is_current(self) -> bool:
        """Return whether the table exists, and needs no migration."""
        return self._exists() and DETAILS_COLUMN in self._connection.execute(self._select().limit(0)).keys()  # noqa: SIM118

    def create_table(self) -> None:
        """Create the table, or migrate that of streamdag 0.1.0."""
        if not self._exists():
            _TABLE.create(self._connection)
        elif not self.is_current():
            self._migrate()

    def read_marks(self, write: TableWrite) -> tuple[LoadMark, ...]:
        if not self._exists():
            return ()
        return tuple(map(decode_mark, self._connection.execute(self._select().where(self._match(write))).mappings()))

    def replace_marks(self, write: TableWrite, marks: Iterable[LoadMark], extra_details: Mapping[str, Any]) -> None:
        self._connection.execute(_TABLE.delete().where(self._match(write)))
        rows = [encode_mark(write.qualified_name, mark, extra_details) for mark in marks]
        self._connection.execute(_TABLE.insert(), rows)

    def _exists(self) -> bool:
        return bool(sa.inspect(self._connection).has_table(TABLE_NAME))

    def _select(self) -> sa.Select[Any]:
        return sa.select(sa.literal_column("*")).select_from(_TABLE)

    def _match(self, write: TableWrite) -> Any:
        """Return the condition for the marks of the table of `write`, under any spelling of its name."""
        default_schema = self._connection.dialect.default_schema_name
        is_default = write.schema in (None, default_schema)
        names = [write.table, f"{default_schema}.{write.table}"] if is_default else [write.qualified_name]
        is_sqlite = self._connection.dialect.name == "sqlite"
        return (_TABLE.c.name.collate("nocase") if is_sqlite else _TABLE.c.name).in_(names)

    def _migrate(self) -> None:
        if self._connection.dialect.name == "sqlite":  # it cannot add a primary key
            rows = list(map(dict, self._connection.execute(self._select()).mappings()))
            _TABLE.drop(self._connection)
            _TABLE.create(self._connection)
            for row in rows:
                self._connection.execute(_TABLE.insert().values(row))
            return
        has_key = bool(sa.inspect(self._connection).get_pk_constraint(TABLE_NAME)["constrained_columns"])
        statements = _MIGRATION[:1] if has_key else _MIGRATION
        try:
            for statement in statements:
                self._connection.exec_driver_sql(statement)
        except sa.exc.ProgrammingError:
            raise ConflictError(
                f"The table {TABLE_NAME} has the layout of streamdag 0.1.0, and this user cannot alter it. "
                f"As its owner, run: {'; '.join(statements)}",
                code="unwritable-target",
            ) from None
