import re
from itertools import chain

from streamdag.checks.runner import MAX_RETAINED_ROWS, ResultRows
from streamdag.checks.tables import Tables
from streamdag.columnar.batch import limit_batches
from streamdag.columnar.spool import Spool
from streamdag.compute.sql.query import SqlQuery
from streamdag.compute.sql.staged_tables import StagedTable
from streamdag.errors import CheckFailed
from streamdag.model.identifiers import query_mentions_table


def check(new: Tables, old: Tables, *, query: str) -> None:
    """Raise CheckFailed if `query` returns rows. A table that only one version has is empty in the other."""
    engine = new.engine
    versions = {"new": new, "old": old} if re.search(r"\bold\b", query, re.I) else {"new": new}
    staged_tables: dict[str, list[StagedTable]] = {schema: [] for schema in versions}
    for name, table in {**old.stored, **new.stored}.items():
        if not query_mentions_table(query, name):
            continue
        for schema, version in versions.items():
            stored = version.stored.get(name)
            batches = stored.read_batches() if stored else ()
            staged_tables[schema].append(StagedTable(name, (stored or table).fields, batches, engine.directory))
    result = SqlQuery(query, staged_tables, engine)
    fields = [{"name": output.name, "type": output.field_type} for output in result.outputs]
    batches = filter(len, limit_batches(result.read_batches(), MAX_RETAINED_ROWS))
    if first_batch := next(batches, None):
        rows = Spool(chain([first_batch], batches), engine.directory)
        raise CheckFailed("The query returned rows.", ResultRows({"fields": fields}, iter(rows)))
