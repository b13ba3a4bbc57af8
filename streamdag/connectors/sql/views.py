"""Reading the definitions of a database's views."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import sqlalchemy as sa

from streamdag.connectors.sql.connection import create_engine, translate_database_errors
from streamdag.model.database_schemes import find_database_scheme
from streamdag.storage.dataset_ids import identify_dataset


@contextmanager
def open_view_reader(url: str) -> Iterator[Callable[[str], str | None]]:
    """Yield a function from the `table` of a `DatasetId` to the query of that view, or to None if it is not a view."""
    engine = create_engine(url)
    scheme = find_database_scheme(url)
    with translate_database_errors(engine, "Cannot list the views"), engine.connect() as connection:
        inspector = sa.inspect(connection)

        @cache
        def list_views(schema: str | None) -> dict[str, str]:
            prefix = f"{schema}." if schema else ""
            return {identify_dataset(url, prefix + name).table: name for name in inspector.get_view_names(schema)}

        def read_query(table: str) -> str | None:
            schema = table.rpartition(".")[0] or (scheme.default_schema if scheme else None)
            name = list_views(schema).get(table)
            return name and inspector.get_view_definition(name, schema)

        yield read_query
