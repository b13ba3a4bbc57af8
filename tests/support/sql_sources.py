"""Reading a database through the SQL source, in the test's process."""

from streamdag.connectors.source import WHOLE_SOURCE
from streamdag.connectors.sql.source import Source
from streamdag.formats.table import ReadRequest, TableLayout
from streamdag.storage.resolver import AddressResolver


def read_sql_source(database, block_bytes=1 << 20, **options):
    request = ReadRequest("sql", TableLayout(), options, block_bytes, list)
    return Source(database.url, options, AddressResolver.create_untracked()).read_table(WHOLE_SOURCE, request)


def get_field_types(table):
    return [table.declared_fields[name]["type"] for name in table.column_names]
