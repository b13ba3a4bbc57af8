"""Steps with `code:`, `flow:`, `exec:` and `runner:`."""

import shutil

import pytest

from support.project import assert_error, dump, load, set_types, step

FLOW = """
from dataflows import Flow, add_field, update_package

def flow(parameters, datapackage, resources, stats):
    def double(row):
        row["twice"] = int(row["a"]) * parameters["by"]
        stats["rows"] = stats.get("rows", 0) + 1
    return Flow(add_field("twice", "integer", resources="t"), double, update_package(title="T"), [{"x": 1}])
"""
UPPERCASE_CODE = (
    "from datapackage_pipelines.wrapper import process\nprocess(process_row=lambda row, *_: {'a': row['a'].upper()})"
)


def test_inline_code(project):
    assert project.transform_csv("a\nx\n", {"run": "label", "code": UPPERCASE_CODE}) == "a\nX\n"
    project.write_pipelines(p=[load(), {"code": UPPERCASE_CODE.replace("upper", "uper")}, dump()])
    assert project.get_dirty_reasons() == {"./p": ["its spec changed at step 2, code"]}
    assert "line 2, in <lambda>\n      process(" in project.run_command("run", "./p", status=1)


def test_flow_step(project):
    project.write("my-flow.py", FLOW)
    project.write("t.csv", "a\n2\n")
    project.write("notes.pdf", "%PDF")
    notes = step("add_resource", name="notes", url="notes.pdf", path="notes.pdf")
    output = project.run(notes, load(), {"flow": "my-flow", "parameters": {"by": 3}}, dump())
    assert (project.read_output(), project.read_output("res_3"), project.read_descriptor()["title"]) == (
        "a,twice\n2,6\n",
        "x\n1\n",
        "T",
    )
    assert '"rows": 1' in output
    assert project.get_dirty_reasons() == {}
    project.write("my-flow.py", FLOW.replace('row["a"]', 'row["b"]'))
    assert project.get_dirty_reasons() == {"./p": ["my-flow.py changed"]}
    output = project.run_command("run", "./p", status=1)
    assert 'File "my-flow.py", line 6, in double' in output
    assert "site-packages" not in output


@pytest.mark.skipif(not shutil.which("perl"), reason="perl is not installed")
def test_exec_step_in_another_language(project):
    project.write(
        "tax.pl",
        r"""use JSON::PP; my ($json, $rate, $rows) = (JSON::PP->new->utf8);
        while (my $line = <STDIN>) {
            my $message = $json->decode($line);
            if ($message->{package}) {
                $rate = $message->{parameters}{rate};
                push @{$message->{package}{resources}[0]{schema}{fields}}, {name => "tax", type => "number"};
            }
            if ($message->{row}) { $message->{row}{tax} = $message->{row}{price} * $rate; $rows++ }
            $message->{end}{taxed} = $rows if $message->{end};
            print $json->encode($message), "\n";
        }
        print STDERR "all done\n";""",
    )
    project.write("t.csv", "name;price;day\nZoë;2,5;31/01/2020\n")
    output = project.run(load(), {"exec": "perl tax.pl", "parameters": {"rate": 0.5}, "inputs": ["tax.pl"]}, dump())
    assert project.read_output() == "name,price,day,tax\nZoë,2.5,2020-01-31,1.25\n"
    assert '"taxed": 1' in output
    assert "perl: all done" in output
    assert project.get_dirty_reasons() == {}


def test_exec_protocol_round_trips_through_cat(project):
    text = "a,b,c,d\n" + '1.50,"""é\n\\",True,"{""k"": [1]}"\n,,False,\n' * 20_000
    assert project.transform_csv(text, set_types(d="object"), {"exec": ["cat"]}) == text
    assert "ran a program with no `inputs`" in project.get_dirty_reasons()["./p"][0]


@pytest.mark.parametrize(
    ("command", "code", "values"),
    [
        ("head -n 3", "invalid-exec-output", ["head", '"end"']),
        ("sh -c 'cat; exit 3'", "process-failed", ["sh", "status 3"]),
        ("sh -c 'echo hello; cat'", "invalid-exec-output", ["line 1", "'hello'"]),
        ("sed 2d", "invalid-exec-output", ["line 2", '"resource"']),
        ("no-such-program", "process-failed", ["no-such-program"]),
    ],
)
def test_failed_program_publishes_nothing(project, command, code, values):
    assert_error(project.run_expecting_error("a\n1\n2\n", {"exec": command}), code, *values)


@pytest.mark.parametrize("wrapper", ["env MODE={env[USE]} {cmd}", 'sh -c "echo starting; MODE={env[USE]} {cmd}"'])
def test_runner_wraps_a_step(project, wrapper):
    project.write("dpp-runners.yaml", f"remote:\n  kind: wrapped-python\n  parameters:\n    wrapper: '{wrapper}'\n")
    project.environment["USE"] = "far"
    custom = {
        **project.write_row_script("s", "row['a'] += os.popen('echo $MODE').read().strip() * int(row['n'])"),
        "runner": "remote",
    }
    project.write("t.csv", "a,n\nx,1\n")
    project.run({**load(), "runner": "undefined"}, custom, {**dump(), "runner": "remote"})
    assert project.read_output() == "a,n\nxfar,1\n"
    project.write("t.csv", "a,n\nx,y\n")
    assert_error(project.run_failing(load(), custom, dump()), "user-code", 'File "s.py", line 4')


def test_runner_that_cannot_start_is_an_error(project):
    project.write("dpp-runners.yaml", "remote: {kind: wrapped-python, parameters: {wrapper: 'false {cmd}'}}")
    output = project.run_expecting_error("a\n1\n", {**step("printer"), "runner": "remote"})
    assert_error(output, "process-failed", "false", "status 1")
