"""Long pipelines run in stages, so that their processes fit in `--memory`."""

from support.project import assert_error, dump, load, step


def run_in_stages(project, *steps, status=0):
    """Run `steps` with a memory limit so low that no two steps of user code are in one stage."""
    project.write("t.csv", "id\n" + "".join(f"{index}\n" for index in range(20_000)))
    project.write_pipelines(p=list(steps))
    return project.run_command("run", "./p", "--memory", "200MB", status=status)


def test_rows_and_dumps_cross_stages_and_earlier_processes_have_exited(project):
    record_pid = "if not index: open('../pid', 'w').write(str(os.getpid()))"
    first = project.write_row_script("first", f"row['id'] = str(int(row['id']) + 1)\n{record_pid}")
    second = project.write_row_script("second", "assert index or not os.path.exists('/proc/' + open('../pid').read())")
    run_in_stages(project, load(), dump("early"), first, step("duplicate", **{"target-name": "copy"}), second, dump())
    assert project.read_output(directory="early").split()[1:] == [str(index) for index in range(20_000)]
    assert (
        project.read_output().split()[1:]
        == project.read_output("copy").split()[1:]
        == [str(index + 1) for index in range(20_000)]
    )
    assert project.list_temporary_files() == []


def test_failure_starts_no_later_stage_and_publishes_nothing(project):
    steps = [
        {**load(), "cache": True},
        dump(),
        project.write_row_script("failing", "1 / 0"),
        project.write_counting_script("later"),
    ]
    output = run_in_stages(project, *steps, status=1)
    assert_error(output, "user-code", "Step 3, failing", "ZeroDivisionError")
    assert (project.count_runs("later"), project.read_files(), project.list_temporary_files()) == (0, {}, [])
