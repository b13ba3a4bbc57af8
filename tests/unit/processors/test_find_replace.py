from support.project import raises_error, set_types, step


def find_replace(name, *pairs):
    patterns = [{"find": pattern, "replace": replacement} for pattern, replacement in pairs]
    return step("find_replace", fields=[{"name": name, "patterns": patterns}])


def test_patterns_apply_in_order(in_process):
    steps = (
        find_replace("a", (r"^(\d+) \(\w\)", r"\1"), ("k", "$1"), ("^$", 0)),
        set_types(b="integer"),
        find_replace("b", (1, 2)),
    )
    assert in_process.transform_csv("a,b\n20 (x),11\n,3\nk,\n", *steps) == "a,b\n20,22\n0,3\n$1,\n"


def test_invalid_pattern_is_an_error(in_process):
    with raises_error("invalid-pattern", "'('"):
        in_process.transform_csv("a\n1\n", find_replace("a", ("(", "")))


def test_edited_cast_value_is_not_parsed_with_the_source_format(in_process):
    steps = (
        set_types(d={"type": "date", "format": "%Y-%d-%m"}, s="string"),
        find_replace("d", ("2020", "2021")),
        find_replace("s", ("o", "0")),
    )
    assert in_process.transform_csv("d,s\n2020-01-02,\n", *steps) == "d,s\n2021-02-01,\n"
