"""Checks cells against their field's type and constraints."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch
from streamdag.columnar.casting import cast_columns, describe_cast_failure
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.columnar.types.base import match_cells
from streamdag.errors import SpecError, format_list, format_value
from streamdag.model.config.diagnostics import find_intended_key

_BOUND_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_LENGTH_OPERATORS = {"minLength": operator.ge, "maxLength": operator.le}
_CONSTRAINT_NAMES = (*_BOUND_OPERATORS, *_LENGTH_OPERATORS, "required", "unique", "pattern", "enum", "jsonSchema")


class _Rule(NamedTuple):
    name: str
    label: str  # the name with its argument, for messages
    predicate: Callable[[Any], Any]
    # A vectorized fast path on text: true where the rule certainly holds. Only the other cells reach `predicate`.
    find_valid_cells: Callable[[pl.Series], pl.Series | None] = lambda text: None

    def find_violations(self, column: Column) -> pl.Series | None:
        """Return a mask of the cells of `column` that violate the rule, or None if there are none."""
        needs_check = ~column.is_null()
        if column.data.dtype == pl.String and (is_valid := self.find_valid_cells(column.data)) is not None:
            needs_check &= ~is_valid.fill_null(False)
        distinct = Column(column.data.filter(needs_check).unique(), column.encoding)
        invalid_indexes = [index for index, value in enumerate(distinct.to_python()) if not self._accepts(value)]
        if not invalid_indexes:
            return None
        return column.data.is_in(distinct.data.gather(invalid_indexes).implode()).fill_null(False)

    def _accepts(self, value: Any) -> bool:
        try:
            return bool(self.predicate(value))
        except TypeError, ArithmeticError:
            return False  # NaN satisfies no bound, and neither does a naive datetime with an aware bound


class ConstraintViolation(NamedTuple):
    """The cells of a batch that violate one rule of one field."""

    field: str | None
    rule: str
    mask: pl.Series
    cells: Column  # the whole uncast column, for samples
    message: str  # describes the first violating cell

    @property
    def error_code(self) -> str:
        return "cast-failed" if self.rule == "type" else "constraint-violated"


class ConstraintChecker:
    """Casts `fields` in each batch, and checks their constraints."""

    def __init__(self, fields: Iterable[Field]) -> None:
        self._fields = [(field, list(_build_rules(field))) for field in fields]

    def __call__(self, batch: Batch) -> Batch:
        """Return the cast `batch`, or raise DataError for its first violation."""
        cast_batch, violations = self.find_violations(batch)
        if violations:
            first = violations[0]
            raise batch.create_cell_error(first.mask.arg_true()[0], first.field, first.message, first.error_code)
        return cast_batch

    def find_violations(self, batch: Batch) -> tuple[Batch, list[ConstraintViolation]]:
        """Return the cast `batch`, with null for each cell that is not of its field's type, and all its violations."""
        columns = {}
        violations = []
        pairs = [(batch.get_column(field.name), field) for field, _ in self._fields]
        for (cells, field), result, (_, rules) in zip(pairs, cast_columns(pairs), self._fields, strict=True):
            column, invalid_mask = result
            columns[field.name] = column
            if invalid_mask is not None:
                message = describe_cast_failure(cells.get_cell(invalid_mask.arg_true()[0]), field)
                violations.append(ConstraintViolation(field.name, "type", invalid_mask, cells, message))
            if field.constraints.get("required"):
                is_missing = column.is_null() if invalid_mask is None else column.is_null() & ~invalid_mask
                if is_missing.any():
                    message = "it is required, but has no value."
                    violations.append(ConstraintViolation(field.name, "required", is_missing, cells, message))
            for rule in rules:
                if (mask := rule.find_violations(column)) is not None:
                    value = column.get_cell(mask.arg_true()[0])
                    message = f"{format_value(value)} breaks the constraint {rule.label}."
                    violations.append(ConstraintViolation(field.name, rule.name, mask, cells, message))
        return batch.replace_columns(columns), violations


def with_required_constraint(field: Field) -> Field:
    constraints = {**field.constraints, "required": True}
    return Field({**field.descriptor, "missingValues": field.missing_values, "constraints": constraints})


def _build_rules(field: Field) -> Iterator[_Rule]:
    for name, argument in field.constraints.items():
        if name not in _CONSTRAINT_NAMES and (match := find_intended_key(name, _CONSTRAINT_NAMES, cutoff=0.75)):
            message = f"Field {field.name!r}: there is no constraint {name!r}. Did you mean {match!r}?"
            raise SpecError(message, code="invalid-constraint")
        try:
            if argument is not None and (rule := _build_rule(field, name, argument)):
                yield rule
        except (ValueError, TypeError, re.error) as error:
            reason = f" ({error})" if isinstance(error, re.error) else ""
            raise SpecError(
                f"Field {field.name!r}: {format_value(argument)} is not a valid {name} "
                f"for the type {field.type}{reason}.",
                code="invalid-constraint",
            ) from None
    if categories := field.descriptor.get("categories"):
        literals = [item["value"] if isinstance(item, dict) else item for item in categories]
        yield _build_enum_rule(field, "categories", literals)


def _build_rule(field: Field, name: str, argument: Any) -> _Rule | None:
    """Return the rule for the constraint `name`, or None if it does not apply to single cells of `field`."""
    label = f"{name}: {format_value(argument)}"
    if name in _BOUND_OPERATORS:
        return _build_bound_rule(field, name, label, field.parse_literal(argument))
    if name in _LENGTH_OPERATORS and not field.field_type.has_canonical_text:
        compare = _LENGTH_OPERATORS[name]
        length = int(argument)
        return _Rule(
            name, label, lambda value: compare(len(value), length), lambda text: compare(text.str.len_chars(), length)
        )
    if name == "pattern" and field.type == "string":
        return _Rule(name, label, re.compile(argument).fullmatch, lambda text: _try_match_cells(text, argument))
    if name == "enum":
        return _build_enum_rule(field, name, argument)
    if name == "jsonSchema":
        from jsonschema.validators import validator_for

        return _Rule(name, name, validator_for(argument)(argument).is_valid)
    return None


def _build_bound_rule(field: Field, name: str, label: str, bound: Any) -> _Rule:
    compare = _BOUND_OPERATORS[name]
    approximate_bound = field.field_type.to_approximate_order(pl.Series([field.field_type.serialize(bound, field)]))

    def find_valid_cells(text: pl.Series) -> pl.Series | None:
        values = field.field_type.to_approximate_order(text)
        return None if values is None else compare(values, approximate_bound) & (values != approximate_bound)

    return _Rule(name, label, lambda value: compare(value, bound), find_valid_cells)


def _build_enum_rule(field: Field, name: str, literals: Any) -> _Rule:
    if not isinstance(literals, list):
        raise TypeError(literals)
    values = [field.parse_literal(literal) for literal in literals]
    allowed = set(values) if field.field_type.has_canonical_text or field.type == "string" else values
    return _Rule(name, f"{name}: {format_list(literals)}", allowed.__contains__)


def _try_match_cells(text: pl.Series, pattern: str) -> pl.Series | None:
    try:
        return match_cells(text, pattern)
    except pl.exceptions.ComputeError:
        return None  # polars does not support look-around
