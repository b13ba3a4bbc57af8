"""The standard processors, one in each file. A spec finds each by its file name."""

# dpp's other names for them.
ALIASES = {"add_metadata": "update_package", "dump.to_sql": "dump_to_sql"}
