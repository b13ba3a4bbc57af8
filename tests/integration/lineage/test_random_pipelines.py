"""Changing a source column changes only the published columns that depend on it according to lineage."""

import csv
import os
import random

import pytest

import streamdag
from support.project import dump, load, step

SOURCES = {"t": ["a", "b", "c", "d"], "u": ["e", "f"]}
COLUMNS = [(table, name) for table, names in SOURCES.items() for name in names]


def generate_step_plans(rng):
    fields = list(SOURCES["t"])
    steps = []
    for number in range(5):
        first, second, third = rng.sample(fields, 3)
        target = rng.choice([f"n{number}", third])
        operation = rng.choice(["rename", "sum", "text", "filter", "sort", "join", "unpivot", "sql", "replace", "keys"])
        if operation == "unpivot":
            fields = [*(name for name in fields if name not in (first, second)), f"k{number}", target := f"n{number}"]
        elif operation in ("sum", "text", "join") and target not in fields:
            fields.append(target)
        join_options = (rng.choice(["inner", "half-outer", "full-outer"]), rng.choice(["sum", "last", "count"]))
        steps.append((operation, number, first, second, target, join_options))
    return steps


def build_step(operation, number, first, second, target, join_options):
    selection = {"resources": "t"}
    key = {"name": f"k{number}", "type": "integer"}
    value = {"name": target, "type": "integer"}
    unpivoted = [{"name": name, "keys": {key["name"]: index}} for index, name in enumerate((first, second))]
    join_sides = {"source": {"name": "u", "key": ["e"]}, "target": {"name": "t", "key": [first]}}
    return {
        "rename": step("rename_fields", fields={first: second, second: first}, **selection),
        "sum": step(
            "add_computed_field", fields=[{"operation": "sum", "source": [first, second], "target": value}], **selection
        ),
        "text": step(
            "add_computed_field", fields=[{"operation": "join", "source": [first], "target": value}], **selection
        ),
        "filter": step("filter", out=[{first: 1}], **selection),
        "sort": step("sort", sort_by=[first], **selection),
        "join": step(
            "join", **join_sides, mode=join_options[0], fields={target: {"name": "f", "aggregate": join_options[1]}}
        ),
        "unpivot": step("unpivot", unpivot=unpivoted, extraKeyFields=[key], extraValueField=value, **selection),
        "sql": step("sql", name="t", query=f"select * replace ({first} + {second} as {first}) from t"),
        "replace": step(
            "find_replace", fields=[{"name": first, "patterns": [{"find": "2", "replace": "3"}]}], **selection
        ),
        "keys": step("set_keys", uniqueKeys=[[first, second]], on_error="drop", **selection),
    }[operation]


@pytest.mark.parametrize("seed", range(int(os.environ.get("LINEAGE_SEEDS", "2"))))
def test_output_is_unaffected_by_columns_outside_its_lineage(project, seed):
    rng = random.Random(seed)
    steps = generate_step_plans(rng)
    values = {column: [rng.randrange(4) for _ in range(8)] for column in COLUMNS}

    def run_and_read_columns():
        for table, names in SOURCES.items():
            rows = [names, *zip(*(values[table, name] for name in names), strict=True)]
            project.write(f"{table}.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
        project.run_command("run", "p")
        names, *rows = csv.reader(project.read_output().splitlines())
        return {name: [row[index] for row in rows] for index, name in enumerate(names)}

    spec = [load(), load("u"), *(build_step(*plan) for plan in steps), step("set_keys", uniqueKeys=[]), dump()]
    project.write_pipelines(p={"pipeline": spec})
    before = run_and_read_columns()
    lineage = streamdag.column_lineage(project.root)
    assert lineage.upstream().opaque_steps == []
    # One run changes every source column that is not in the lineage of `output`.
    output = rng.choice(list(before))
    origins = lineage.upstream(f"out/t.csv.{output}").columns
    for table, name in COLUMNS:
        is_dependency = ("out/t.csv", output) in lineage.downstream(f"{table}.csv.{name}").columns
        assert is_dependency == ((f"{table}.csv", name) in origins)
        values[table, name] = values[table, name] if is_dependency else [rng.randrange(4) for _ in range(8)]
    assert run_and_read_columns()[output] == before[output]
