"""Parameter validation through aliases and imports, in process."""

from textwrap import dedent

import pytest

from streamdag.model.config.diagnostics import Diagnostics
from streamdag.model.traits import FileWrite
from streamdag.spec.definition import PIPELINE_VALIDATOR
from streamdag.spec.signatures.reader import read_signature
from support.project import raises_error

PRELUDE = "import typing\nfrom typing import *\nfrom streamdag import processor\nraise SystemExit('never run')\n"
LOCAL_MODULES = {
    "modes.py": "from typing import Literal as L\nraise SystemExit\ntype Mode = L['short', 'long']\n",
    "shared/__init__.py": "from .names import *\n",
    "shared/names.py": "from modes import Mode\ntype Modes = list[Mode]\n",
    "circular.py": "from circular import Missing\n",
}
MODE = "Literal['short', 'long']"


def parse_signature(directory, declarations, parameters, decorator="processor"):
    for name, source in LOCAL_MODULES.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(source)
    script = directory / "step.py"
    script.write_text(f"{PRELUDE}{dedent(declarations)}\n@{decorator}\ndef step(package, {parameters}): pass\n")
    return read_signature(script)


def list_errors(validator, value):
    validator.validate(value, (), diagnostics := Diagnostics())
    return [error.code for error in diagnostics.errors]


@pytest.mark.parametrize(
    ("declarations", "annotation", "valid", "invalid"),
    [
        (f"type Mode = {MODE}", "Mode", "short", 17),
        (f"Mode = {MODE}", "Mode | None", None, "medium"),
        (f"Mode: TypeAlias = {MODE!r}", "'Mode'", "long", "medium"),
        (f"type A = B\ntype B = Annotated[{MODE}, 'note']", "list['A']", ["long"], ["medium"]),
        (f"Mode = {MODE}", "Literal[Mode, -1]", -1, 1),
        (f"Mode = {MODE}", "Mode | Literal['none']", "none", "medium"),
        ("type Many[T] = T | list[T]", "Many[Many[int]]", [[1], 2], [["x"]]),
        ("type Pair[K, V = int] = dict[K, V]", "Pair[str]", {"a": 1}, {"a": "x"}),
        ("V = TypeVar('V'); K = TypeVar('K')\nTable = Dict[V, List[K]]", "Table[str, int]", {"a": [1]}, {"a": ["x"]}),
        ("Items = list", "Items[int]", [1], ["x"]),
        ("Count = TypeAliasType('Count', int)", "Count", 1, "x"),
        ("Count = NewType('Count', int)", "Optional[Count]", 1, "x"),
        ("", "typing.Union[int, bool]", True, "x"),
        ("from typing import Literal as OneOf", "OneOf[1, 2]", 1, 3),
        ("from decimal import Decimal as Money", "Money", "1.5", "x"),
        ("from modes import Mode as Style", "Style", "short", 17),
        ("import modes as m", "m.Mode", "short", 17),
        ("import shared.names", "shared.names.Modes", ["short"], [17]),
        ("if TYPE_CHECKING:\n    from shared import Modes", "Modes", ["short"], [17]),
        ("type Tree = dict[str, Tree] | int", "Tree", {"a": {"b": {"c": 1}}}, {"a": {"b": {"c": "x"}}}),
        ("class Node(TypedDict):\n    next: NotRequired[Node]", "Node", {"next": {}}, {"next": {"next": 1}}),
        ("class A[T](TypedDict):\n    a: T\nclass B(A[int]):\n    b: bool", "B", {"a": 1, "b": True}, {"b": True}),
        ("", "frozendict[str, int]", {"a": 1}, {"a": "x"}),
    ],
)
def test_annotation_is_validated_through_indirection(tmp_path, declarations, annotation, valid, invalid):
    validator = parse_signature(tmp_path, declarations, f"*, value: {annotation}").parameters
    assert list_errors(validator, {"value": valid}) == []
    assert len(list_errors(validator, {"value": invalid})) == 1


@pytest.mark.parametrize(
    "declarations",
    ["type A = A", "type A = B | int\ntype B = A", "class A(A): ..."],
)
def test_circular_definition_accepts_any_value(tmp_path, declarations):
    assert list_errors(parse_signature(tmp_path, declarations, "*, value: A").parameters, {"value": "x"}) == []


