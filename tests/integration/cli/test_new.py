import datetime
import gzip
import itertools
import json
import re
import sqlite3
from contextlib import closing

import pytest
import yaml

from support.project import REPOSITORY, assert_error, dump, step

SALES = "id,zip,price,day,at,paid\n1,01234,1.50,31/01/2020,2020-01-31 10:00:00,true\n2,,2,01/02/2020,,false\n"
SPECIAL_NAMES = [
    "NO",
    "null",
    "2018",
    "1e3",
    "a.b",
    "a+b",
    "axb",
    "(",
    "${instance}",
    "${var.x",
    "<<",
    "a: #b",
    "שם",
    "a\x85b",
]


def read_spec(project):
    return yaml.safe_load((project / "pipeline-spec.yaml").read_bytes())


def read_files_by_name(project, directory):
    return {path.name: content for path, content in project.read_files(directory).items()}


def assert_output_matches_plain_load(project, *loads):
    [name] = read_spec(project)
    with (project / "pipeline-spec.yaml").open("a") as file:
        yaml.safe_dump({"plain": {"pipeline": [*loads, dump("plain")]}}, file)
    project.run_command("run", "all")
    expected = read_files_by_name(project, "plain")
    assert read_files_by_name(project, f"out/{name}") == expected
    assert len(expected) > 1


def test_spec_declares_the_inferred_types(project):
    project.write("Sales 2024.csv", SALES)
    assert project.run_command("new", "Sales 2024.csv").endswith("streamdag run ./sales_2024\n")
    assert read_spec(project)["sales_2024"]["pipeline"][1]["parameters"]["types"] == {
        "id": {"type": "integer"},
        "zip": {"type": "string"},
        "price": {"type": "number"},
        "day": {"type": "date", "format": "%d/%m/%Y"},
        "at": {"type": "datetime"},
        "paid": {"type": "boolean"},
    }
    schema = (project / "pipeline-spec.yaml").read_text().splitlines()[0].partition("yaml-language-server: $schema=")[2]
    assert (project / schema).read_text() == project.run_command("schema")
    assert_output_matches_plain_load(project, step("load", from_="Sales 2024.csv"))
    project.write("Sales 2024.csv", SALES.replace("1.50", "free"))
    assert_error(project.run_command("run", "./sales_2024", status=1), "cast-failed", "price", "'free'")


def test_special_field_names_are_preserved(project):
    names = [*SPECIAL_NAMES, "long" * 300]
    project.write("no.csv", ";".join(names) + "\n" + ";".join((["1,5", "x"] * len(names))[: len(names)]) + "\n")
    project.run_command("new", "no.csv")
    assert_output_matches_plain_load(project, step("load", from_="no.csv"))
    assert [field["name"] for field in project.read_descriptor("out/no")["resources"][0]["schema"]["fields"]] == names


