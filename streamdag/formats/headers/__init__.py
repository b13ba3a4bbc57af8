"""Detection of a table's header rows."""
