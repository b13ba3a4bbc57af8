import sys

import pytest

from streamdag.runtime.tracking.environment_copies import find_copied_variables


class Environment:
    """A mapping that finds the keys of each copy that is made of it."""

    def keys(self):
        self.copied_keys = find_copied_variables(sys._getframe(1))
        return ["A"]

    def __getitem__(self, name):
        return "1"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("dict(environ)['A']", {"A"}),
        ("{**environ, 'C': ''}.get('B', 'default')", {"B"}),
        ("def read():\n copy = dict(environ)\n return copy['A'], 'B' in copy\nread()", {"A", "B"}),
        ("def read():\n copy = dict(environ)\n copy['A']\n return copy\nread()", None),
        ("name = 'A'; dict(environ)[name]", None),
        ("dict(environ).items()", None),
        ("'{A}'.format(**environ)", None),
        ("copy = dict(environ); copy['A']", None),  # another module may import it
    ],
)
def test_copy_has_known_keys_only_if_every_use_is_a_literal_lookup(tmp_path, source, expected):
    (tmp_path / "module.py").write_text(source)
    environment = Environment()
    exec(compile(source, tmp_path / "module.py", "exec"), {"environ": environment})
    assert environment.copied_keys == expected
