"""SQL queries over resources, in DuckDB."""
