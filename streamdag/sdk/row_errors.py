"""`on_error`: the handling of rows that violate a type, a constraint or a key."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.column import Column
from streamdag.compute.duckdb_engine import align_frames_with_batches
from streamdag.errors import DataError, SpecError, StreamdagError, format_count
from streamdag.model.keys import Key, get_declared_keys
from streamdag.model.parameter_types import OnError
from streamdag.model.row_limits import Limit, format_percentage
from streamdag.sdk.key_sets import create_key_sets
from streamdag.sdk.package import Package
from streamdag.sdk.resource import Origin, Resource
from streamdag.validation.constraints import ConstraintChecker, with_required_constraint
lazy from streamdag.validation.key_checks import find_violating_rows

_OUTCOMES = {"drop": "dropped", "quarantine": "quarantined", "clear": "had cells cleared"}


class _RowViolation(NamedTuple):
    fields: tuple[str, ...]
    mask: pl.Series
    reason: str  # it contains no cell, because the field may be withheld from the quarantine table
    message: str  # about the first row in `mask`

    @property
    def first_index(self) -> int:
        return int(self.mask.arg_true()[0])


def validate_error_limit(on_error: OnError, max_errors: Limit | None) -> None:
    if max_errors and on_error == "fail":
        raise SpecError(
            "`max_errors` requires an `on_error` of drop, clear or quarantine; got fail.", code="invalid-parameter"
        )


def handle_row_errors(
    package: Package,
    table: Resource,
    on_error: OnError,
    max_errors: Limit | None,
    *,
    cast_names: Sequence[str] = (),
    keys: Sequence[Key] = (),
) -> None:
    """Drop, quarantine or clear the rows of `table` that are invalid in the fields `cast_names` or violate `keys`.

    The fields in `cast_names` are sent on as cast values. Those of the keys are sent on unchanged.
    """
    handler = _RowErrorHandler(package, table, on_error, max_errors, cast_names, keys)
    table.replace(handler.filter_batches(table.batches()))
    tables = {resource.name: resource for resource in package.select()}
    step = package.context.increments.step
    for key in keys:
        if table.increment and not key.parent:
            table.increment = table.increment.group_rows(step, key.fields, "first")
        elif key.parent in tables and (increment := tables[key.parent].increment):
            table.increment = increment.require_all_rows(
                step, f"looks for parents among the new rows of {key.parent!r}"
            )
    key_names = [name for key in keys for name in key.fields]
    key_origins: list[Origin] = [
        *key_names,
        *((tables[resource], name) for key in keys for resource, name in key.columns if resource in tables),
    ]
    if on_error == "clear":
        table.derive({name: [name] for name in cast_names}, copied=True)
        table.derive({name: [name] for name in key_names}, copied=True, by=key_origins)
    else:
        table.choose_rows([*cast_names, *key_origins])


class _RowErrorHandler:
    def __init__(
        self,
        package: Package,
        table: Resource,
        on_error: OnError,
        max_errors: Limit | None,
        cast_names: Sequence[str],
        keys: Sequence[Key],
    ) -> None:
        self._context = context = package.context
        self._name = table.name
        self._on_error = on_error
        self._max_errors = max_errors
        self._cast_names = cast_names
        self._keys = keys
        self._row_count = 0
        self._error_count = 0
        self._first_error = ""
        if on_error == "quarantine":
            trace_name = table.derivation.input_name or table.name
            self._quarantine = context.quarantines.create_writer(table.name, table.fields, trace_name)
        if keys:
            tables = package.select()
            self._key_sets = create_key_sets(context, [other.descriptor for other in tables], list(keys))
            keyed_names = self._key_sets.by_resource
            self._parents = [other.batches() for other in tables if other is not table and other.name in keyed_names]
        primary_keys = (key for key in get_declared_keys(table.descriptor) if key.key_type == "primary key")
        required_names = {name for key in primary_keys for name in key.fields}
        self._fields = {
            name: with_required_constraint(field) if name in required_names else field
            for name, field in table.fields.items()
        }
        key_names = (name for key in keys for resource, name in key.columns if resource == table.name)
        self._checker = ConstraintChecker(self._fields[name] for name in dict.fromkeys([*cast_names, *key_names]))
        self._descriptor = copy.deepcopy(table.descriptor)

    def filter_batches(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        pairs = self._find_key_violations(batches) if self._keys else ((batch, []) for batch in batches)
        for batch, key_violations in pairs:
            checked, violations = self._find_cell_violations(batch)
            violations += key_violations
            output = batch.replace_columns(checked.keep_columns(self._cast_names).columns)
            self._row_count += len(batch)
            if not violations:
                yield output
                continue
            is_invalid = _combine_masks(violations)
            self._count_errors(batch, violations, is_invalid)
            if self._on_error == "quarantine":
                reasons = (pl.when(item.mask.filter(is_invalid)).then(pl.lit(item.reason)) for item in violations)
                joined_reasons = pl.select(pl.concat_str(reasons, separator="; ", ignore_nulls=True)).to_series()
                self._quarantine.write_rows(batch, is_invalid.arg_true(), joined_reasons)
            yield self._clear_cells(output, violations) if self._on_error == "clear" else output.filter(~is_invalid)
        self._report_totals()

    def _find_cell_violations(self, batch: Batch) -> tuple[Batch, list[_RowViolation]]:
        checked, constraint_violations = self._checker.find_violations(batch)
        violations = []
        for violation in constraint_violations:
            name = str(violation.field)
            problems = {"type": f"is not a valid {self._fields[name].type}", "required": "has no value"}
            reason = f"{name} {problems.get(violation.rule, f'breaks the constraint {violation.rule}')}"
            violations.append(_RowViolation((name,), violation.mask, reason, violation.message))
        return checked, violations

    def _find_key_violations(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, list[_RowViolation]]]:
        """Yield each of `batches` with its key violations.

        The rows are spooled until all keys of the table and of its parents are known.
        """
        spool = self._context.create_spool()
        clears_cells = self._on_error == "clear"
        for batch in spool.record_batches(batches):
            checked, violations = self._find_cell_violations(batch)
            if clears_cells:
                self._key_sets.spill_batch(self._clear_cells(checked, violations))
            else:
                self._key_sets.spill_batch(checked, excluded_mask=_combine_masks(violations) if violations else None)
        for parent_batches in self._parents:
            for batch in parent_batches:
                self._key_sets.spill_batch(batch)
        frames = find_violating_rows(self._key_sets, self._name, self._context.engine, removes_rows=not clears_cells)
        for batch, frame in align_frames_with_batches(bind_batches(spool, self._descriptor), frames):
            empty_mask = pl.repeat(False, len(batch), eager=True)
            groups = sorted(frame.partition_by("key", as_dict=True).items()) if frame.height else []
            violations = [
                _create_key_violation(self._key_sets.keys[key_index], empty_mask.clone().scatter(group["index"], True))
                for (key_index,), group in groups
            ]
            yield batch, violations

    def _clear_cells(self, batch: Batch, violations: list[_RowViolation]) -> Batch:
        for violation in violations:
            for name in violation.fields:
                if self._fields[name].constraints.get("required"):
                    hint = "The field must have a value, so it cannot be cleared. Use `drop` or `quarantine`."
                    raise batch.create_cell_error(
                        violation.first_index, name, f"{violation.message} {hint}", "cannot-clear"
                    )
                column = batch.get_column(name)
                cells = column.create_nulls(len(batch)).data.zip_with(violation.mask, column.data)
                batch = batch.replace_columns({name: Column(cells, column.encoding)})
        return batch

    def _count_errors(self, batch: Batch, violations: list[_RowViolation], is_invalid: pl.Series) -> None:
        if not self._first_error:
            first = min(violations, key=lambda violation: violation.first_index)
            self._first_error = str(batch.create_cell_error(first.first_index, ", ".join(first.fields), first.message))
        self._error_count += int(is_invalid.sum())
        limit = self._max_errors
        if limit and not limit.is_percent and not limit.allows(self._error_count):
            raise self._create_limit_error(f"at least {format_count(self._error_count, 'bad row')}")

    def _report_totals(self) -> None:
        error_count, row_count = self._error_count, self._row_count
        share = f"{error_count:,} of {format_count(row_count, 'row')} ({format_percentage(error_count, row_count)})"
        outcome = _OUTCOMES[self._on_error]
        if self._max_errors and not self._max_errors.allows(error_count, row_count):
            raise self._create_limit_error(f"errors in {share}")
        if self._on_error != "clear" and not self._max_errors and error_count == row_count > 0:
            raise DataError(
                f"Every row of {self._name!r} would be {outcome} ({format_count(row_count, 'row')}). "
                f"To allow that, set `max_errors` to {row_count} or more, or to 100%. The first:\n{self._first_error}",
                code="all-rows-rejected",
            )
        counter = "count_of_cleared_rows" if self._on_error == "clear" else "count_of_rejected_rows"
        self._context.outputs.counters[counter] += error_count
        if error_count:
            self._context.log_notice(f"{self._name}: {share} {outcome}. The first:\n  {self._first_error}")

    def _create_limit_error(self, errors: str) -> StreamdagError:
        return DataError(
            f"Resource {self._name!r} has {errors}, and `max_errors` is {self._max_errors}. "
            f"The first:\n{self._first_error}",
            code="too-many-errors",
        )


def _combine_masks(violations: Iterable[_RowViolation]) -> pl.Series:
    return reduce(or_, (violation.mask for violation in violations))


def _create_key_violation(key: Key, mask: pl.Series) -> _RowViolation:
    problem = f"no row of {key.parent} has this key" if key.parent else "an earlier row has this key"
    return _RowViolation(key.fields, mask, f"{key.key_type} ({', '.join(key.fields)}): {problem}", f"{problem}.")
