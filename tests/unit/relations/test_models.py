import json
import random
from decimal import Decimal

import polars as pl
import pytest

from streamdag import DataPackage, DataResource, TableDialect
from support.project import raises_error
from support.relations import collect_rows

SCHEMA = {"fields": [{"name": "id", "type": "integer"}, {"name": "name"}]}
ROWS = [(1, "a,b"), (2, None)]


def test_unknown_properties_are_extras():
    resource = DataResource.from_descriptor({"name": "t", "path": "t.csv", "custom_key": "value", "extras": 1})
    assert resource.extras == {"custom_key": "value", "extras": 1}


@pytest.mark.parametrize("seed", range(30))
def test_round_trip_preserves_properties_and_their_order(seed):
    rng = random.Random(seed)

    def sample_properties(required, **optional):
        items = [*required.items(), *(item for item in optional.items() if rng.random() < 0.5)]
        return dict(rng.sample(items, len(items)))

    def build_resource(name):
        dialect = sample_properties(
            {}, delimiter=";", header=False, quoteChar="'", quote_char="x", csv={"a": 1}, nullSequence=None
        )
        source = rng.choice([{"path": "a.csv"}, {"path": ["a.csv", "b.csv"]}, {"data": [{"id": 1}]}, {"data": []}])
        return sample_properties(
            {"name": name, **source}, schema=SCHEMA, dialect=dialect, title=None, table_schema=1, bytes=0
        )

    descriptor = sample_properties(
        {"resources": [build_resource("a"), build_resource("b")]},
        **{"$schema": "https://datapackage.org/profiles/2.0/datapackage.json", "x:y": [{"z": None}]},
        profile="data-package",
        version=rng.choice([1.0, "1.0"]),
        licenses=[{"name": "CC0-1.0"}],
        description=None,
    )
    assert json.dumps(DataPackage.from_descriptor(descriptor).to_descriptor()) == json.dumps(descriptor)


@pytest.mark.parametrize(
    ("resources", "pattern"),
    [
        ([], "at least 1"),
        ([{"name": "t"}], "'t'.*`path` and `data`"),
        ([{"name": "t", "path": "t.csv", "data": []}], "'t'.*`path` and `data`"),
        ([{"name": "t", "data": []}] * 2, "named 't'"),
        (
            [
                {
                    "name": "towns",
                    "data": [],
                    "schema": {
                        **SCHEMA,
                        "foreignKeys": [{"fields": "id", "reference": {"resource": "town", "fields": "id"}}],
                    },
                }
            ],
            r"town\b.*'towns'",
        ),
    ],
)
def test_invalid_resources_are_rejected(resources, pattern):
    with pytest.raises(ValueError, match=pattern):
        DataPackage.from_descriptor({"resources": resources})


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ({}, 'id,name\n1,"a,b"\n2,\n'),
        ({"delimiter": "\t"}, "id\tname\n1\ta,b\n2\t\n"),
        ({"quoteChar": "'"}, "id,name\n1,'a,b'\n2,\n"),
        ({"escapeChar": "\\", "doubleQuote": False}, "id,name\n1,a\\,b\n2,\n"),
        ({"nullSequence": "NA"}, 'id,name\n1,"a,b"\n2,NA\n'),
        ({"header": False}, '1,"a,b"\n2,\n'),
        ({"headerRows": [2]}, 'Title,\nid,name\n1,"a,b"\n2,\n'),
        ({"headerRows": [1, 2], "headerJoin": ""}, 'i,na\nd,me\n1,"a,b"\n2,\n'),
        ({"commentChar": "#"}, 'id,name\n# note\n1,"a,b"\n2,\n'),
        ({"commentRows": [3]}, 'id,name\n1,"a,b"\nnote,note\n2,\n'),
        ({"skipInitialSpace": True}, 'id, name\n1, "a,b"\n2,\n'),
        ({"skipBlankRows": True}, 'id,name\n1,"a,b"\n,\n2,\n'),
        ({"lineTerminator": "\r"}, 'id,name\r1,"a,b"\r2,\r'),
        ({"caseSensitiveHeader": False}, 'ID,Name\n1,"a,b"\n2,\n'),
    ],
)
def test_dialect_is_applied(project, dialect, text):
    project.write("p/t.csv", text)
    project.write_package("p", {"name": "t", "path": "t.csv", "schema": SCHEMA, "dialect": dialect})
    package = DataPackage.from_descriptor(project / "p/datapackage.json")
    assert collect_rows(package) == ROWS
    assert package.validate().passes


