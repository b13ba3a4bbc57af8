"""Every processor has a valid signature and documentation, and behaves as its traits declare."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from streamdag import Execution
from streamdag.dpp.standalone import validate_parameters
from streamdag.model.identifiers import matches_name_pattern
from streamdag.registry import ExtensionType, find_package_directory, list_extensions
from streamdag.spec.signatures.docstrings import read_docstring
from streamdag.spec.signatures.reader import read_signature
from streamdag.testing import run_processor
from support.project import REPOSITORY

ORDERS_CSV = """id,city,price,quantity,day,note
1,Oslo,1.50,3,31/01/2020,a b
2,Lyon,10,1,01/02/2020,
3,Oslo,,2,15/02/2020,c
4,Rome,2.25,2,,d
5,Lyon,0.10,7,29/02/2020,e f
6,,4,1,13/03/2020,g
7,Oslo,1.5,3,31/01/2020,h
"""
ROW_COUNT = ORDERS_CSV.count("\n") - 1
CITY_KEY = ["city"]
# Parameters for the table `orders`, whose `id` identifies a row and is never changed. `other` has the same rows.
EXAMPLES = {
    "add_computed_field": [
        {"fields": [{"operation": "multiply", "source": ["price", "quantity"], "target": "total"}]},
        {"fields": [{"operation": "max", "source": ["price", "quantity"], "target": "price"}], "resources": "orders"},
        {"fields": [{"operation": "format", "with": "{city}: {note}", "target": {"name": "label"}}]},
        {"fields": [{"operation": "join", "with": "/", "source": ["city", "day"], "target": "label"}]},
    ],
    "concatenate": [{"fields": {"id": [], "city": []}}],
    "deduplicate": [{"keys": CITY_KEY}, {"keys": CITY_KEY, "latest_by": ["quantity"], "resources": "orders"}],
    "delete_fields": [{"fields": ["pri.*", "note"], "resources": "orders"}],
    "delete_resource": [{"resources": "other"}],
    "duplicate": [{}],
    "filter": [{"in": [{"city": "Oslo"}], "out": [{"quantity": 1}, {"quantity": 2}], "resources": "orders"}],
    "find_replace": [{"fields": [{"name": "note", "patterns": [{"find": r"\s", "replace": "_"}]}]}],
    "join": [
        {
            "source": {"name": "other", "key": CITY_KEY},
            "target": {"name": "orders", "key": CITY_KEY},
            "fields": {"total": {"name": "price", "aggregate": "sum"}},
        }
    ],
    "pad": [{"field": "quantity", "width": 3, "resources": "orders"}],
    "printer": [{}],
    "rename_fields": [{"fields": {"city": "town", "(n)ote": r"\1"}}],
    "select_fields": [{"fields": ["id", "day|city"], "resources": "orders"}],
    "set_keys": [{"primaryKey": "id"}, {"uniqueKeys": [CITY_KEY], "on_error": "drop", "resources": "orders"}],
    "set_types": [
        {},
        {"types": {"quantity": {"type": "number"}, "note": None}, "resources": "orders"},
        {"types": {"price": {"type": "number"}}, "decimals": {"price": {"precision": 5, "scale": 1}}},
        {"types": {"quantity": {"type": "integer", "constraints": {"maximum": 3}}}, "on_error": "drop"},
    ],
    "sort": [{"sort-by": ["city", "price"]}, {"sort-by": "{quantity}", "resources": "orders"}],
    "sql": [{"name": "cities", "query": "select city, count(*) as n from orders group by city order by city"}],
    "unpivot": [
        {
            "unpivot": [{"name": "(price|quantity)", "keys": {"measure": r"\1"}}],
            "extraKeyFields": [{"name": "measure"}],
            "extraValueField": {"name": "value", "type": "number"},
            "resources": "orders",
        }
    ],
    "update_package": [{"title": "Orders"}],
    "update_resource": [{"metadata": {"title": "Orders"}}],
}


def list_processors():
    """Yield the name and the file of each processor in the registry and in the example plugin."""
    for name, module in list_extensions(ExtensionType.PROCESSOR):
        path = find_package_directory(module.rpartition(".")[0]) / name
        if path.is_dir():
            yield from ((f"{name}.{script.stem}", script) for script in sorted(path.glob("[!_]*.py")))
        else:
            yield name, path.with_suffix(".py")
    for script in sorted(REPOSITORY.glob("docs/example-plugin/fixed_width/processors/[!_]*.py")):
        yield script.stem, script


SCRIPTS: dict[str, Path] = dict(list_processors())


def get_traits(name, parameters):
    validated, _ = validate_parameters(SCRIPTS[name], parameters)
    return read_signature(SCRIPTS[name]).get_traits(validated, is_standard=is_standard(name))


def is_standard(name):
    return SCRIPTS[name].is_relative_to(find_package_directory("streamdag.processors"))


def run_example(name, parameters, tables):
    return run_processor(name if is_standard(name) else SCRIPTS[name], tables, **parameters)


def parametrize_examples(has_trait):
    cases = [
        pytest.param(name, parameters, traits, id=f"{name}-{index}")
        for name, examples in EXAMPLES.items()
        for index, parameters in enumerate(examples)
        if has_trait(traits := get_traits(name, parameters))
    ]
    return pytest.mark.parametrize(("name", "parameters", "traits"), cases)


def matches_any(patterns, name):
    return any(matches_name_pattern(pattern, name) for pattern in patterns)


def collect_rows(result):
    return {name: table.rows() for name, table in result.items()}


def slice_tables(tables, offsets, length):
    """Return `tables` with a batch of `length` rows from each of `offsets`."""
    return {
        name: replace(table, batches=[table.batches[0].slice(offset, length) for offset in offsets])
        for name, table in tables.items()
    }


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    path = tmp_path_factory.mktemp("contract") / "orders.csv"
    path.write_text(ORDERS_CSV)
    orders = run_processor("load", from_=str(path))["orders"]
    assert list(map(len, orders.batches)) == [ROW_COUNT]
    return {"orders": orders, "other": orders}


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_parameter_is_annotated_and_resolves(name):
    assert read_signature(SCRIPTS[name])  # it raises for an annotation that does not resolve
    module = ast.parse(SCRIPTS[name].read_bytes())
    [function] = [node for node in module.body if getattr(node, "name", None) == SCRIPTS[name].stem]
    assert all(argument.annotation for argument in function.args.kwonlyargs)


@pytest.mark.parametrize("name", SCRIPTS)
def test_docstring_describes_every_parameter(name):
    docstring = read_docstring(SCRIPTS[name])
    described = {key for keys in docstring.descriptions | docstring.inherited_descriptions for key in keys}
    assert docstring.text
    assert read_signature(SCRIPTS[name]).parameters.keys.keys() - {"resources"} <= described


@pytest.mark.parametrize("name", SCRIPTS)
def test_processor_imports_only_the_public_sdk(name):
    nodes = list(ast.walk(ast.parse(SCRIPTS[name].read_bytes())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("streamdag")} <= {"streamdag", "streamdag.sdk"}


def test_every_transforming_processor_has_an_example():
    """Sources and dumps, which have an address, are covered by the contracts of their connectors."""
    names = {name for name in SCRIPTS if not read_signature(SCRIPTS[name]).address_parameters}
    assert names - {"stream_remote_resources"} <= EXAMPLES.keys()


@parametrize_examples(lambda traits: True)
@pytest.mark.parametrize("batch_length", [1, 3])
def test_rows_do_not_depend_on_batch_boundaries(tables, name, parameters, traits, batch_length):
    rebatched = slice_tables(tables, range(0, ROW_COUNT, batch_length), batch_length)
    assert collect_rows(run_example(name, parameters, rebatched)) == collect_rows(run_example(name, parameters, tables))


@parametrize_examples(lambda traits: traits.execution is Execution.ROW_WISE)
@pytest.mark.parametrize("partition_length", [1, 4])
def test_row_wise_step_gives_the_same_output_on_partitions(tables, name, parameters, traits, partition_length):
    expected = run_example(name, parameters, tables)
    rows = {table_name: [] for table_name in expected}
    for offset in range(0, ROW_COUNT, partition_length):
        result = run_example(name, parameters, slice_tables(tables, [offset], partition_length))
        assert result.descriptor == expected.descriptor
        for table_name, table in result.items():
            rows[table_name] += table.rows()
    assert rows == collect_rows(expected)


@parametrize_examples(lambda traits: traits.fields_written is not None)
def test_undeclared_fields_are_unchanged(tables, name, parameters, traits):
    retyped = traits.declared_types.types if traits.declared_types else ()
    for table_name, table in run_example(name, parameters, tables).items():
        input_table = tables[table_name.removesuffix("_copy") if traits.copies_resources else table_name]
        input_rows = {row["id"]: row for row in input_table.rows()}
        if not traits.applies_to(table_name):
            assert (table.schema, table.rows()) == (input_table.schema, list(input_rows.values()))
            continue
        retained = [
            field
            for field in input_rows[1]
            if not matches_any([*traits.fields_removed, *traits.fields_renamed], field)
            and (traits.fields_kept is None or matches_any(traits.fields_kept, field))
        ]
        renamed_count = sum(matches_any(traits.fields_renamed, field) for field in input_rows[1])
        declared = {*retained, *traits.fields_written}
        output_fields = {field["name"] for field in table.schema["fields"]}
        assert declared <= output_fields and len(output_fields - declared) == renamed_count
        unchanged = [
            field for field in retained if field not in traits.fields_written and not matches_any(retyped, field)
        ]
        assert table.rows()
        for row in table.rows():
            assert [row[field] for field in unchanged] == [input_rows[row["id"]][field] for field in unchanged]


@parametrize_examples(lambda traits: traits.fields_read is not None)
def test_unread_fields_do_not_affect_rows_or_written_fields(tables, name, parameters, traits):
    [batch] = tables["orders"].batches
    unread = [field for field in batch.columns if field != "id" and not matches_any(traits.fields_read, field)]
    cleared = batch.replace_columns({field: batch.columns[field].create_nulls(ROW_COUNT) for field in unread})
    cleared_tables = {table_name: replace(table, batches=[cleared]) for table_name, table in tables.items()}

    def get_dependent_cells(inputs):
        rows = run_example(name, parameters, inputs)["orders"].rows()
        return [[row[field] for field in ("id", *(traits.fields_written or ()))] for row in rows]

    assert get_dependent_cells(cleared_tables) == get_dependent_cells(tables)
