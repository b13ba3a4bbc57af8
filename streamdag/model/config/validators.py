"""Validators for every configuration: specs, processor and check parameters, project settings and runners."""

import datetime
import keyword
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal

from streamdag.errors import SpecError, find_closest_match, format_list
from streamdag.model.config.diagnostics import (
    Diagnostics,
    KeyPath,
    describe_invalid_choice,
    describe_invalid_type,
    find_intended_key,
)
from streamdag.model.extension_keys import is_extension_key
from streamdag.model.row_limits import Limit

PERCENTAGE_PATTERN = r"(\d+(?:\.\d+)?) ?%"


class Validator:
    """The base class accepts any value."""

    expected = "any value"  # completes "'key' must be …"

    def matches_type(self, value: Any) -> bool:
        """Return whether `value` has the expected type. Its items are not inspected."""
        return True

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        """Return `value`, converted to the expected type. Errors are added to `diagnostics`."""
        return value

    def parse(self, value: Any, format_location: Callable[[KeyPath], str], *, is_strict: bool = False) -> Any:
        """Return the converted `value`, or raise its first error. If `is_strict`, an unknown key is an error."""
        diagnostics = Diagnostics(rejects_unknown_keys=is_strict)
        result = self.validate(value, (), diagnostics)
        if diagnostics.errors:
            key_path, code, message = diagnostics.errors[0]
            raise SpecError(f"{format_location(key_path)}: {message}", code=code)
        return result

    def _report_type_error(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> None:
        subject = next((repr(key) for key in reversed(key_path) if isinstance(key, str)), "The value")
        diagnostics.add_error(key_path, "invalid-value", f"{subject} {describe_invalid_type(value, self.expected)}")


@dataclass(eq=False, repr=False)
class ScalarValidator(Validator):
    """Accepts a value of `value_type`."""

    value_type: type
    expected: str

    def matches_type(self, value: Any) -> bool:
        return type(value) is self.value_type

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if self.matches_type(value):
            return value
        if self.value_type is str and isinstance(value, PurePath):  # from a spec in Python
            return str(value)
        # YAML parses a name such as 2018 as a number, and a quoted number as a string.
        if self.value_type in (str, float, Decimal) and type(value) in (int, float, str, datetime.date):
            try:
                return self.value_type(str(value))
            except ValueError, InvalidOperation:
                pass
        return self._report_type_error(value, key_path, diagnostics)


@dataclass(eq=False, repr=False)
class LimitValidator(Validator):
    """Converts a percentage, or with `accepts_counts` a count, to a `Limit`."""

    accepts_counts: bool
    expected: str

    def matches_type(self, value: Any) -> bool:
        return value is not None

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if percentage := re.fullmatch(PERCENTAGE_PATTERN, str(value)):
            return Limit(Decimal(percentage[1]), True)
        if re.fullmatch(r"\d+" if self.accepts_counts else "0", str(value)):
            return Limit(Decimal(value), not self.accepts_counts)
        return self._report_type_error(value, key_path, diagnostics)


ANY_VALUE = Validator()
STRING = ScalarValidator(str, "a string")
INTEGER = ScalarValidator(int, "an integer")
BOOLEAN = ScalarValidator(bool, "true or false")
NULL = ScalarValidator(type(None), "null")


@dataclass(eq=False, repr=False)
class EnumValidator(Validator):
    """Accepts one of `values`."""

    values: Sequence[Any]

    def __post_init__(self) -> None:
        self.expected = f"one of {format_list(self.values)}"

    def matches_type(self, value: Any) -> bool:
        return value in self.values

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if not self.matches_type(value):
            message = f"{key_path[-1]!r} {describe_invalid_choice(value, self.values)}"
            diagnostics.add_error(key_path, "invalid-value", message)
        return value


@dataclass(eq=False, repr=False)
class ListValidator(Validator):
    """Accepts a list of `item`."""

    item: Validator
    expected = "a list"

    def matches_type(self, value: Any) -> bool:
        return isinstance(value, list)

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if not self.matches_type(value):
            return self._report_type_error(value, key_path, diagnostics)
        return [self.item.validate(item, (*key_path, index), diagnostics) for index, item in enumerate(value)]


@dataclass(eq=False, repr=False)
class MappingValidator(Validator):
    """Accepts a mapping from `key` to `value`."""

    key: Validator
    value: Validator
    frozen: bool = False  # whether the result is a frozendict
    expected = "a mapping"

    def matches_type(self, value: Any) -> bool:
        return isinstance(value, dict)

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if not self.matches_type(value):
            return self._report_type_error(value, key_path, diagnostics)
        mapping = {}
        for raw_key, item in value.items():
            item_path = (*key_path, raw_key)
            key = self.key.validate(raw_key, item_path, diagnostics)
            mapping[key] = self.value.validate(item, item_path, diagnostics)
        return frozendict(mapping) if self.frozen else mapping


@dataclass(eq=False, repr=False)
class LazyValidator(Validator):
    """Builds its validator on first use, so that a recursive type has a finite representation."""

    build_validator: Callable[[], Validator]

    @cached_property
    def _validator(self) -> Validator:
        return self.build_validator()

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        return self._validator.validate(value, key_path, diagnostics)


@dataclass(eq=False, repr=False)
class UnionValidator(Validator):
    """Accepts what any of `options` accepts."""

    options: Sequence[Validator]

    def __post_init__(self) -> None:
        self.expected = " or ".join(option.expected for option in self.options if option is not NULL)

    def matches_type(self, value: Any) -> bool:
        return any(option.matches_type(value) for option in self.options)

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if candidates := [option for option in self.options if option.matches_type(value)]:
            # For `list[int] | list[str]`, the items decide. If no option accepts them, the first reports its errors.
            accepting = (option for option in candidates if len(candidates) > 1 and _is_valid(option, value, key_path))
            return next(accepting, candidates[0]).validate(value, key_path, diagnostics)
        non_null_options = [option for option in self.options if option is not NULL]
        if len(non_null_options) == 1:
            return non_null_options[0].validate(value, key_path, diagnostics)
        for option in non_null_options:
            if _is_valid(option, value, key_path):
                return option.validate(value, key_path, Diagnostics())
        return self._report_type_error(value, key_path, diagnostics)


@dataclass(eq=False, repr=False)
class RecordValidator(Validator):
    """A mapping with known keys, which are Python names: `out_path` is also `out-path`, and `from_` is `from`."""

    keys: Mapping[str, Validator]
    required: Sequence[str] = ()
    # "keep" and "drop" report an unknown key, and reject one that is a misspelling. "accept" does neither.
    unknown_key_policy: Literal["keep", "drop", "accept"] = "keep"
    expected = "a mapping"

    def matches_type(self, value: Any) -> bool:
        return isinstance(value, dict)

    def validate(self, value: Any, key_path: KeyPath, diagnostics: Diagnostics) -> Any:
        if not self.matches_type(value):
            return self._report_type_error(value, key_path, diagnostics)
        result = {}
        unknown_keys = []
        for key, item in value.items():
            name = f"{key}_" if keyword.iskeyword(str(key)) else str(key).replace("-", "_")
            if name in self.keys:
                result[name] = self.keys[name].validate(item, (*key_path, key), diagnostics)
            else:
                unknown_keys.append(key)
        missing_names = [name for name in self.required if name not in result]
        for key in unknown_keys:
            is_accepted = self.unknown_key_policy == "accept" or is_extension_key(key)
            if not is_accepted and (
                intended_name := self._report_unknown_key((*key_path, key), result, missing_names, diagnostics)
            ):
                missing_names = [name for name in missing_names if name != intended_name]
            elif self.unknown_key_policy != "drop":
                result[str(key)] = value[key]
        for name in missing_names:
            diagnostics.add_error(key_path, "missing-key", f"The key {name.rstrip('_')!r} is missing.")
        return result

    def _report_unknown_key(
        self, key_path: KeyPath, present_names: Collection[str], missing_names: list[str], diagnostics: Diagnostics
    ) -> str | None:
        """Report the last key of `key_path`. If it is a misspelling, return the name of the intended key."""
        key = str(key_path[-1])
        normalized_key = key.replace("-", "_")
        absent_names = {name.rstrip("_"): name for name in self.keys if name not in present_names}
        match = find_closest_match(normalized_key, (name.rstrip("_") for name in missing_names))
        if match := match or find_intended_key(normalized_key, absent_names):
            suggestion = match.replace("_", "-") if "-" in key else match
            diagnostics.add_error(
                key_path, "unknown-key", f"Unknown key {key_path[-1]!r}. Did you mean {suggestion!r}?"
            )
            return absent_names[match]
        if diagnostics.rejects_unknown_keys:
            diagnostics.add_unknown_key_error(key_path, (name.rstrip("_") for name in self.keys))
        else:
            diagnostics.unknown_keys.append(key_path)
        return None


def allow_null(*options: Validator) -> UnionValidator:
    return UnionValidator([*options, NULL])


def _is_valid(validator: Validator, value: Any, key_path: KeyPath) -> bool:
    diagnostics = Diagnostics()
    validator.validate(value, key_path, diagnostics)
    return not diagnostics.errors
