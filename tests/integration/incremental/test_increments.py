"""What steps and merges do with the rows past a watermark."""

import random

import pytest

from support.project import assert_error, dump, load, set_types, step
from support.servers import Database

pytestmark = pytest.mark.fused

DROP_WATERMARK = step("delete_fields", fields=["at"])
LOOKUP = step("load", from_="lookup.csv", name="lookup")


def load_files(**parameters):
    return step("load", from_="in/*.csv", name="t", watermark="at", **parameters)


def query(text):
    return step("sql", name="t", query=text)


def merge(mode, *keys, table="t"):
    tables = {table: {"resource-name": "t", "mode": mode, "keys": list(keys)}}
    return step("dump_to_sql", engine="sqlite:///target.db", tables=tables)


def read_target(project, columns="v", table="t"):
    rows = sorted(Database(f"sqlite:///{project / 'target.db'}")(f"select {columns} from {table}"))
    return rows if "," in columns else [value for (value,) in rows]


def write_rows(project, name, rows):
    project.write(f"in/{name}.csv", "\n".join(["g,v,at", *rows.split(), ""]))


def run_files(project, steps, *files):
    """Add each of `files`, which have `g,v,at` rows, and run."""
    project.write("lookup.csv", "g,label\nA,x\nB,y\n")
    for number, rows in enumerate(files):
        write_rows(project, number, rows)
        project.run(*steps)


@pytest.mark.parametrize(
    "steps",
    [
        [step("rename_fields", fields={"at": "modified"})],
        [step("sort", sort_by="{v}"), DROP_WATERMARK],
        [query("select lower(g) as g, v from t where v > 0")],
        [step("deduplicate", keys=["g"])],
        [step("set_keys", primaryKey="g"), DROP_WATERMARK],
        [LOOKUP, query("select t.*, label from lookup join t using (g)")],
    ],
)
def test_highest_watermark_value_of_a_key_wins(project, steps):
    steps = [load_files(look_back=100), *steps, merge("merge_upsert", "g")]
    run_files(project, steps, "A,1,9 A,2,5 B,3,5 A,4,", "A,5,8 B,6,4 B,7,5")
    assert read_target(project) == [1, 7]


def test_late_row_is_compared_with_the_table_if_the_newer_row_has_left_the_source(project):
    lake = step("dump_to_delta", resource="t", path="lake", mode="merge_upsert", keys=["g"])
    steps = [load_files(look_back=100), merge("merge_upsert", "g"), merge("append", table="log"), lake]
    for rows in ("A,1,9", "A,2,5 B,3,5"):
        write_rows(project, "export", rows)
        project.run(*steps)
    assert read_target(project) == [1, 3]
    assert read_target(project, table="log") == [1, 2, 3]
    project.write_pipelines(back=[step("load", from_="lake", name="t"), step("sort", sort_by="{v}"), dump()])
    project.run_command("run", "./back")
    assert project.read_output() == "g,v,at\nA,1,9\nB,3,5\n"


def test_late_row_that_cannot_be_compared_fails(project):
    steps = [load_files(look_back=100), DROP_WATERMARK, merge("merge_upsert", "g"), merge("append", table="log")]
    run_files(project, steps, "A,1,9", "B,2,5")
    write_rows(project, "late", "A,3,5")
    assert_error(project.run(*steps, status=1), "invalid-increment", "'at'")


def select_group_rows(files):
    """Return the `v` of each row that `merge_overwrite` by `g` keeps, as docs/incremental.md defines it."""
    is_snapshot = [len({(g, at) for g, _, at in rows}) == len({g for g, _, _ in rows}) for rows in files]
    kept = set()
    for group in "ABC":
        parts = {index: part for index, rows in enumerate(files) if (part := {row for row in rows if row[0] == group})}
        highest = {index: max(at for _, _, at in part) for index, part in parts.items()}
        for index, part in parts.items():
            later = [other for other in parts if highest[other] > highest[index]]
            if not any(part & parts[other] or (is_snapshot[index] and is_snapshot[other]) for other in later):
                kept |= part
    return sorted(v for _, v, _ in kept)


@pytest.mark.parametrize("seed", range(3))
def test_groups_equal_those_of_the_model_after_each_run(project, seed):
    rng = random.Random(seed)
    files = []
    for run_number in range(5):
        earlier_rows = sorted({row for rows in files for row in rows})
        if not files or rng.random() < 0.7:
            files.append(set(rng.sample(earlier_rows, rng.choice([0, 0, 1]) if files else 0)))
        index = len(files) - 1
        files[index] |= {(rng.choice("ABC"), run_number * 10 + v, run_number + rng.randrange(2)) for v in range(3)}
        write_rows(
            project, index, " ".join(",".join(map(str, row)) for row in sorted(files[index], key=lambda row: row[1]))
        )
        project.run(load_files(look_back=100), merge("merge_overwrite", "g"))
        assert read_target(project) == select_group_rows(files), files


