"""The `clean` workload in polars: SOURCE TARGET. It prints the MD5 of TARGET."""

import hashlib
import sys

import polars as pl

source_path, target_path = sys.argv[1:]
types = {
    **dict.fromkeys(["l_orderkey", "l_partkey", "l_suppkey", "l_linenumber", "l_quantity"], pl.Int64),
    **dict.fromkeys(["l_extendedprice", "l_discount", "l_tax"], pl.Decimal(15, 2)),
    **dict.fromkeys(["l_shipdate", "l_commitdate", "l_receiptdate"], pl.Date),
}
(
    pl.scan_csv(source_path, infer_schema=False, schema_overrides=types)
    .filter(pl.col("l_returnflag") != "R")
    .with_columns(
        saving=pl.col("l_extendedprice").cast(pl.Decimal(38, 4)) * pl.col("l_discount"),
        label=pl.format("{}-{}", "l_orderkey", "l_linenumber"),
    )
    .drop("l_comment")
    .sink_csv(target_path, line_terminator="\r\n")
)
with open(target_path, "rb") as file:
    print(hashlib.file_digest(file, "md5").hexdigest())