@pytest.mark.parametrize(
    "source",
    [
        {"data": [{"id": 1, "name": "a,b"}, {"id": 2}]},
        {"data": [["id", "name"], [1, "a,b"], ["2", None]]},
        {"data": 'id,name\n1,"a,b"\n2,\n', "format": "csv"},
        {"path": ["1.csv", "2.csv"]},
        {"path": ["1.csv", "headless.csv"]},
        {"path": "t.json", "dialect": {"property": "rows"}},
    ],
)
def test_inline_and_multipart_resources_are_read(project, source):
    project.write("1.csv", 'id,name\n1,"a,b"\n')
    project.write("2.csv", "id,name\n2,\n")
    project.write("headless.csv", "2,\n")
    project.write("t.json", '{"rows": [{"id": 1, "name": "a,b"}, {"id": 2}]}')
    package = DataPackage.from_descriptor({"resources": [{"name": "t", "schema": SCHEMA, **source}]}, project.root)
    assert collect_rows(package) == ROWS


def test_references_are_preserved_until_modified(project):
    project.write("p/t.csv", "id;name\n1;a,b\n2;\n")
    project.write("p/schema.json", json.dumps(SCHEMA))
    project.write("p/dialect.json", '{"delimiter": ";"}')
    descriptor = {"name": "t", "path": "t.csv", "schema": "schema.json", "dialect": "dialect.json"}
    project.write_package("p", descriptor)
    package = DataPackage.from_descriptor(project / "p")
    assert (package["t"].table_schema, package["t"].dialect.delimiter) == (SCHEMA, ";")
    assert package["t"].to_descriptor() == descriptor
    package.write(project / "copy/datapackage.json")
    assert collect_rows(DataPackage.from_descriptor(project / "copy")) == ROWS
    package["t"].table_schema["primaryKey"] = ["id"]
    assert package["t"].to_descriptor()["schema"] == {**SCHEMA, "primaryKey": ["id"]}


def test_path_outside_package_directory_is_rejected(project):
    project.write("secret.csv", "id,name\n1,x\n")
    project.write_package("p", {"name": "t", "path": "../secret.csv", "schema": SCHEMA})
    package = DataPackage.from_descriptor(project / "p")
    for read_package in (lambda: collect_rows(package), lambda: package.write(project / "copy")):
        with raises_error("unsafe-path", "../secret.csv"):
            read_package()


def test_numbers_of_different_scales_are_exact():
    data = [["n"], ["0.1"], ["12345678901234567890.123"]]
    resource = {"name": "t", "data": data, "schema": {"fields": [{"name": "n", "type": "number"}]}}
    assert collect_rows(DataPackage.from_descriptor({"resources": [resource]})) == [
        (Decimal(text),) for (text,) in data[1:]
    ]


def test_dialect_converts_to_polars_arguments_or_raises():
    dialect = TableDialect(delimiter="\t", quote_char='"', null_sequence="NA", header=True, comment_char="#")
    assert pl.read_csv(b"a\tb\n#x\n1\tNA\n", **dialect.to_polars_read_csv_kwargs()).rows() == [(1, None)]
    with pytest.raises(ValueError, match="'escapeChar'"):
        TableDialect(escape_char="\\").to_polars_read_csv_kwargs()
