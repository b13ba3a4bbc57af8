import csv
import random

import pytest

from support.project import assert_error, dump, load, step

pytestmark = pytest.mark.fused

SALES_CSV = "id,price,day\n1,1.50,31/01/2020\n2,n/a,01/02/2020\n3,-1,never\n4,,03/02/2020\n"
TYPES = {"price": {"type": "number", "constraints": {"minimum": 0}}, "day": {"type": "date"}}
VALID_SALES_CSV = "id,price,day\n1,1.50,2020-01-31\n4,,2020-02-03\n"


def cast_sales(on_error, **parameters):
    return step("set_types", types=TYPES, on_error=on_error, **parameters)


def test_drop_and_clear(project):
    assert project.transform_csv(SALES_CSV, cast_sales("drop")) == VALID_SALES_CSV
    assert project.run_json("logs", "./p")["stats"]["count_of_rejected_rows"] == 2
    assert project.transform_csv(SALES_CSV, cast_sales("clear")).splitlines()[2:4] == ["2,,2020-02-01", "3,,"]
    assert "t: 2 of 4 rows (50%) had cells cleared" in project.run_command("logs", "./p")
    required = step(
        "set_types", types={"price": {"type": "number", "constraints": {"required": True}}}, on_error="clear"
    )
    output = project.run_expecting_error(SALES_CSV, required)
    assert_error(output, "cannot-clear", "'price'", "line 3")


def test_quarantine_is_published_also_on_a_cache_hit(project):
    for _ in range(2):
        added = step("add_computed_field", fields=[{"target": "n", "operation": "constant", "with": 1}])
        assert project.transform_csv(SALES_CSV, {**cast_sales("quarantine"), "cache": True}, added).count("\n") == 3
        assert project.read_output("t.rejected").splitlines() == [
            "id,price,day,_source,_line,_row,_reason",
            "2,n/a,01/02/2020,t.csv,3,2,price is not a valid number",
            "3,-1,never,t.csv,4,3,price breaks the constraint minimum; day is not a valid date",
        ]
        assert project.run_json("logs", "./p")["stats"]["count_of_rejected_rows"] == 2
    assert "Resuming from the cache" in project.run_command("logs", "./p")
    assert [(table["path"], table["count_of_rows"]) for table in project.read_descriptor()["streamdag:rejected"]] == [
        ("t.rejected.csv", 2)
    ]
    project.assert_valid()
    project.transform_csv(VALID_SALES_CSV, cast_sales("quarantine"))
    assert project.read_output("t.rejected").count("\n") == 1


def test_quarantine_omits_the_fields_that_the_dump_lacks(project):
    project.write("u.csv", "price\n1\n")
    project.transform_csv(SALES_CSV, cast_sales("quarantine"), step("delete_fields", fields=["price"]), load("u"))
    assert project.read_output("t.rejected").splitlines()[1] == "2,01/02/2020,t.csv,3,2,price is not a valid number"
    project.run(load(), cast_sales("quarantine"), load("u"), step("delete_resource", resources="t"), dump())
    assert project.read_output("t.rejected").splitlines()[1] == "t.csv,3,2,price is not a valid number"
    output = project.run_failing(load(), dump(), step("set_keys", primaryKey="id", on_error="quarantine"))
    assert_error(output, "quarantine-not-dumped", "'t'")


def test_quarantine_in_a_database(project, database):
    project.write("t.csv", SALES_CSV)
    project.run(
        load(),
        cast_sales("quarantine"),
        step("dump_to_sql", tables={"sales": {"resource-name": "t"}}),
        checks=["no_type_changes"],
    )
    assert database("select id, price, _line from sales_rejected") == [("2", "n/a", 3), ("3", "-1", 4)]
    assert (len(database("select * from sales")), project.get_dirty_reasons()) == (2, {})


@pytest.mark.parametrize(
    ("sufficient", "insufficient", "expected_count"), [(2, 1, "at least 2 bad rows"), ("50%", "49%", "2 of 4 rows")]
)
def test_max_errors(project, sufficient, insufficient, expected_count):
    assert project.transform_csv(SALES_CSV, cast_sales("drop", max_errors=sufficient)) == VALID_SALES_CSV
    output = project.run_expecting_error(SALES_CSV, cast_sales("quarantine", max_errors=insufficient))
    assert_error(output, "too-many-errors", expected_count, "t.csv, line 3", "'price'", "'n/a'")


