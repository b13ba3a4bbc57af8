"""How traits are read from a processor's source, and that the safety rules depend only on them."""

import ast
import re
import sys

import pytest

from streamdag import DatasetRead, Execution, FileWrite, StepTraits
from streamdag.model.increments import MergeRule, Reload
from streamdag.spec.rules.merges import get_merge_rule
from streamdag.spec.signatures.docstrings import list_standard_processors
from support.project import REPOSITORY, dump, load, step
from support.specs import assert_spec_error, list_error_codes, read_pipeline

DAILY = {"cron": "@daily", "begin": "2024-01-01"}
WATERMARKED_LOAD = load(watermark="updated")
APPEND_TO_TABLE = "TableWrite(destination='sql', address='sqlite:///a.db', table='t', resource='t', mode='append')"


def write_processor(project, traits=None, parameters="", declarations="", name="custom"):
    """Write a processor whose module and function must never be run."""
    decorator = f"@processor(traits={traits})" if traits else "@processor"
    function = f"def {name}(package, {parameters}):\n    raise SystemExit"
    project.write(f"{name}.py", f"from streamdag import *\nraise SystemExit\n{declarations}\n{decorator}\n{function}\n")
    return step(name)


def read_traits(project, **parameters):
    pipeline = read_pipeline(project, step("custom", **parameters))
    assert pipeline.errors == ()
    return pipeline.steps[0].traits


def test_default_traits_are_conservative(project):
    write_processor(project, parameters="*, source: Address, out: OutPath = 'out', file: OutFile | None = None")
    assert read_traits(project, source="a.csv", file="b.db") == StepTraits(
        execution=Execution.OPAQUE,
        datasets_read=(DatasetRead("a.csv"),),
        datasets_written=(FileWrite("out", is_directory=True), FileWrite("b.db", mode=None)),
    )


def test_traits_function_receives_validated_parameters_and_defaults(project):
    traits = "lambda target, sources: StepTraits(fields_read=sources, fields_written=[target])"
    write_processor(project, traits, "*, target: str, sources: list[str] = ['a'], unused: int = 0")
    assert read_traits(project, target=2024) == StepTraits(fields_read=["a"], fields_written=["2024"])


def test_traits_function_may_use_constants_functions_local_modules_and_standard_library(project):
    project.write("naming.py", "import polars\nSUFFIX = '_x'\ndef add_suffix(name): return name + SUFFIX\n")
    declarations = (
        "import os.path, re, naming\nfrom naming import add_suffix\nPREFIX = 'p_'\n"
        "def get_traits(**parameters: Undefined):\n"
        "    name = re.sub('-', '_', os.path.basename(parameters['path']))\n"
        "    return StepTraits(fields_written=[PREFIX + add_suffix(name), naming.SUFFIX])"
    )
    write_processor(project, "get_traits", "*, path: str", declarations)
    assert read_traits(project, path="a/b-c").fields_written == ["p_b_c_x", "_x"]
    assert "naming" not in sys.modules


def test_annotated_address_is_added_unless_it_is_declared(project):
    traits = "lambda log: StepTraits(datasets_written=[FileWrite(log, mode=WriteMode.APPEND)])"
    write_processor(project, traits, "*, log: OutFile, out: OutPath")
    writes = read_traits(project, log="log.txt", out="out").datasets_written
    assert [(write.address, write.mode) for write in writes] == [("log.txt", "append"), ("out", "overwrite")]


def test_traits_function_cannot_change_the_parameters(project):
    write_processor(project, "lambda names: StepTraits(fields_written=[names.pop()])", "*, names: list[str]")
    assert read_pipeline(project, step("custom", names=["a"])).steps[0].parameters == {"names": ["a"]}


@pytest.mark.parametrize(
    ("declarations", "traits", "expected"),
    [
        ("", "lambda feild: StepTraits()", "'feild'"),
        ("", "lambda: 1 / 0", "ZeroDivisionError"),
        ("import sys", "lambda: sys.exit()", "SystemExit"),
        ("import polars as pl", "lambda: pl.col('a')", "polars"),
        ("def get_traits():\n    import polars", "get_traits", "polars"),
        ("from streamdag import Batch", "lambda: Batch", "streamdag.Batch"),
        ("NAMES = open('names.txt').read()", "lambda: NAMES", "'open'"),
        ("class Options: pass", "lambda: Options()", "Options"),
        ("", "{'execution': 'row_wise'}", "StepTraits"),
        ("", "StepTraits(execution='row_wise')", "traits.execution"),
        ("", "StepTraits(fields_read='name')", "traits.fields_read"),
        ("", "StepTraits(datasets_read=[DatasetRead(None)])", "traits.datasets_read[0].address"),
    ],
)
def test_invalid_traits_are_a_spec_error(project, declarations, traits, expected):
    pipeline = read_pipeline(project, write_processor(project, traits, declarations=declarations))
    assert_spec_error(pipeline.errors, "invalid-traits", "pipeline-spec.yaml, line 3", "custom.py, line", expected)


