"""Selecting resources and fields by name, pattern or index."""

import re
from collections.abc import Iterable, Sequence

from streamdag.errors import SpecError, format_suggestion
from streamdag.model.identifiers import extract_pattern_name
from streamdag.model.parameter_types import Selector


def match_names(pattern: str, names: Iterable[str], *, regex: bool = True) -> list[str]:
    """Return the names that `pattern` matches in full. An equal name always matches, such as 'price (EUR)'."""
    names = list(names)
    try:
        expression = re.compile(pattern if regex else re.escape(pattern))
    except re.error as error:
        if pattern in names:
            return [pattern]
        raise SpecError(
            f"{pattern!r} is neither a name nor a regular expression: {error}.", code="invalid-pattern"
        ) from None
    return [name for name in names if name == pattern or expression.fullmatch(name)]


def describe_unmatched_pattern(pattern: str, names: Iterable[str], *, regex: bool = True) -> str | None:
    """Return an error message if `pattern` matches none of the field `names`."""
    names = dict.fromkeys(names)
    if match_names(pattern, names, regex=regex):
        return None
    name = extract_pattern_name(pattern) if regex else pattern
    return f"No field matches {name!r}. {format_suggestion(name, names)}"


def validate_field_patterns(patterns: Iterable[str], names: Iterable[str], *, regex: bool = True) -> None:
    """Raise if any of `patterns` matches none of the field `names`."""
    names = list(names)
    for pattern in patterns:
        if message := describe_unmatched_pattern(pattern, names, regex=regex):
            raise SpecError(message, code="unknown-field")


def select_indexes(selector: Selector, names: Sequence[str]) -> list[int]:
    """Return the indexes of the resources that `selector` selects. Raise if a non-empty selector selects none."""
    if selector is None:
        return list(range(len(names)))
    if isinstance(selector, int):
        if not -len(names) <= selector < len(names):
            raise SpecError(
                f"There is no resource at index {selector}: there are {len(names)}, from 0.", code="unknown-resource"
            )
        return [selector % len(names)]
    selected_names = set(match_names(selector, names) if isinstance(selector, str) else selector)
    indexes = [index for index, name in enumerate(names) if name in selected_names]
    if selector and not indexes:
        first_name = selector if isinstance(selector, str) else selector[0]
        raise SpecError(
            f"No resource matches {selector!r}. {format_suggestion(first_name, names)}", code="unknown-resource"
        )
    return indexes