@pytest.mark.parametrize(
    "parameters", ["*, out: Target = DEFAULT", "*, out: 'Annotated[Directory, 1] | None' = 'out'", "**rest: Rest"]
)
def test_output_parameter_is_found_through_indirection(tmp_path, parameters):
    declarations = """
        from streamdag import OutPath as Directory, processor as step_function
        type Target = Directory
        DEFAULT = "out"
        class Options(TypedDict):
            out: Target
        Rest = Unpack[Options]
    """
    signature = parse_signature(tmp_path, declarations, parameters, decorator="step_function")
    traits = signature.infer_traits({"out": "out"} if "**" in parameters else {})
    assert traits.datasets_written == (FileWrite("out", is_directory=True),)


def test_options_of_standard_processor_can_be_unpacked(tmp_path):
    declarations = "from streamdag.processors.dump_to_path import DumpOptions"
    validator = parse_signature(tmp_path, declarations, "**options: Unpack[DumpOptions]").parameters
    assert validator.validate({"force-format": False}, (), Diagnostics()) == {"force_format": False}
    assert len(list_errors(validator, {"force-format": "no"})) == 1


def test_key_with_colon_is_never_a_misspelling(tmp_path):
    validator = parse_signature(tmp_path, "", "*, description: str, field: FieldProperties").parameters
    parameters = {"x:description": 1, "field": {"es:title": True, "constraints": {"x:required": 1}}}
    assert list_errors(validator, parameters) == ["missing-key"]
    assert validator.validate(parameters, (), Diagnostics())["field"] == parameters["field"]
    assert list_errors(PIPELINE_VALIDATOR, {"x:title": 1, "pipeline": [{"run": "a", "x:parameters": 1}]}) == []


def read_source(directory, source):
    (directory / "local.py").write_text("from local import Circular\nFirst, Second = int, str\n")
    (directory / "data").mkdir()
    return read_signature(directory / "step.py", f"from streamdag import processor\n{source}")


@pytest.mark.parametrize(
    ("declarations", "annotation", "name"),
    [
        ("", "OutPth", "OutPth"),
        ("", "list['Mode'] | None", "Mode"),
        ("", "Lst[int]", "Lst"),
        ("", "pd.DataFrame", "pd"),
        ("type Modes = list[Mode]", "Modes", "Mode"),
        ("from streamdag import OutDirectory", "OutDirectory", "OutDirectory"),
        ("from local import Absent", "Absent", "Absent"),
        ("from local import Circular", "Circular", "Circular"),
    ],
)
def test_undefined_annotation_is_an_error(tmp_path, declarations, annotation, name):
    with raises_error("unresolved-annotation", "step.py", repr(name)):
        read_source(tmp_path, f"{declarations}\n@processor\ndef step(package, *, value: {annotation}): pass")


@pytest.mark.parametrize(
    ("declarations", "annotation"),
    [
        ("", "object"),
        ("", "'any text at all'"),
        ("from pathlib import Path", "Path"),
        ("import pandas as pd", "pd.DataFrame"),
        ("from library import *", "Mode"),
        ("from streamdag import Field", "Field"),
        ("from local import Second", "Second"),
        ("from data import Installed", "Installed"),
        ("class Color: pass", "Color"),
    ],
)
def test_unsupported_type_accepts_any_value(tmp_path, declarations, annotation):
    signature = read_source(tmp_path, f"{declarations}\n@processor\ndef step(package, *, value: {annotation}): pass")
    assert list_errors(signature.parameters, {"value": [1]}) == []


@pytest.mark.parametrize(
    ("declarations", "decorator", "is_processor"),
    [
        ("", "processor()", True),
        ("import streamdag.sdk", "streamdag.sdk.processor()", True),
        ("from streamdag import processor as mark", "mark()", True),
        ("from library import processor\nfrom streamdag import StepTraits", "processor(traits=StepTraits())", True),
        ("import library", "library.processor(name='a')", False),
        ("from library import processor", "processor('a')", False),
        ("from library import App\napp = App()", "app.processor()", False),
    ],
)
def test_decorator_factory_of_another_library_does_not_mark_a_processor(
    tmp_path, declarations, decorator, is_processor
):
    signature = parse_signature(tmp_path, declarations, "count: int", decorator)
    assert (signature and list_errors(signature.parameters, {})) == (["missing-key"] if is_processor else None)