def test_traits_function_is_not_called_with_invalid_parameters(project):
    write_processor(project, "lambda count: StepTraits(spills=count > 1)", "*, count: int")
    assert list_error_codes(read_pipeline(project, step("custom", count="many"))) == ["invalid-value"]


@pytest.mark.parametrize(
    ("traits", "expected_codes"),
    [
        (None, []),
        ("StepTraits(execution=Execution.ROW_WISE)", []),
        ("StepTraits(datasets_read=[DatasetRead('lookup.csv')])", []),
        ("StepTraits(execution=Execution.BLOCKING)", ["invalid-split"]),
        ("StepTraits(source=SourceTraits())", ["invalid-split"]),
        (f"StepTraits(datasets_written=[{APPEND_TO_TABLE}])", ["invalid-split"]),
    ],
)
def test_split_rule_applies_to_user_code(project, traits, expected_codes):
    custom = write_processor(project, traits)
    assert list_error_codes(read_pipeline(project, load("*"), {**custom, "split": True})) == expected_codes


def test_split_rejects_concatenation_of_copies_by_user_code(project):
    copy = write_processor(project, "StepTraits(copies_resources=True)", name="copy")
    stack = {**write_processor(project, "StepTraits(concatenates_resources=True)", name="stack"), "split": True}
    assert read_pipeline(project, load("*"), stack).errors == ()
    assert_spec_error(read_pipeline(project, load("*"), copy, stack).errors, "invalid-split", "stack")


@pytest.mark.parametrize(
    ("write", "expected_codes"),
    [
        ("FileWrite('out', is_directory=True)", ["unsafe-overwrite"]),
        ("FileWrite('log.txt')", ["unsafe-overwrite"]),
        ("FileWrite('log.txt', mode=WriteMode.APPEND)", []),
        (APPEND_TO_TABLE.replace("append", "overwrite"), ["unsafe-overwrite"]),
        (APPEND_TO_TABLE, []),
    ],
)
def test_overwrite_rule_applies_to_user_code(project, write, expected_codes):
    custom = write_processor(project, f"StepTraits(datasets_written=[{write}])")
    assert list_error_codes(read_pipeline(project, WATERMARKED_LOAD, custom)) == expected_codes


def test_watermark_rules_apply_to_user_source(project):
    traits = (
        "lambda limit: StepTraits(source=SourceTraits(resource_name='t', watermark_columns=['at'], row_limit=limit))"
    )
    custom = write_processor(project, traits, "*, limit: int | None = None")
    assert_spec_error(read_pipeline(project, custom, dump()).errors, "unsafe-overwrite", "'t'")
    assert_spec_error(read_pipeline(project, step("custom", limit=5)).errors, "invalid-watermark", "limit of 5")
    assert_spec_error(read_pipeline(project, custom, windows=DAILY).errors, "invalid-watermark", "`windows`")
    assert_spec_error(read_pipeline(project, {**custom, "cache": True}).errors, "invalid-cache")


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ("", MergeRule(key_patterns=["(?i)day"], reload=Reload.EXPORTS)),
        ("fields_renamed={'date': 'day'}", MergeRule(key_patterns=["date"], reload=Reload.EXPORTS)),
        ("fields_written=['DAY']", MergeRule(key_patterns=[None], reload=Reload.EXPORTS)),
        ("fields_written=['day'], resources='other'", MergeRule(key_patterns=["(?i)day"], reload=Reload.EXPORTS)),
        ("primary_key=['day']", MergeRule(reload=Reload.HIGHER, row_order="ascending")),
        (
            "grouping=RowGrouping(keys=['day'], latest_by=['updated'])",
            MergeRule(reload=Reload.TIES),
        ),
    ],
)
def test_merge_rule_follows_fields_through_user_code(project, traits, expected):
    merge = step("dump_to_delta", resource="t", path="lake", mode="merge_overwrite", keys=["day"])
    pipeline = read_pipeline(project, WATERMARKED_LOAD, write_processor(project, f"StepTraits({traits})"), merge)
    assert get_merge_rule(pipeline, 0) == expected


def test_standard_processor_is_named_only_by_code_that_generates_steps():
    # The other names, such as `sql` and `filter`, are also those of extensions and of polars methods.
    names = {name for name in list_standard_processors() if re.search("[_.]", name)} | {"load", "printer"}
    generators = ("dpp/", "metadata/compiler/", "relations/", "cli/scaffolding.py")
    package = REPOSITORY / "streamdag"
    mentions = [
        (path.name, node.value)
        for path in package.rglob("*.py")
        if not path.relative_to(package).as_posix().startswith(generators)
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert set(mentions) == {("watermarks.py", "load"), ("row_filter.py", "load")}  # a value of `late_rows`


@pytest.mark.parametrize("required", [True, False])
def test_required_parameter_applies_to_annotated_addresses_and_declared_inputs(project, required):
    write_processor(project, parameters="*, source: Address, required: bool = True")
    pipeline = read_pipeline(project, {**step("custom", source="a.csv", required=required), "inputs": "b.csv"})
    inputs = [(dataset.id.location, dataset.is_required) for dataset in pipeline.datasets.inputs]
    assert inputs == [(str(project / name), required) for name in ("a.csv", "b.csv")]