def test_unchanged_file_is_read_only_if_it_may_have_a_touched_group(project):
    steps = [load_files(), merge("merge_overwrite", "g")]
    run_files(project, steps, "A,1,1 A,2,2", "B,3,3 B,4,4")
    write_rows(project, "last", "B,5,5")
    assert "1 file loaded before" in project.run(*steps)
    assert read_target(project) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("keys", [("'a'", "'b'"), ("1", "2")])
def test_group_is_read_whole_from_a_database(project, keys):
    source = Database(f"sqlite:///{project / 's.db'}")
    source(f"create table s (g {'integer' if keys[0].isdigit() else 'text'}, v integer, at integer)")
    steps = [step("load", from_="sqlite:///s.db", table="s", name="t", watermark="at"), merge("merge_overwrite", "g")]
    for rows in ("({0}, 1, 1), ({1}, 2, 2), ({1}, 3, 3)", "({0}, 4, 4)"):
        source(f"insert into s values {rows.format(*keys)}")
        project.run(*steps)
    assert read_target(project) == [1, 2, 3, 4]


@pytest.mark.parametrize("steps", [[], [query("from t")]])
def test_row_is_quarantined_once_although_its_group_is_read_again(project, steps):
    quarantine = step("set_types", types={"v": {"type": "integer"}}, on_error="quarantine")
    steps = [load_files(), *steps, quarantine, merge("merge_overwrite", "g")]
    run_files(project, steps, "A,1,1 A,x,2", "A,2,3 A,y,4", "A,3,5")
    assert read_target(project) == [1, 2, 3]
    assert read_target(project, table="t_rejected") == ["x", "y"]


SUM_BY_JOIN = step(
    "join", source={"name": "t", "key": ["g"]}, target={"name": "t"}, fields={"g": {}, "v": {"aggregate": "sum"}}
)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([query("with u as (from t where v > 0) select g, sum(v) as v from u group by g")], [2, 5]),
        ([SUM_BY_JOIN], [2, 5]),
        ([query("from t qualify row_number() over (partition by g order by v) = 1")], [1, 2]),
    ],
)
def test_rows_may_be_combined_by_the_merge_key(project, steps, expected):
    run_files(project, [load_files(), *steps, merge("merge_upsert", "g")], "A,1,1 B,2,2", "A,4,3")
    assert read_target(project) == expected


def test_deduplicate_of_whole_rows_may_feed_an_append(project):
    for rows in ("A,1,1 A,1,1", "A,1,1 A,1,1 A,1,1 A,2,2"):
        write_rows(project, "export", rows)
        project.run(load_files(), step("deduplicate"), merge("append"))
    assert read_target(project) == [1, 2]


def join_by_g(source, target, **parameters):
    return step("join", source={"name": source, "key": ["g"]}, target={"name": target, "key": ["g"]}, **parameters)


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([query("select g, sum(v) as v from t group by g"), merge("append")], "sql"),
        ([query("select upper(g) as g, v from t"), merge("merge_overwrite", "g")], "sql"),
        ([step("deduplicate", keys=["g"]), merge("append")], "deduplicate"),
        ([step("deduplicate", keys=["g"], latest_by=["at"]), merge("merge_upsert", "v")], "deduplicate"),
        ([SUM_BY_JOIN, step("filter", out=[{"v": 9}]), merge("merge_upsert", "g")], "filter"),
        ([LOOKUP, join_by_g("lookup", "t", fields={"label": {}}, mode="full-outer"), merge("append")], "join"),
        ([join_by_g("t", "t", fields={"count": {"aggregate": "count"}}), merge("append")], "join"),
        ([LOOKUP, step("concatenate", fields={"g": []}, target={"name": "t"}), merge("append")], "concatenate"),
    ],
)
def test_step_that_needs_other_rows_is_rejected(project, steps, name):
    project.write("lookup.csv", "g,label\nA,x\n")
    write_rows(project, 0, "A,1,1")
    assert_error(project.run(load_files(), *steps, status=1), "invalid-increment", name, "`watermark`")
    assert not (project / "target.db").exists()


def test_plan_names_full_refresh_after_a_lookup_file_has_changed(project):
    steps = [LOOKUP, load_files(), join_by_g("lookup", "t", fields={"label": {}}), merge("append")]
    run_files(project, steps, "A,1,1", "B,2,2")
    assert "--full-refresh" not in project.run_command("plan")
    project.write("lookup.csv", "g,label\nA,z\nB,y\n")
    assert "--full-refresh" in project.run_command("plan")
    project.run_command("run", "./p", "--full-refresh")
    assert read_target(project, "label") == ["y", "z"]
    assert "--full-refresh" not in project.run_command("plan")


def test_plan_names_full_refresh_once_a_run_has_seen_a_changed_lookup_table(project, database):
    database("create table lookup as select 'A' as g, 'x' as label")
    lookup = step("load", from_="env://DPP_DB_ENGINE", table="lookup", name="lookup")
    steps = [lookup, load_files(), query("from t left join lookup using (g)"), merge("append")]
    run_files(project, steps, "A,1,1", "B,2,2")
    assert "--full-refresh" not in project.run_command("plan")
    database("update lookup set label = 'z'")
    project.run(*steps)
    assert "--full-refresh" in project.run_command("plan")


