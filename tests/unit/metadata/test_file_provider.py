import json
import random

import pytest
import xlsxwriter

from streamdag.metadata import FileProvider, MetadataError
from support.metadata_fixtures import (
    build_connection,
    build_dataflow,
    build_hints,
    build_sheets,
    discover_by_id,
    store_in_file,
    write_workbook,
)
from support.project import raises_error

MERGE_KEYS = {"load_type": "merge_upsert", "merge_keys": ["id", "day"]}
SHOP = {
    "connections": [
        build_connection("raw", "csv", base_path="raw", use_schema_hint=True),
        build_connection("out", "delta"),
    ],
    "dataflows": [
        build_dataflow(
            "a", destination_keys=MERGE_KEYS, stage="bronze", group_number=1, execution_order=2, is_active=True
        ),
        build_dataflow("b", "raw.2024", transform={"rename_columns": {"x": "y"}}, is_active=False),
    ],
    "schema_hints": [build_hints("raw.orders", id="INT", amount={"data_type": "DECIMAL", "precision": 18, "scale": 2})],
}


def read_dataflows(path, **options):
    return FileProvider(path, **options).get_dataflows(active_only=False)


def randomize_name(name, rng):
    change_case = rng.choice([str.upper, str.title, str])
    return change_case(name).replace("_", rng.choice("_ ")) + rng.choice(["", " "])


def randomize_cell(header, value, rng):
    if isinstance(value, bool):
        return rng.choice([value, int(value), str(value).upper(), "Yes" if value else " no"])
    if header.endswith(("_type", "format", "connection_name")) and header != "data_type":
        return randomize_name(value, rng) if value else value
    if isinstance(value, int) or value == "2024":
        return rng.choice([int(value), f" {value}"])
    return rng.choice([value, f"\xa0{value or ''} "])


def randomize_layout(sheets, rng):
    """Return equivalent sheets with titles, margins, blank rows, repeated headers and shuffled columns."""
    result = {"Read me": [["Ask Ann", "before you edit"]]}
    for sheet_name, (headers, *rows) in sheets.items():
        indexes = rng.sample(range(len(headers)), len(headers))
        margin = [None] * rng.randrange(3)
        header_row = [*margin, *(randomize_name(headers[index], rng) for index in indexes), "Notes"]
        title_rows = [["Our loads"], []][: rng.randrange(3)]
        new_rows = [*title_rows, header_row]
        for row in rows:
            new_rows.append(rng.choice([[], [" "], header_row, ["Sales"] * len(header_row)]))
            new_rows.append([*margin, *(randomize_cell(headers[index], row[index], rng) for index in indexes), "note"])
        result[randomize_name(sheet_name, rng)] = new_rows
    return result


@pytest.mark.parametrize("seed", range(15))
def test_workbook_layout_does_not_affect_dataflows(project, seed):
    expected = store_in_file(project, SHOP)().get_dataflows(active_only=False)
    write_workbook(project / "random.xlsx", randomize_layout(build_sheets(SHOP), random.Random(seed)))
    assert read_dataflows(project / "random.xlsx") == expected


def test_flat_column_overrides_key_of_json_column(project):
    sheets = build_sheets(SHOP)
    sheets["dataflows"][0] += ["transform", "transform_drop_columns"]
    sheets["dataflows"][1] += ['{"drop_columns": ["x"], "filter_expression": "id > 1"}', "y\nz"]
    write_workbook(project / "main.xlsx", sheets)
    transform = read_dataflows(project / "main.xlsx")[0].transform
    assert (transform.drop_columns, transform.filter_expression) == (["y", "z"], "id > 1")


