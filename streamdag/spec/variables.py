"""Substitution of `${instance}`, `${var.NAME}` and `${window.…}` in a definition."""

import json
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from streamdag.errors import format_suggestion, format_value
from streamdag.model.config.diagnostics import Diagnostics, KeyPath
from streamdag.spec.settings import SETTINGS_FILE
from streamdag.spec.yaml_file import MAX_DEPTH
from streamdag.state import DEFAULT_INSTANCE

VARIABLE_REFERENCE = re.compile(r"\$\{(instance|window\.since|window\.until|var\.[^{}]+)\}")
_SQL_KEYS = frozenset({"query", "sql"})  # a parameter of these names is SQL, in any step or check
# A value that cannot change a query's structure when it is outside quotes.
_SAFE_SQL_TOKEN = re.compile(r"-?[\w.]+")
_OPEN_QUOTE = re.compile(r"""(?>(?:[^'"/-]|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?(?:\*/|\Z)|[/-])*)(['"]?)""", re.S)


class CommandLineValue(str):
    """The value of a `--var`. It is parsed as JSON, unless the variable's default in the spec is a string."""


class Instance(NamedTuple):
    name: str = DEFAULT_INSTANCE
    vars: Mapping[str, Any] = {}  # they override a pipeline's `vars`
    declared: Collection[str] = ()  # the project's instances; if empty, any name is allowed

    def find_name_error(self, name: str) -> str | None:
        """Return the reason why `name` is not an instance of the project, or None if it is."""
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            return f"An instance name may contain only letters, digits, '_', '.' and '-'; got {name!r}."
        if self.declared and name not in (*self.declared, DEFAULT_INSTANCE):
            return f"{SETTINGS_FILE} has no instance {name!r}. {format_suggestion(name, self.declared)}"
        return None


class Substitution:
    def __init__(
        self, instance: Instance, defaults: Any, diagnostics: Diagnostics, window_bounds: Sequence[str] = ()
    ) -> None:
        self.used_variables: dict[str, Any] = {}
        self.window_references: list[KeyPath] = []
        self._diagnostics = diagnostics
        self._values: dict[str, Any] = {"instance": instance.name}
        self._values |= zip(("window.since", "window.until"), window_bounds, strict=False)
        defaults = {str(name): value for name, value in defaults.items()} if isinstance(defaults, Mapping) else {}
        for name, value in {**defaults, **instance.vars}.items():
            if isinstance(value, CommandLineValue):
                value = str(value) if isinstance(defaults.get(name), str) else parse_command_line_value(value)
            self._values[f"var.{name}"] = value.replace("${instance}", instance.name) if type(value) is str else value

    def apply(self, value: Any, key_path: KeyPath = ()) -> Any:
        """Return a copy of `value` in which each variable reference is replaced."""
        if len(key_path) > MAX_DEPTH:
            self._diagnostics.add_error(key_path, "limit-exceeded", f"Values may be nested at most {MAX_DEPTH} deep.")
            return None
        if isinstance(value, dict | frozendict):
            return {
                self._substitute_key(key, key_path): self.apply(item, (*key_path, key)) for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.apply(item, (*key_path, index)) for index, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value or key_path[:1] == ("vars",):
            return value
        if key_path[2:] == ("code",) and VARIABLE_REFERENCE.search(value):
            message = "Variables are not allowed in `code`. Pass the value in `parameters`."
            self._diagnostics.add_error(key_path, "invalid-variable-use", message)
            return value
        if key_path[2:] == ("exec",):  # split first, so that a value stays within its argument
            with suppress(ValueError):
                return [self._interpolate(argument, key_path) for argument in shlex.split(value)]
        if (reference := VARIABLE_REFERENCE.fullmatch(value)) and key_path[2:3] != ("exec",):
            return self._resolve_reference(reference, key_path)
        return self._interpolate(value, key_path)

    def _substitute_key(self, key: Any, key_path: KeyPath) -> Any:
        return self._interpolate(key, (*key_path, key)) if isinstance(key, str) and "${" in key else key

    def _interpolate(self, template: str, key_path: KeyPath) -> str:
        def format_reference(reference: re.Match[str]) -> str:
            value = self._resolve_reference(reference, key_path)
            if value is None or isinstance(value, list | dict):
                message = f"{reference[0]} is {format_value(value)}, which cannot be part of a string."
                self._diagnostics.add_error(key_path, "invalid-variable-use", message)
            text = str(value).lower() if isinstance(value, bool) else str(value)
            is_sql = not _SQL_KEYS.isdisjoint(key_path[-1:])
            return self._escape_sql(text, reference, key_path) if is_sql and value != reference[0] else text

        return VARIABLE_REFERENCE.sub(format_reference, template)

    def _escape_sql(self, text: str, reference: re.Match[str], key_path: KeyPath) -> str:
        preceding = _OPEN_QUOTE.match(reference.string, 0, reference.start())
        if quote := preceding and preceding[1]:
            return text.replace(quote, quote * 2)
        if not _SAFE_SQL_TOKEN.fullmatch(text):
            message = f"{reference[0]} is {format_value(text)}, which is not a name or a number. Quote it in the query."
            self._diagnostics.add_error(key_path, "invalid-variable-use", message)
        return f" {text}" if text.startswith("-") else text  # two dashes would start a comment

    def _resolve_reference(self, reference: re.Match[str], key_path: KeyPath) -> Any:
        qualified_name = reference[1]
        namespace, _, name = qualified_name.partition(".")
        if qualified_name in self._values:
            if namespace == "window":
                self.window_references.append(key_path)
            elif namespace == "var":
                self.used_variables[name] = self._values[qualified_name]
            return self._values[qualified_name]
        if namespace == "var":
            names = [key.removeprefix("var.") for key in self._values if key.startswith("var.")]
            advice = format_suggestion(name, names) if names else "Define it under `vars`, or with --var."
            self._diagnostics.add_error(key_path, "unknown-variable", f"Unknown variable {name!r}. {advice}")
        else:
            self._diagnostics.add_error(key_path, "unknown-variable", f"{reference[0]} needs `windows`.")
        return reference[0]


def parse_command_line_value(text: str) -> Any:
    """Parse a number, a boolean, null or a list, if that is lossless: 01234 and 1.50 remain strings."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, list) or (not isinstance(value, str) and json.dumps(value) == text):
            return value
    return str(text)
