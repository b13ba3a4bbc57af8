"""The `clean` workload in dataflows: SOURCE OUTPUT_DIRECTORY."""

import sys

import dataflows as flows

source_path, output_directory = sys.argv[1:]
flows.Flow(
    flows.load(source_path, name="lineitem", infer_strategy="strings", cast_strategy="strings"),
    flows.set_type("l_(orderkey|partkey|suppkey|linenumber|quantity)", type="integer"),
    flows.set_type("l_(extendedprice|discount|tax)", type="number"),
    flows.set_type("l_(ship|commit|receipt)date", type="date"),
    flows.filter_rows(not_equals=[{"l_returnflag": "R"}]),
    flows.add_computed_field(
        [
            {"operation": "multiply", "target": "saving", "source": ["l_extendedprice", "l_discount"]},
            {"operation": "format", "target": "label", "with": "{l_orderkey}-{l_linenumber}"},
        ]
    ),
    flows.delete_fields(["l_comment"]),
    flows.dump_to_path(output_directory),
).process()
