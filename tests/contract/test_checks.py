"""The contract of every check. A new check needs an entry in `PARAMETERS` under which `VIOLATING` fails."""

import pytest

from streamdag.model.config.diagnostics import Diagnostics
from streamdag.registry import ExtensionType
from streamdag.spec.checks import read_check
from support.checks import create_table, run_check
from support.example_plugin import list_contract_extensions, register_example_plugin

TYPES = {"id": "integer", "code": "string", "note": "string"}
VALID = {"t": create_table(TYPES, [("1", "a", "x"), ("2", "b", "y"), ("3", "b", "z")])}
VIOLATING = {"t": create_table({"id": "string", "code": "string"}, [("a long identifier", None)])}
PARAMETERS = {
    "drift": {"field": "code", "max": "10%"},
    "max_width": {"width": 5},
    "no_removed_fields": {},
    "no_type_changes": {},
    "null_share": {"max": "10%"},
    "row_count": {"max_drop": 1},
    "sql": {"query": "from t where code is null"},
}


@pytest.fixture(params=list_contract_extensions(ExtensionType.CHECK))
def name(request):
    with register_example_plugin():
        yield request.param


def test_passes_on_unchanged_tables(name, tmp_path):
    assert run_check(tmp_path, {name: PARAMETERS[name]}, VALID, VALID) is None


def test_passes_on_a_first_run(name, tmp_path):
    assert run_check(tmp_path, {name: PARAMETERS[name]}, VALID, {}) is None


def test_passes_on_empty_tables(name, tmp_path):
    empty = {"t": create_table(TYPES, [])}
    assert run_check(tmp_path, {name: PARAMETERS[name]}, empty, empty) is None


def test_violation_raises_check_failed_with_a_message(name, tmp_path):
    assert run_check(tmp_path, {name: PARAMETERS[name]}, VIOLATING, VALID)


def test_run_key_selects_the_same_check(name, tmp_path):
    definition = {"run": name, "parameters": PARAMETERS[name]}
    expected = run_check(tmp_path, {name: PARAMETERS[name]}, VIOLATING, VALID)
    assert run_check(tmp_path, definition, VIOLATING, VALID) == expected


def test_unknown_parameter_is_a_spec_error(name, tmp_path):
    diagnostics = Diagnostics()
    read_check({name: {**PARAMETERS[name], "misspelled": 1}}, ("checks", 0), tmp_path, tmp_path, diagnostics)
    [error] = diagnostics.errors
    assert error[0] == ("checks", 0, name, "misspelled")
