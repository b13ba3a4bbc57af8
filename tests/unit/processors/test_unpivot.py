from support.project import raises_error, step

UNPIVOT = step(
    "unpivot",
    unpivot=[
        {"name": r"(\d{4}) (\w+)", "keys": {"year": r"\1", "way": r"\2"}},
        {"name": "old", "keys": {"year": 1999}},
    ],
    extraKeyFields=[{"name": "year", "type": "integer"}, {"name": "way"}],
    extraValueField={"name": "sum", "type": "number"},
)


def test_columns_become_rows_and_the_primary_key_is_dropped(in_process):
    source = "co;old;2015 in;2016 out\nA;1;2,5;\nB;4;5,0;6\n"
    text = in_process.transform_csv(source, step("set_keys", primaryKey="co"), UNPIVOT)
    assert text == "co,year,way,sum\nA,2015,in,2.5\nA,2016,out,\nA,1999,,1\nB,2015,in,5.0\nB,2016,out,6\nB,1999,,4\n"
    assert "primaryKey" not in in_process.read_schema()


def test_key_field_with_an_existing_name_is_an_error(in_process):
    with raises_error("duplicate-field", "'year'"):
        in_process.transform_csv("year,old\n1,2\n", UNPIVOT)
