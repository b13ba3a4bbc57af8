"""Workloads in DuckDB, limited to 300 MB: WORKLOAD TARGET LINEITEM [ORDERS].

Each writes the file that is expected of streamdag: ties and joined rows keep their order, and text is stripped.
"""

import os
import sys

import duckdb

workload, target_path, *source_paths = sys.argv[1:]
database = duckdb.connect(
    config={"memory_limit": os.environ.get("PEER_MEMORY", "300MB"), "temp_directory": f"{target_path}.tmp"}
)
decimal_columns = {"lineitem": ["l_extendedprice", "l_discount", "l_tax"], "orders": ["o_totalprice"]}
for (name, columns), source_path in zip(decimal_columns.items(), source_paths, strict=False):
    database.read_csv(source_path, dtype=dict.fromkeys(columns, "decimal(15, 2)")).create_view(name)
lineitem_columns = "lineitem.* replace (trim(l_comment) as l_comment)"
queries = {
    "rows": f"select {lineitem_columns}, lower(l_shipmode) as mode from lineitem",
    "sort": f"select {lineitem_columns} from lineitem order by l_shipdate, l_partkey, l_orderkey, l_linenumber",
    "join": f"""
        select {lineitem_columns}, o_custkey, o_totalprice, o_orderdate
        from lineitem left join orders on l_orderkey = o_orderkey order by l_orderkey, l_linenumber""",
}
database.execute(f"copy ({queries[workload]}) to '{target_path}' (header, new_line '\\r\\n')")
