"""The `diff` workload in DuckDB: OLD NEW. It prints the counts of added, removed and changed rows."""

import sys

import duckdb

old_rows, new_rows = (
    f"(select l_orderkey, l_linenumber, hash(item) as digest from read_csv('{path}') item)" for path in sys.argv[1:]
)
query = f"""
    select
        count(*) filter (old_row.digest is null),
        count(*) filter (new_row.digest is null),
        count(*) filter (old_row.digest != new_row.digest)
    from {old_rows} old_row full join {new_rows} new_row using (l_orderkey, l_linenumber)"""
print(*duckdb.sql(query).fetchall()[0])
