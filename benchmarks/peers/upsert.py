"""Merge a CSV file into a Delta table, with deltalake alone: CHANGES TABLE."""

import sys

import pyarrow as pa
import pyarrow.csv
from deltalake import DeltaTable

table = DeltaTable(sys.argv[2])
convert_options = pyarrow.csv.ConvertOptions(column_types=pa.schema(table.schema().to_arrow()))
predicate = "old.l_orderkey = new.l_orderkey and old.l_linenumber = new.l_linenumber"
merge = table.merge(pyarrow.csv.read_csv(sys.argv[1], convert_options=convert_options), predicate, "new", "old")
merge.when_matched_update_all().when_not_matched_insert_all().execute()
