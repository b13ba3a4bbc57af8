"""The `validate` workload in DuckDB: DESCRIPTOR. It prints the row count and the violation count."""

import json
import sys
from pathlib import Path

import duckdb

SQL_TYPES = {"integer": "bigint", "number": "decimal(15, 2)", "date": "date", "string": "varchar"}

descriptor_path = Path(sys.argv[1])
database = duckdb.connect()
row_count = 0
violation_count = 0


def count_rows(from_clause):
    return database.sql(f"select count(*) {from_clause}").fetchall()[0][0]


for resource in json.loads(descriptor_path.read_text())["resources"]:
    name = resource["name"]
    schema = resource["schema"]
    columns = {field["name"]: SQL_TYPES[field["type"]] for field in schema["fields"]}
    # DuckDB parses only the selected columns, so every column that is not text is selected.
    typed_columns = ", ".join(column for column, sql_type in columns.items() if sql_type != "varchar")
    csv_path = descriptor_path.parent / resource["path"]
    source = f"read_csv('{csv_path}', columns = {columns}, header = true, auto_detect = false)"
    database.execute(f"create table {name} as select {typed_columns} from {source}")
    row_count += count_rows(f"from {name}")
    key_columns = ", ".join(schema["primaryKey"])
    violation_count += count_rows(f"from (select {key_columns} from {name} group by all having count(*) > 1)")
    has_null_key = " or ".join(f"{field} is null" for field in schema["primaryKey"])
    violation_count += count_rows(f"from {name} where {has_null_key}")
    for foreign_key in schema["foreignKeys"]:
        reference = foreign_key["reference"]
        field_pairs = zip(foreign_key["fields"], reference["fields"], strict=True)
        join_condition = " and ".join(f"{child} = {parent}" for child, parent in field_pairs)
        violation_count += count_rows(f"from {name} anti join {reference['resource']} on {join_condition}")
print(row_count, violation_count)