def test_multiple_files_of_different_formats(project):
    import pyarrow.parquet
    import xlsxwriter

    project.write("t.csv.gz", gzip.compress(SALES.encode()))
    project.write("t.json", json.dumps([{"a": 1, "b": [1], "c": True, "d": {}}, {"a": "x", "b": [], "c": 1.5, "d": 1}]))
    pyarrow.parquet.write_table(pyarrow.table({"n": [1.5], "d": [datetime.date(2020, 1, 2)]}), project / "t.parquet")
    with xlsxwriter.Workbook(project / "w.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate([["code", "at"], [1, datetime.datetime(2020, 1, 2, 3)], ["A", None]]):
            sheet.write_row(number, 0, row)
    project.write("k/k.csv", "year\n2020\n")
    project.write_package("k", {"name": "k", "path": "k.csv", "schema": {"fields": [{"name": "year", "type": "year"}]}})
    files = ["t.csv.gz", "t.json", "t.parquet", "w.xlsx", "k/datapackage.json"]
    project.run_command("new", *files, "--name", "all-of-them")
    loads = [step("load", from_=file, **({"name": "t_2"} if file == "t.parquet" else {})) for file in files]
    assert_output_matches_plain_load(project, *loads)


def test_mixed_columns_are_written_as_without_declarations(project):
    import openpyxl

    timestamp = datetime.datetime(2020, 1, 2, 3)
    values = [timestamp, datetime.time(6), datetime.timedelta(hours=36), 7, 1e-7, True, None]
    values += ["n/a", "2020-01-31", "1,5"]
    columns = list(itertools.combinations_with_replacement(values, 2))
    workbook = openpyxl.Workbook()
    for row in [[f"c{index}" for index in range(len(columns))], *zip(*columns, strict=True)]:
        workbook.active.append(row)
    workbook.save(project / "w.xlsx")
    json_values = [1.5, None, "", "1", "2020-01-31", {"a": None}]
    json_rows = zip(*itertools.combinations_with_replacement(json_values, 2), strict=True)
    project.write("j.json", json.dumps([{f"c{index}": value for index, value in enumerate(row)} for row in json_rows]))
    project.write("Städte.csv", "quantity;price;ratio\n1.200;2,50;1,200\n950;3,10;2\n")
    project.write("points.csv", 'quantity,price\n1.200,"2,50"\n950,"3,10"\n')
    files = ["w.xlsx", "j.json", "Städte.csv", "points.csv"]
    project.run_command("new", *files)
    assert_output_matches_plain_load(project, *(step("load", from_=file) for file in files))


def test_set_option_passes_parameters_to_load(project):
    project.write("t.csv", "naïve\n1\n".encode("cp1252"))
    assert_error(project.run_command("new", "t.csv", status=1), "invalid-encoding", "--set NAME=VALUE")
    output = project.run_command("new", "t.csv", "--set", "encodng=cp1252", status=2)
    assert_error(output, "unknown-key", "'encodng'", "'encoding'")
    assert "naïve: {type: integer}" in project.run_command("new", "t.csv", "--set", "encoding=cp1252", "--print")
    with closing(sqlite3.connect(project / "shop.db")) as database:
        database.executescript("create table orders (id integer); insert into orders values (1)")
    assert project.run_command("new", "sqlite:///shop.db", "--set", "table=orders", "--print").startswith("orders:\n")
    assert sorted(path.name for path in project.root.iterdir()) == ["shop.db", "t.csv"]


@pytest.mark.parametrize(
    ("arguments", "status", "code", "value"),
    [
        (["sale.csv"], 1, "not-found", "sales.csv"),
        (["late.csv"], 1, "extra-cell", "late.csv, line 3"),
        (["none.json"], 1, "no-fields", "none.json"),
        (["sales.csv", "--set", "watermark=id"], 2, "invalid-argument", "'watermark'"),
        (["sales.csv", "--name", "a,b"], 2, "invalid-argument", "'a,b'"),
        (["sqlite://ann:secret@/shop.db"], 2, "plaintext-secret", "env://NAME"),
    ],
)
def test_failure_writes_nothing(project, arguments, status, code, value):
    project.write("sales.csv", SALES)
    project.write("late.csv", "a,b\nx,y\nx,y,z\n")
    project.write("none.json", "[]")
    assert_error(project.run_command("new", *arguments, status=status), code, value)
    assert len(list(project.root.iterdir())) == 3


def test_second_pipeline_is_appended(project):
    project.write("t.csv", SALES)
    project.run_command("new", "t.csv")
    assert_error(project.run_command("new", "t.csv", status=1), "duplicate-pipeline", "'t'", "--name")
    project.run_command("new", "t.csv", "--name", "u")
    assert project.run_for_statuses("all") == {"./t": "succeeded", "./u": "succeeded"}


def test_output_matches_the_documented_example(project):
    code_blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs/getting-started.md").read_text(), re.S))
    project.write("sales.csv", code_blocks["csv"])
    project.run_command("new", "sales.csv")
    assert (project / "pipeline-spec.yaml").read_text() == code_blocks["yaml"]
