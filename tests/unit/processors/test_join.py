import pytest

from support.project import dump, load, raises_error, step

PRICES = "k,price,note\na,1.50,x\nb,2,\na,2.25,y\n,9,nobody\nz,4,extra\n"
SALES = "k,n\nb,1\nq,2\na,3\n,4\n"


def join(fields, key=("k",), target_key=("k",), target="t", delete=True, **parameters):
    keys = [list(value) if isinstance(value, tuple) else value for value in (key, target_key)]
    source = {"name": "s", "key": keys[0], "delete": delete}
    return step("join", source=source, target={"name": target, "key": keys[1]}, fields=fields, **parameters)


def run_join(in_process, source, target, *steps):
    in_process.write("s.csv", source)
    return in_process.transform_csv(target, load("s"), *steps)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "b,1,2\nq,2,\na,3,3.75\n,4,\n"),
        ({"full": False}, "b,1,2\na,3,3.75\n"),
        ({"mode": "full-outer"}, "b,1,2\nq,2,\na,3,3.75\n,4,\n,,9\nz,,4\n"),
    ],
    ids=["half-outer", "inner", "full-outer"],
)
def test_modes(in_process, parameters, expected):
    assert (
        run_join(in_process, PRICES, SALES, join({"price": {"aggregate": "sum"}}, **parameters))
        == f"k,n,price\n{expected}"
    )
    in_process.assert_valid()


def test_group_by_has_dpp_field_and_row_order(in_process):
    in_process.write("s.csv", "k,v,w\n2,1,a\n10,5,b\n2,4,\n,7,c\n2,4,d\n")
    names = ("avg", "median", "count", "set", "array", "counters", "min")
    fields = {name: {"name": "v", "aggregate": name} for name in names} | {"*": {"aggregate": "first"}}
    in_process.run(load("s"), join(fields, target="g", target_key=None, delete=False), dump())
    assert in_process.read_output("g", "out/data") == (
        "k,w,array,avg,count,counters,median,min,set\n"
        ',c,[7],7,1,"[[7, 1]]",7,7,[7]\n'
        '10,b,[5],5,1,"[[5, 1]]",5,5,[5]\n'
        '2,a,"[1, 4, 4]",3,3,"[[4, 2], [1, 1]]",4,1,"[1, 4]"\n'
    )
    assert [resource["name"] for resource in in_process.read_descriptor()["resources"]] == ["s", "g"]


def test_format_keys_match_the_source_text(in_process):
    source, target = "film,day,v\nUp,31/01/2020,1\n", "title\nUp (31/01/2020)\nUp\n"
    assert run_join(in_process, source, target, join({"v": None}, "{film} ({day})", "{title}")).endswith(
        "2020),1\nUp,\n"
    )


def test_join_by_row_number(in_process):
    assert run_join(in_process, "v\nx\ny\n", "a\n1\n2\n3\n", join({"v": None}, ["#"], ["#"])) == "a,v\n1,x\n2,y\n3,\n"


def test_existing_target_field_keeps_its_value_without_a_match(in_process):
    source, target = "k,day\na,31/01/2020\n", "k,day\na,2001-01-01\nb,2002-02-02\n"
    assert run_join(in_process, source, target, join({"day": None})) == "k,day\na,2020-01-31\nb,2002-02-02\n"


@pytest.mark.parametrize(("source", "target", "expected"), [("k,v\n", "k\na\n", "a,\n"), ("k,v\na,1\n", "k\n", "")])
def test_empty_source_or_target(in_process, source, target, expected):
    assert run_join(in_process, source, target, join({"v": None})) == f"k,v\n{expected}"


def test_sum_of_text_is_an_error(in_process):
    in_process.write("s.csv", "k,v\na,1\na,n/a\n")
    with raises_error("cast-failed", "s.csv, line 3", "'v'", "'n/a'", "number"):
        in_process.run(load("s"), join({"v": {"aggregate": "sum"}}, target="s", target_key=None))


def test_unknown_field_is_an_error(in_process):
    with raises_error("unknown-field", "'prize'", "'price'"):
        run_join(in_process, PRICES, SALES, join({"p": {"name": "prize"}}))
    with raises_error("unknown-field", "'kk'", "'k'"):
        run_join(in_process, PRICES, SALES, join({"price": None}, key=("kk",)))


def test_key_without_placeholders_is_an_error(in_process):
    with raises_error("invalid-parameter", "['k']"):
        run_join(in_process, PRICES, SALES, join({"price": None}, "k", "k"))


def test_existing_target_requires_a_key(in_process):
    keyless = join({"price": None})
    del keyless["parameters"]["target"]["key"]
    with raises_error("missing-parameter", "`key`", "'t'"):
        run_join(in_process, PRICES, SALES, keyless)


def test_join_without_any_match_gives_a_notice(in_process):
    run_join(in_process, PRICES, SALES, join({"price": None}, target_key=("k", "n")))
    [notice] = in_process.notices
    assert "'t'" in notice and "'s'" in notice


def test_missing_value_marker_of_one_table_is_a_value_in_another(in_process):
    in_process.write("s.csv", "k,land\n1,NA\n")
    steps = load("s"), join({"land": None})
    assert (
        in_process.transform_csv("k,n\n1,NA\n", *steps, override_schema={"missingValues": ["NA"]})
        == "k,n,land\n1,,NA\n"
    )
    steps = load("s"), step("concatenate", fields={"k": [], "land": []}, target={"name": "t", "path": "t.csv"})
    overrides = {"land": {"missingValues": ["NA"]}}
    assert in_process.transform_csv("k,land\n2,NA\n", *steps, override_fields=overrides) == "k,land\n2,\n1,NA\n"
