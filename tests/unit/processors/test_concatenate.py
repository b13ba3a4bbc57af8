from streamdag.testing import run_processor
from support.project import dump, load, raises_error, step


def test_values_survive_different_inferred_types(in_process):
    in_process.write("a.csv", "Zip;day;n;drop\n10001;31/01/2020;1;x\n")
    in_process.write("b.csv", "n,zip,day,ZIP\n2.50,01234,2021-02-03,\n,,,99\n")
    fields = {"zip": ["Zip", "ZIP"], "extra": None, "n": [], "day": []}
    in_process.run(load("a"), load("b"), step("concatenate", fields=fields, target={"name": "all"}), dump())
    expected = "zip,day,n,extra\n10001,2020-01-31,1,\n01234,2021-02-03,2.50,\n99,,,\n"
    assert in_process.read_output("all", "out/data") == expected
    assert in_process.read_types("all") == ["string", "date", "number", "string"]


def test_source_without_any_of_the_fields_is_an_error():
    with raises_error("unknown-field", "'a'", "`fields`"):
        run_processor("concatenate", {"a": [{"n": 1}]}, fields={"q": []})