def test_section_files_replace_sections_and_may_have_merged_cells(project):
    write_workbook(project / "main.xlsx", build_sheets(SHOP))
    with xlsxwriter.Workbook(project / "hints.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["connection_name", "table_name", "column_name", "data_type"])
        sheet.merge_range("A2:A3", "raw")
        sheet.merge_range("B2:B3", "orders")
        sheet.write_row(1, 2, ["p", "INT"])
        sheet.write_row(2, 2, ["q", "INT"])
    project.write("connections.json", json.dumps([build_connection("raw", "json"), build_connection("out", "iceberg")]))
    paths = {"connections_path": "connections.json", "schema_hints_path": "hints.xlsx"}
    flow, _ = read_dataflows("main.xlsx", root=project.root, **paths)
    assert [hint.column_name for hint in flow.transform.schema_hints] == ["p", "q"]
    assert flow.source.connection.format == "json"


@pytest.mark.parametrize(
    ("sheet", "row_index", "column", "value", "code", "location"),
    [
        ("dataflows", 1, "group_number", "one", "invalid-value", "row 2, column C (group_number)"),
        ("dataflows", 1, "source_table", None, "missing-key", "row 2, column G (source_table)"),
        ("dataflows", 1, "source_connection_name", "rwa", "unknown-connection", "row 2, column F"),
        ("dataflows", 2, "transform_rename_columns", "{x: y}", "invalid-value", "row 3, column L"),
        ("dataflows", 0, "stage", "stgae", "unknown-key", "row 2, column B (stgae)"),
        ("dataflows", 0, "stage", None, "unknown-key", "row 2, column B:"),
        ("dataflows", 0, "stage", "Name", "duplicate-header", "row 1, column A (name)"),
        ("connections", 1, "configure_use_schema_hint", "maybe", "invalid-value", "row 2, column E"),
        ("schema_hints", 2, "scale", 2.5, "invalid-value", "row 3, column F (scale)"),
    ],
)
def test_error_names_sheet_row_and_column(project, sheet, row_index, column, value, code, location):
    sheets = build_sheets(SHOP)
    sheets[sheet][row_index][sheets[sheet][0].index(column)] = value
    write_workbook(project / "invalid.xlsx", sheets)
    with raises_error(code, f"sheet {sheet!r}, {location}") as raised:
        read_dataflows(project / "invalid.xlsx")
    assert isinstance(raised.value, MetadataError)


@pytest.mark.parametrize(
    ("name", "content", "code", "expected_values"),
    [
        ("m.yaml", "dataflows:\n- name: a\n  name: b", "invalid-yaml", ["line 3", "'name'"]),
        ("m.yaml", "dataflow: []", "unknown-key", ["line 1", "'dataflow'", "'dataflows'"]),
        ("m.yaml", "dataflows: {a: 1}", "invalid-value", ["'dataflows'", "list"]),
        ("m.yaml", "dataflows: [7]", "invalid-value", ["line 1", "mapping"]),
        ("m.yaml", "", "missing-key", ["'dataflows'"]),
        ("m.json", '{"dataflows": [\n{,]}', "invalid-json", ["line 2"]),
        ("m.json", '{"dataflows": [], "dataflows": []}', "duplicate-key", ["'dataflows'"]),
        pytest.param("m.json", "[" * 100_000, "limit-exceeded", ["nested"], id="deep-nesting"),
        ("m.xlsx", "a,b", "invalid-metadata", ["workbook"]),
        ("m.toml", "", "unknown-format", [".yaml"]),
    ],
)
def test_invalid_file_raises_metadata_error(project, name, content, code, expected_values):
    project.write(name, content)
    with raises_error(code, name, *expected_values) as raised:
        read_dataflows(project / name)
    assert isinstance(raised.value, MetadataError)


def test_files_are_discovered_unless_ignored_or_configured(project):
    text = json.dumps(SHOP)
    for name in ("shop/a.metadata.json", "named/b.metadata.yaml", "shop/~$a.metadata.xlsx", "skipped/c.metadata.yaml"):
        project.write(name, text)
    project.write("lake/t/metadata/00001-0b5975a8-17c7-4777-94d7-09ad77a0947b.metadata.json", text)
    project.write("data/sales.metadata.json", '{"title": "Sales"}')
    project.write(".dpp_spec_ignore", "skipped/")
    connections = [build_connection("raw", "jsonl"), build_connection("out", "delta")]
    project.write("prod.yaml", json.dumps({"connections": connections}))
    project.write("streamdag.yaml", "metadata:\n- {file: named/b.metadata.yaml, connections_path: prod.yaml}")
    summaries = {
        pipeline.id: (pipeline.steps[0].parameters["format"], pipeline.directory, list(pipeline.errors))
        for pipeline in discover_by_id(project).values()
    }
    assert summaries == {"./named/a": ("jsonl", project / "named", []), "./shop/a": ("csv", project / "shop", [])}
