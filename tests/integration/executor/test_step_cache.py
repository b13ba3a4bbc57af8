import shutil

import pytest

from support.project import assert_error, dump, load, set_types, step


@pytest.fixture
def cached_step(stateful):
    """A cached step that counts its runs."""
    stateful.write("t.csv", "a\n1\n")
    stateful.write("suffix.txt", "0")
    return {
        **stateful.write_counting_script("counting", "row['a'] += open('suffix.txt').read(); stats['counting'] = 1"),
        "cache": True,
    }


def list_entries(project):
    return list((project / ".cache").glob("*"))


def test_run_resumes_from_the_cache_until_an_input_changes(stateful, cached_step):
    stateful.run(load(), cached_step, dump())
    assert '"counting": 1' in stateful.run(load(), cached_step, set_types(a="number"), dump())
    assert (stateful.count_runs("counting"), stateful.read_types(), stateful.get_dirty_reasons()) == (1, ["number"], {})
    stateful.write("suffix.txt", "5")
    assert stateful.get_dirty_reasons() == {"./p": ["suffix.txt changed"]}
    stateful.run_command("run", "dirty")
    stateful.run_command("run", "./p", "--no-use-cache")
    assert (stateful.count_runs("counting"), stateful.read_output()) == (3, "a\n15\n")


def test_cached_key_enables_the_cache_and_superseded_entries_are_pruned(project):
    project.write("t.csv", "a\n1\n")
    project.write(".cache/unrelated", "")
    cached_step = {**project.write_counting_script("counting"), "cached": True}
    for limit in (1, 2, 2):
        project.run(load(limit_rows=limit), cached_step)
    assert (project.count_runs("counting"), len(list_entries(project))) == (2, 2)
    assert "Removed 1 cached step" in project.run_command("clean")
    assert (list_entries(project), project.get_dirty_reasons()) == ([project / ".cache/unrelated"], {})


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:], lambda data: b""]
)
def test_corrupt_cache_entry_is_rebuilt(project, corrupt):
    project.write("t.csv", "a\n1\n")
    project.run(load(), {**project.write_counting_script("counting"), "cache": True}, dump())
    [entry] = list_entries(project)
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert "corrupt" in project.run_command("run", "./p")
    project.run_command("run", "./p")
    assert (project.count_runs("counting"), project.read_output()) == (2, "a\n1\n")


def test_entry_is_saved_if_a_later_step_fails_immediately(stateful, cached_step):
    stateful.write("t.csv", "a\n" + "1\n" * 200_000)
    cached_step = {**stateful.write_counting_script("counting"), "cache": True}
    output = stateful.run_failing(load(), cached_step, stateful.write_script("broken", "1 / 0"), dump())
    assert_error(output, "user-code", "Step 3, broken")
    stateful.run(load(), cached_step, dump())
    assert (stateful.count_runs("counting"), stateful.read_descriptor()["count_of_rows"]) == (1, 200_000)


@pytest.mark.parametrize("fault", ["os._exit(0)", "__import__('atexit').register(os._exit, 3)"])
def test_entry_is_not_saved_if_an_earlier_step_fails(stateful, cached_step, fault):
    stateful.run_failing(load(), stateful.write_row_script("faulty", fault), cached_step, dump())
    assert list_entries(stateful) == []


def test_run_never_resumes_after_an_unpublished_dump(stateful, cached_step):
    first_steps = [load(), dump("first"), {**stateful.write_counting_script("counting"), "cache": True}]
    stateful.run_failing(*first_steps, stateful.write_script("broken", "1 / 0"))
    stateful.run(*first_steps, dump())
    assert (stateful.count_runs("counting"), stateful.read_output(directory="first")) == (2, "a\n1\n")
    stateful.run(*first_steps, dump("other"))
    assert (stateful.count_runs("counting"), stateful.get_dirty_reasons()) == (2, {})
    shutil.rmtree(stateful / "first")
    stateful.run_command("run", "dirty")
    assert (stateful.count_runs("counting"), stateful.read_output(directory="first")) == (3, "a\n1\n")


def test_cached_load_does_not_depend_on_the_next_step(project):
    project.write("t.csv", "a\n1\n")
    project.run(cached := {**load(), "cache": True}, set_types(a="string"), dump())
    assert "Resuming" in project.run(cached, step("update_package"), dump())
    assert project.read_types() == ["integer"]


def test_cached_load_still_infers_the_format_of_a_declared_number(project):
    project.write("t.csv", 'v\n"1,234.50"\n')
    project.run({**load(), "cache": True}, dump())
    project.run({**load(), "cache": True}, step("set_types", types={"v": {"type": "number"}}), dump())
    assert project.read_output() == "v\n1234.50\n"