def write_dpp_step(project, rows):
    source = f"""
        from itertools import islice
        from datapackage_pipelines.wrapper import ingest, spew
        _, package, resources = ingest()
        spew(package, ({rows} for rows in resources))"""
    return project.write_script("custom", source)


def write_processor(project, statement):
    source = f"""
        from streamdag import processor
        @processor
        def custom(package):
            table = package["t"]
            {statement}"""
    return project.write_script("custom", source)


@pytest.mark.parametrize(
    ("write_step", "code", "is_row_wise"),
    [
        (write_dpp_step, "(dict(row) for row in rows if row['v'] != '0')", True),
        (write_dpp_step, "sorted(rows, key=lambda row: row['v'])", False),
        (write_dpp_step, "islice(rows, 1)", False),
        (write_dpp_step, "({**row, 'g': row['g'].lower()} for row in rows)", False),
        (write_processor, "table.replace(dict(row) for row in table.rows()); table.map_rows(dict)", True),
        (
            write_processor,
            "total = sum(map(len, table.batches())); table.map_rows(lambda row: row | {'v': total})",
            False,
        ),
    ],
)
def test_undeclared_user_code_is_judged_by_what_it_does(project, write_step, code, is_row_wise):
    steps = [load_files(), write_step(project, code), merge("merge_overwrite", "g")]
    write_rows(project, 0, "A,1,1 A,2,2")
    if is_row_wise:
        project.run(*steps)
        assert read_target(project) == [1, 2]
    else:
        assert_error(project.run(*steps, status=1), "invalid-increment", "custom", "`watermark`")


def test_flow_that_streams_its_rows_is_row_wise(project):
    project.write_script("custom", "from dataflows import *\ndef flow(*_): return Flow(add_field('w', 'integer', 1))")
    run_files(project, [load_files(), {"flow": "custom"}, merge("append")], "A,1,1 A,2,2")
    assert read_target(project, "w") == [1, 1]


def test_user_code_that_collects_rows_before_a_split_must_be_declared_row_wise(project):
    write_rows(project, 0, "A,1,1")
    source = step("load", from_="in/*.csv", name="t")
    custom = {**write_dpp_step(project, "list(rows)"), "split": True}
    assert_error(project.run(source, custom, dump(), status=1), "invalid-split", "custom", "row_wise")
    project.run(source, {**custom, "row_wise": True}, dump())


def test_declared_watermark_must_be_applied(project):
    source = """
        from streamdag import SourceTraits, StepTraits, processor
        @processor(traits=StepTraits(source=SourceTraits(resource_name="t", watermark_columns=["at"])))
        def custom(package):
            package.add("t", {"at": "integer"}, [{"at": 1}])"""
    output = project.run(project.write_script("custom", source), merge("append"), status=1)
    assert_error(output, "invalid-traits", "custom", "'at'")


def test_merge_key_must_have_a_value_in_some_column(project):
    project.write("t.csv", "g,h,v\nA,,1\n")
    project.run(load(), merge("merge_overwrite", "g", "h"))
    project.write("t.csv", "g,h,v\nA,,2\n,,3\n")
    assert_error(project.run(load(), merge("merge_overwrite", "g", "h"), status=1), "null-merge-key", "'g'", "line 3")
    assert read_target(project) == [1]


def test_updated_column_covers_every_table_of_a_resource(project):
    tables = {name: {"resource-name": "t", "mode": "update", "keys": [name]} for name in "gv"}
    project.write("t.csv", "g,v\nA,1\nA,2\nB,2\nC,3\n")
    project.run(load(), step("dump_to_sql", engine="sqlite:///target.db", tables=tables, updated_column="u"), dump())
    assert project.read_output() == "g,v,u\nA,1,False\nA,2,True\nB,2,True\nC,3,False\n"


@pytest.mark.parametrize(
    ("steps", "values", "expected"),
    [
        ([], ["01/02/2024", "13/02/2024"], ["01/02/2024", "13/02/2024"]),
        ([], ["", "13/02/2024", "01/03/2024"], ["2024-02-13", "2024-03-01"]),
        ([set_types(v="date")], ["02/13/2024", "03/01/2024"], ["2024-02-13", "2024-03-01"]),
    ],
)
def test_inferred_type_is_kept(project, steps, values, expected):
    steps = [load_files(), *steps, merge("append")]
    run_files(project, steps, *(f"A,{value},{number}" for number, value in enumerate(values)))
    assert read_target(project, table="t where v is not null") == expected


def test_file_that_contradicts_an_inferred_date_format_fails(project):
    steps = [load_files(), merge("append")]
    run_files(project, steps, "A,13/02/2024,1")
    write_rows(project, "next", "A,02/14/2024,2")
    assert_error(project.run(*steps, status=1), "inferred-type-changed", "'v'", "%d/%m/%Y", "--full-refresh")
