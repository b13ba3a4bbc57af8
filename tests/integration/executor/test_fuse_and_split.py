import random
import subprocess
import sys

import pytest

from support.project import assert_error, dump, load, set_types, step

SET_KEYS = step("set_keys", primaryKey=["id"])


def test_fused_output_equals_unfused_output(project):
    generator = random.Random(5)
    rows = (f"{n},{generator.choice(['1.50', '2.5', ''])},{generator.choice('abc')}\n" for n in range(300_000))
    project.write("t.csv", "id,price,category\n" + "".join(rows))
    total = {"operation": "multiply", "target": "total", "source": ["id", "price"]}
    steps = [
        load(),
        set_types(id="integer"),
        step("filter", out=[{"category": "c"}]),
        {**step("duplicate"), "cache": True},
    ]
    steps += [step("add_computed_field", fields=[total]), project.write_row_script("custom", "row['category'] += '!'")]
    steps += [step("sort", sort_by=["category", "total"]), SET_KEYS, dump()]
    project.environment.pop("STREAMDAG_FUSE", None)
    outputs = []
    for fuse in (False, True):
        project.run_command("clean")
        project.run(*steps, fuse=fuse)
        outputs.append((project.read_files(), project.run_json("logs", "p")["rows"]))
        (project / "out/datapackage.json").unlink()
    assert outputs[0] == outputs[1]


def test_only_standard_steps_share_a_process(project):
    print_process_count = (
        "print('processes', len(open(f'/proc/{os.getppid()}/task/{os.getppid()}/children').read().split()))"
    )
    project.write("t.csv", "a\n" + f"{'x' * 200}\n" * 200_000)  # so that no step has exited yet
    steps = [
        load(),
        step("update_package"),
        project.write_row_script("custom", f"if not index: {print_process_count}"),
        set_types(a="string"),
    ]
    assert "custom: processes 3" in project.run(*steps, dump(), fuse=True)


def test_error_names_the_fused_step_that_failed(project):
    project.write("t.csv", "a\n1\nx\n")
    output = project.run_failing(load(), step("update_package"), set_types(a="integer"), dump(), fuse=True)
    assert_error(output, "cast-failed", "Step 3, set_types")


def load_glob(**parameters):
    return step("load", from_="in/*.csv", name="t", **parameters)


def with_split(definition):
    return {**definition, "split": True}


def test_split_output_equals_unsplit_output(project):
    for name, text in {
        "a": "id,code\n1,7\n2,8\n",
        "b": "CODE;Id;late\n007;3;1,5\n",
        "c": "id\n",
        "d": "id\n4\n",
    }.items():
        project.write(f"in/{name}.csv", text)
    custom = project.write_row_script("custom", "stats['rows'] = index + 1; print('id', row['id'])")
    project.run(load_glob(origin_field="file"), custom, SET_KEYS, dump())
    unsplit_files = project.read_files()
    output = project.run(load_glob(origin_field="file"), with_split(custom), SET_KEYS, dump())
    assert project.read_files() == unsplit_files
    assert (
        project.read_output() == 'id,code,late,file\n1,7,,in/a.csv\n2,8,,in/a.csv\n3,007,"1,5",in/b.csv\n4,,,in/d.csv\n'
    )
    assert "custom: id 3" in output
    run = project.run_json("logs", "p")
    assert (run["stats"]["rows"], run["rows"]) == (
        4,
        [["load", 4], ["custom", 4], ["set_keys", 4], ["dump_to_path", 4]],
    )
    assert not project.get_dirty_reasons()
    project.write("in/e.csv", "id\n1\n")
    project.write("custom.py", (project / "custom.py").read_text() + "\n")
    assert project.get_dirty_reasons() == {"./p": ["custom.py changed", "in/e.csv is new"]}
    assert_error(project.run_failing(load_glob(), with_split(custom), SET_KEYS, dump()), "key-violated", "primary key")


def test_error_names_the_partition_that_failed(project):
    project.write("in/a.csv", "id\n1\n")
    project.write("in/b.csv", "id\nx\n")
    output = project.run_failing(load_glob(), with_split(set_types(id="integer")), dump())
    assert_error(output, "cast-failed", "in/b.csv: Step 2, set_types")
    source = """
        import os
        from streamdag import processor
        @processor
        def set_title_to_pid(package):
            package.descriptor["title"] = str(os.getpid())
    """
    output = project.run_failing(load_glob(), with_split(project.write_script("set_title_to_pid", source)), dump())
    assert_error(output, "partition-mismatch", "in/a.csv", "in/b.csv")


@pytest.mark.parametrize(
    ("steps", "named_value"),
    [
        ([load_glob(), with_split(step("sort", sort_by=["id"]))], "sort"),
        ([load_glob(), with_split(step("set_types", on_error="drop"))], "set_types"),
        ([load_glob(), with_split(load())], "load"),
        ([load_glob(), step("duplicate"), with_split(step("concatenate", fields={"id": []}))], "concatenate"),
        ([with_split(load_glob(limit_rows=1))], "limit"),
        ([with_split(step("update_package"))], "glob"),
    ],
)
def test_invalid_split_is_rejected(project, steps, named_value):
    assert_error(project.run_failing(*steps, dump()), "invalid-split", named_value)


def test_step_before_the_split_cannot_be_cached(project):
    assert_error(project.run_failing({**with_split(load_glob()), "cache": True}, dump()), "invalid-cache", "split")


def test_output_is_the_same_with_every_optimizer_rule_disabled(project):
    project.write("in/a.csv", "id,price\n1,1.50\n")
    project.write("in/b.csv", "id,price\n2,3\n")
    counting = with_split(project.write_counting_script("counting"))
    project.run(load_glob(), set_types(price="number"), counting, SET_KEYS, dump(), fuse=True)
    optimized_files = project.read_files()
    (project / "out/t.csv").unlink()
    program = """if True:
        from pathlib import Path
        from streamdag.executor.orchestrator import Orchestrator
        from streamdag.model.options import RunOptions
        from streamdag.planner.optimizer import RULES
        from streamdag.planner.planner import Planner
        from streamdag.planner.project import Project
        Orchestrator(Planner(Project(Path.cwd())), RunOptions(disabled_rules=tuple(RULES)), print).run("p")
    """
    subprocess.run([sys.executable, "-c", program], cwd=project.root, env=project.environment, check=True)
    assert project.read_files() == optimized_files
    assert project.count_runs("counting") == 2 + 1  # once for each file, then once for both
