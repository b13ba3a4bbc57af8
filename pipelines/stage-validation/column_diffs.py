import polars as pl


def check(new, old):
    """Return the columns of `old` that `new` lacks, as a table to store with the run. A failed assert fails the run."""
    assert new["task_1_out"].collect()["x"][0] == 1
    assert new["task_2_out"].collect()["a"].sum() == 3
    print("Additional tables:", sorted(new.keys() - old.keys()))
    missing_columns = [
        (table, column, "missing")
        for table in sorted(new.keys() & old.keys())
        for column in old[table].collect_schema()
        if column not in new[table].collect_schema()
    ]
    return pl.DataFrame(missing_columns, schema=["table", "column", "value"], orient="row")
