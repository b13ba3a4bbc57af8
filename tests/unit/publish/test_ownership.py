"""The files that a run names only when it has staged them, and the globs that must not match them."""

import json
from contextlib import nullcontext

import pytest

from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.publish.ownership import TargetGuard
from streamdag.storage.staging import FileMove
from support.project import dump, load, raises_error, step

WINDOWS = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-03"}


def write_package(project, directory, path, **properties):
    project.write(f"{directory}/{path}", "a\n1\n")
    project.write(f"{directory}/datapackage.json", json.dumps({"resources": [{"path": path}], **properties}))


def stage_package(project, directory):
    write_package(project, "staged", "t.csv", count_of_rows=1)
    names = ("t.csv", "datapackage.json")
    return [FileMove(str(project / "staged" / name), str(project / directory / name), 0, "", "new") for name in names]


def create_guard(project, **definitions):
    project.write_pipelines(**definitions)
    planner = Planner(Project(project.root))
    return TargetGuard(planner, planner.graph.pipelines["./p"])


@pytest.mark.parametrize("address", ["raw/t.csv", "link/t.csv", "*/t.csv", "raw", "raw/datapackage.json"])
@pytest.mark.parametrize("is_dumped", [False, True])
def test_source_of_another_pipeline_is_overwritten_only_if_a_dump_wrote_it(project, address, is_dumped):
    write_package(project, "raw", "t.csv", **({"hash": "1"} if is_dumped else {}))
    (project / "link").symlink_to("raw")
    guard = create_guard(project, p=[load(), dump("raw")], reader=[step("load", from_=address)])
    with nullcontext() if is_dumped else raises_error("overwrites-input", "raw/t.csv", "./reader"):
        guard.validate_publication(stage_package(project, "raw"), [])


@pytest.mark.parametrize("path", ["nested/t.csv", "t.csv"])
def test_nested_package_must_not_overwrite_a_file_of_the_outer_one(project, path):
    write_package(project, "out", path)
    guard = create_guard(project, p=[load(), dump("out/nested")], outer=[load(), dump("out")])
    with nullcontext() if path == "t.csv" else raises_error("duplicate-target", "out/nested/t.csv", "./outer"):
        guard.validate_publication(stage_package(project, "out/nested"), [])


def test_two_steps_must_not_stage_one_file(project):
    moves = stage_package(project, "out")
    guard = create_guard(project, p=[load()])
    guard.validate_steps([[], moves * 2, moves * 2])
    with raises_error("duplicate-target", "out/t.csv"):
        guard.validate_steps([moves, [*moves, moves[0]]])


def test_own_outputs_are_those_of_every_window_and_no_file_beside_them(project):
    day = "2024-01-02T00:00:00+00:00"
    write_package(project, f"out/{day}", "data/t.csv", hash="1")
    write_package(project, "out/other", "t.csv", hash="1")
    lake = step("dump_to_delta", resource="t", path="lake")
    project.write_pipelines(p={"windows": WINDOWS, "pipeline": [load(), dump("out/${window.since}"), lake]})
    own_outputs = Planner(Project(project.root)).graph.pipelines["./p"].find_own_outputs(())
    own = [f"out/{day}/data/t.csv", f"out/{day}/datapackage.json", "lake/day=1/a.parquet", "lake_rejected/a.parquet"]
    others = [f"out/{day}/raw.csv", "out/other/t.csv", "lake2/a.parquet"]
    assert [path for path in (*own, *others) if own_outputs.contains_path(str(project / path))] == own