@pytest.mark.parametrize(
    ("field_type", "cells", "expected"),
    [
        ("number", ["1,5", "n/a", "2", "1.234,25"], ["1.5", "2", "1234.25"]),
        ("number", ["1.5", "2.25", "1,5"], ["1.5", "2.25"]),
        ("date", ["01/02/2020", "02/13/2020", "?", "13/13/2020"], ["2020-01-02", "2020-02-13"]),
    ],
)
def test_invalid_cell_does_not_affect_format_inference(project, field_type, cells, expected):
    text = "a;b\n" + "".join(f"{cell};x\n" for cell in cells)
    output = project.transform_csv(text, step("set_types", types={"a": {"type": field_type}}, on_error="drop"))
    assert output.split()[1:] == [f"{cell},x" for cell in expected]
    assert "was inferred" not in project.run_command("logs", "./p")


def test_wrong_type_does_not_drop_every_row(project):
    output = project.run_expecting_error("price,day\n1,01/02/2020\n2,?\n", cast_sales("drop"))
    assert_error(output, "ambiguous-date-format", "'day'")
    output = project.run_expecting_error("price,day\nfree,2020-01-01\n", cast_sales("drop"))
    assert_error(output, "all-rows-rejected", "'t'", "dropped")
    assert project.transform_csv("price,day\nfree,2020-01-01\n", cast_sales("drop", max_errors="100%")) == "price,day\n"


def test_unique_fields_and_cleared_keys(project):
    unique = step("set_types", types={"a": {"type": "integer", "constraints": {"unique": True}}}, on_error="drop")
    assert project.transform_csv("a,b\n1,x\n01,y\n,z\n,w\n", unique) == "a,b\n1,x\n,z\n,w\n"
    keys = {"primaryKey": "a", "foreignKeys": [{"fields": "b", "reference": {"fields": "a"}}], "on_error": "clear"}
    assert project.transform_csv("a,b\n1,2\n2,9\n", step("set_keys", **keys)) == "a,b\n1,2\n2,\n"
    output = project.run_expecting_error("a,b\n1,\n1,\n", step("set_keys", **keys))
    assert_error(output, "cannot-clear", "'a'")


def test_row_rejected_for_one_key_does_not_count_for_another_key(project):
    keys = step("set_keys", primaryKey="a", uniqueKeys=[["b"]], on_error="drop")
    assert project.transform_csv("a,b\n1,x\n1,y\n2,y\n3,x\n3,z\n4,z\n4,w\n", keys) == "a,b\n1,x\n2,y\n3,z\n4,w\n"


