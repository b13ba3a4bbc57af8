from support.project import load, step


def test_first_and_last_rows_are_shown_with_control_characters_escaped(project):
    project.write("t.csv", "a,b\n" + "".join(f"{number},\x1b\n" for number in range(101, 201)))
    output = project.run(load(), step("printer", num_rows=2, last_rows=1))
    table = [line.split() for line in output.splitlines()[4:-1]]
    assert table == [["1", "101", r"\x1b"], ["2", "102", r"\x1b"], ["..."], ["100", "200", r"\x1b"]]
