"""A traits function must get the values that the running processor has, or else fail."""

import pytest

from streamdag.spec.signatures.reader import read_signature
from support.project import raises_error


def read_written_fields(directory, declarations, traits, signature="", **parameters):
    code = (
        f"from streamdag import *\n{declarations}\n@processor(traits={traits})\ndef custom(package, {signature}): pass"
    )
    return read_signature(directory / "custom.py", code).get_traits(parameters, is_standard=False).fields_written


@pytest.mark.parametrize(
    "declarations",
    [
        "NAMES = ['a']\nNAMES += ['b']",
        "NAMES = []\nNAMES.append('b')",
        "NAMES = {}\nfor key in 'ab':\n    NAMES[key] = 1",
        "BASE = ['a']\nNAMES = BASE\nBASE = ['b']",
        "if False:\n    NAMES = ['a']\nelse:\n    NAMES = ['b']",
    ],
)
def test_variable_that_is_not_a_constant_is_rejected(tmp_path, declarations):
    with raises_error("invalid-traits", "not a constant"):
        read_written_fields(tmp_path, declarations, "StepTraits(fields_written=list(NAMES))")


def test_constant_may_be_used_by_other_statements(tmp_path):
    declarations = "A = 'a'\nprint(A)\nNAMES = [A for A in [A, 'b']]\nCOUNT = len(NAMES)\ndef helper():\n    NAMES = 1"
    assert read_written_fields(tmp_path, declarations, "StepTraits(fields_written=NAMES)") == ["a", "b"]


def test_submodules_of_the_standard_library_are_imported(tmp_path):
    declarations = "import xml.sax.saxutils\nfrom xml.dom import pulldom"
    traits = "StepTraits(fields_written=[xml.sax.saxutils.escape('<'), pulldom.COMMENT])"
    assert read_written_fields(tmp_path, declarations, traits) == ["&lt;", "COMMENT"]


def test_variadic_function_receives_undeclared_parameters(tmp_path):
    traits = "lambda **options: StepTraits(fields_written=sorted(options))"
    assert read_written_fields(tmp_path, "", traits, "*, a: int = 1, **options", b=2) == ["a", "b"]


def test_computed_default_is_evaluated(tmp_path):
    traits = "lambda name: StepTraits(fields_written=[name or 'missing'])"
    assert read_written_fields(tmp_path, "PREFIX = 'a'", traits, "*, name: str = PREFIX + 'b'") == ["ab"]
