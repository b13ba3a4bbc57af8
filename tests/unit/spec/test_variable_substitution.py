import pytest

from streamdag.model.config.diagnostics import Diagnostics
from streamdag.spec.variables import CommandLineValue, Instance, Substitution


def substitute_variables(value, defaults=None, key="x", **overrides):
    diagnostics = Diagnostics()
    instance = Instance("dev", {name: CommandLineValue(text) for name, text in overrides.items()})
    definition = Substitution(instance, defaults, diagnostics).apply({"pipeline": [{key: value}]})
    return diagnostics.errors[0] if diagnostics.errors else definition["pipeline"][0][key]


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("$1 ${HOME} $${instance} ${var}", {}, "$1 ${HOME} $dev ${var}"),
        ({"t_${instance}": ["${var.n}"]}, {"defaults": {"n": 5}}, {"t_dev": [5]}),
        ("${var.n}", {"defaults": {"n": 5}, "n": "7"}, 7),
        ("${var.n}", {"defaults": {"n": "5"}, "n": "7"}, "7"),
        (["${var.a}", "${var.b}", "${var.c}"], {"a": "01234", "b": "1.50", "c": "true"}, ["01234", "1.50", True]),
        ("${var.a}/x", {"defaults": {"a": "out/${instance}"}}, "out/dev/x"),
        ("${var.a}", {"a": "${var.b}", "b": "1"}, "${var.b}"),
        ("tool --to ${var.a}", {"key": "exec", "a": "x y; z"}, ["tool", "--to", "x y; z"]),
        ("-- it's\nwhere a = '${var.a}'", {"key": "query", "a": "O'Hara"}, "-- it's\nwhere a = 'O''Hara'"),
        ("select 'a''', 1 -${var.a}", {"key": "sql", "a": "-1"}, "select 'a''', 1 - -1"),
    ],
)
def test_references_are_substituted(value, options, expected):
    assert substitute_variables(value, **options) == expected


@pytest.mark.parametrize(
    ("value", "options", "code", "fragment"),
    [
        ("${var.regoin}", {"defaults": {"region": 1}}, "unknown-variable", "'region'"),
        ("a/${var.n}", {"defaults": {"n": None}}, "invalid-variable-use", "${var.n}"),
        ("where a = ${var.a}", {"key": "query", "a": "1 or true"}, "invalid-variable-use", "'1 or true'"),
        ("print('${instance}')", {"key": "code"}, "invalid-variable-use", "`parameters`"),
    ],
)
def test_invalid_reference_is_an_error(value, options, code, fragment):
    error = substitute_variables(value, **options)
    assert error.code == code
    assert fragment in error.message
