"""set_types directly after a load, which receives its declarations."""

import pytest

from support.project import assert_error, set_types, step

pytestmark = pytest.mark.fused

EVERY_TYPE = {
    "string": ({"format": "email"}, "a@example.org", "a@example.org"),
    "integer": ({"bareNumber": False, "constraints": {"minimum": "1 kg"}}, "12 kg", "12"),
    "number": ({"decimalChar": ",", "groupChar": " ", "constraints": {"enum": ["1 234,5"]}}, "1 234,50", "1234.50"),
    "boolean": ({"trueValues": ["y"], "falseValues": ["n"]}, "y", "True"),
    "date": ({"format": "%d/%m/%y", "constraints": {"minimum": "01/01/20"}}, "01/02/20", "2020-02-01"),
    "datetime": ({"format": "%d %b %Y %H:%M %z"}, "1 Feb 2020 10:20 +0100", "2020-02-01T10:20:00+01:00"),
    "time": ({"format": "%I%p"}, "3PM", "15:00:00"),
    "year": ({}, "0999", "0999"),
    "yearmonth": ({}, "2020-2", "2020-02"),
    "duration": ({}, "P1Y2M", "P1Y2M"),
    "array": ({}, "[1,2]", '"[1, 2]"'),
    "list": ({"itemType": "integer", "delimiter": "/"}, "01/2", "1/2"),
    "object": ({}, '{"é":1}', '"{""é"": 1}"'),
    "geopoint": ({"format": "array"}, "[1,2]", '"1, 2"'),
    "geojson": ({}, '{"type":"Point","coordinates":[1,2]}', '"{""coordinates"": [1, 2], ""type"": ""Point""}"'),
    "any": ({}, "x", "x"),
}


def test_every_type_is_published_in_its_declared_format(project):
    properties, cells, expected = zip(*EVERY_TYPE.values(), strict=True)
    fields = {
        field_type: {"type": field_type, **options} for field_type, options in zip(EVERY_TYPE, properties, strict=True)
    }
    text = project.transform_csv("\t".join(EVERY_TYPE) + "\n" + "\t".join(cells) + "\n", set_types(**fields))
    assert text.splitlines()[1] == ",".join(expected)
    project.assert_valid()


def test_patterns_literal_names_and_field_removal(project):
    types = {r"y\d+": {"type": "number"}, "cost (EUR)": {"type": "string"}, "removed": None, 2020: {"type": "year"}}
    text = project.transform_csv("y1,y2,cost (EUR),removed,2020\n1,2,3,4,2020\n", step("set_types", types=types))
    assert text == "y1,y2,cost (EUR),2020\n1,2,3,2020\n"
    assert project.read_types() == ["number", "number", "string", "year"]


def test_cast_error_names_the_step_and_the_source_line_after_a_filter(project):
    steps = step("filter", out=[{"k": "a"}]), set_types(n="integer")
    output = project.run_expecting_error("k,n\na,1\nb,2\nc,x\n", *steps)
    assert_error(output, "cast-failed", "Step 3, set_types", "'t'", "row 2 (t.csv, line 4)", "'n'", "'x'", "integer")