@pytest.mark.parametrize("seed", range(4))
def test_every_input_row_is_either_published_or_rejected(project, seed):
    rng, row_count = random.Random(seed), [0, 30, 300, 20_000][seed]
    towns = range(0, 20, 2)

    def generate_cell(value):
        return rng.choices([str(value), "", "x"], [30, 1, 1])[0]

    rows = [
        [
            generate_cell(rng.randrange(row_count * 2)),
            generate_cell(rng.choice([*towns, 1])),
            rng.choice(["", "", "", str(index // 2)]),
        ]
        for index in range(row_count)
    ]
    project.write("t.csv", "id,town,boss,n\n" + "".join(f"{','.join(row)},{index}\n" for index, row in enumerate(rows)))
    project.write("towns.csv", "id\n" + "".join(f"{town}\n" for town in towns))
    keys = [
        {"fields": "town", "reference": {"resource": "towns", "fields": "id"}},
        {"fields": "boss", "reference": {"fields": "id"}},
    ]
    project.run(
        load(),
        step("set_types", types={"id|town|boss": {"type": "integer"}}, on_error="quarantine"),
        load("towns"),
        step("set_keys", resources="t", primaryKey="id", foreignKeys=keys, on_error="quarantine"),
        dump(),
    )
    retained = {}
    for index, (row_id, town, boss) in enumerate(rows):
        if row_id.isdigit() and town in ("", *map(str, towns)):
            retained.setdefault(row_id, (index, boss))
    while orphans := {row_id for row_id, (_, boss) in retained.items() if boss and boss not in retained}:
        retained = {row_id: row for row_id, row in retained.items() if row_id not in orphans}
    published, rejected = (list(csv.DictReader(project.read_output(name).splitlines())) for name in ("t", "t.rejected"))
    assert [int(row["n"]) for row in published] == [index for index, _ in retained.values()]
    assert sorted(int(row["n"]) for row in published + rejected) == list(range(row_count))
    assert all(int(row["_line"]) == int(row["n"]) + 2 and row["_reason"] for row in rejected)
    assert project.run_json("logs", "./p")["stats"]["count_of_rejected_rows"] == len(rejected)


def test_quarantining_every_row_needs_max_errors(project):
    text = "price,day\nfree,2020-01-01\n"
    output = project.run_expecting_error(text, cast_sales("quarantine"))
    assert_error(output, "all-rows-rejected", "`max_errors` to 1")
    assert project.transform_csv(text, cast_sales("quarantine", max_errors=1)) == "price,day\n"


ACCOUNTS = "id,account,town\nx,123-45,Lyon\n2,987-65,Oslo\n"
QUARANTINE_IDS = step("set_types", types={"id": {"type": "integer"}}, on_error="quarantine")
MASK_ACCOUNT = step("find_replace", fields=[{"name": "account", "patterns": [{"find": r"\d", "replace": "*"}]}])
MASKING_PROCESSOR = """
from streamdag import Package, processor

@processor
def mask(package: Package):
    package["t"].map_rows(lambda row: {**row, "account": "*"})
    package.declare_lineage()
"""
BY_TOWN = {"name": "t", "key": ["town"]}
LATER_STEPS = {
    "sort": ([step("sort", sort_by="{account}")], "x,123-45,Lyon,"),
    "find_replace": ([MASK_ACCOUNT], "x,Lyon,"),
    "cached": ([{**MASK_ACCOUNT, "cache": True}], "x,Lyon,"),
    "computed": ([step("add_computed_field", fields=[{"operation": "constant", "target": "account"}])], "x,Lyon,"),
    "renamed": ([step("delete_fields", fields=["account"]), step("rename_fields", fields={"town": "account"})], "x,"),
    "sql": ([step("sql", name="t", query="select * replace (md5(account) as account) from t")], ""),
    "filter keeps": ([step("filter", in_=[{"town": "Lyon"}])], "x,123-45,Lyon,"),
    "filter removes": ([{**step("filter", out=[{"town": "Lyon"}]), "cache": True}], ",,,"),
    "filter on a changed field": ([MASK_ACCOUNT, step("filter", out=[{"account": "***-**"}])], ""),
    "inner join": ([step("join", source=BY_TOWN, target=BY_TOWN, fields={}, mode="inner")], ""),
    "user code": ([{"run": "mask", "code": MASKING_PROCESSOR}], ""),
}


@pytest.mark.parametrize("case", LATER_STEPS)
def test_quarantine_withholds_the_fields_that_a_later_step_may_change(project, case):
    later_steps, expected_cells = LATER_STEPS[case]
    for _ in range(2 if case in ("cached", "filter removes") else 1):
        project.transform_csv(ACCOUNTS, QUARANTINE_IDS, *later_steps)
        assert (
            project.read_output("t.rejected").splitlines()[1] == f"{expected_cells}t.csv,2,1,id is not a valid integer"
        )


def test_quarantine_withholds_cells_by_the_step_that_rejected_them(project):
    unique_towns = step("set_keys", primaryKey="town", on_error="quarantine")
    project.transform_csv(f"{ACCOUNTS}3,555-55,Oslo\n", QUARANTINE_IDS, dump("private"), MASK_ACCOUNT, unique_towns)
    assert [line.split(",")[1] for line in project.read_output("t.rejected").splitlines()] == ["account", "", "***-**"]
    assert "x,123-45,Lyon" in project.read_output("t.rejected", "private")
