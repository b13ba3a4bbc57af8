"""The TPC-H tables as CSV files, and their schemas: types, eight primary keys and eight foreign keys."""

import subprocess

from harness import BIN_DIRECTORY, DATA_DIRECTORY

PRIMARY_KEYS = {
    "region": ["r_regionkey"],
    "nation": ["n_nationkey"],
    "supplier": ["s_suppkey"],
    "customer": ["c_custkey"],
    "part": ["p_partkey"],
    "partsupp": ["ps_partkey", "ps_suppkey"],
    "orders": ["o_orderkey"],
    "lineitem": ["l_orderkey", "l_linenumber"],
}
# The child table, its fields, and the parent table whose primary key they reference.
FOREIGN_KEYS = [
    ("nation", ["n_regionkey"], "region"),
    ("supplier", ["s_nationkey"], "nation"),
    ("customer", ["c_nationkey"], "nation"),
    ("partsupp", ["ps_partkey"], "part"),
    ("partsupp", ["ps_suppkey"], "supplier"),
    ("orders", ["o_custkey"], "customer"),
    ("lineitem", ["l_orderkey"], "orders"),
    ("lineitem", ["l_partkey", "l_suppkey"], "partsupp"),
]
_NAME_SUFFIXES_BY_TYPE = {
    "integer": ("key", "linenumber", "size", "availqty", "quantity", "shippriority"),
    "number": ("price", "acctbal", "cost", "discount", "tax"),
    "date": ("date",),
}


def generate_table(table, scale):
    """Generate `table` at `scale` once, and return the path of its CSV file."""
    directory = DATA_DIRECTORY / f"tpch-{scale:g}"
    path = directory / f"{table}.csv"
    marker_path = path.with_suffix(".done")
    if not marker_path.exists():
        path.unlink(missing_ok=True)
        options = ["-s", str(scale), f"--tables={table}", f"--output-dir={directory}"]
        subprocess.run([BIN_DIRECTORY / "tpchgen-cli", "csv", *options], check=True, capture_output=True)
        marker_path.touch()
    return path


def _get_field_type(name):
    matches = (field_type for field_type, suffixes in _NAME_SUFFIXES_BY_TYPE.items() if name.endswith(suffixes))
    return next(matches, "string")


def create_schema(table, path):
    with open(path) as file:
        names = file.readline().strip().split(",")
    return {
        "fields": [{"name": name, "type": _get_field_type(name)} for name in names],
        "primaryKey": PRIMARY_KEYS[table],
        "foreignKeys": [
            {"fields": fields, "reference": {"resource": parent, "fields": PRIMARY_KEYS[parent]}}
            for child, fields, parent in FOREIGN_KEYS
            if child == table
        ],
    }
