"""Validates a whole package in bounded memory: first each table, then the keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.field import parse_schema_fields
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.errors import DataError, StreamdagError
from streamdag.formats.datapackage.resource_reader import is_csv_with_header
from streamdag.formats.datapackage.stored_package import StoredPackage, get_resource_stats
from streamdag.formats.grid import RowDefect
from streamdag.formats.table import SpoolFactory
from streamdag.model.descriptor import Descriptor, find_duplicates, normalize_schema
from streamdag.model.keys import Key, get_declared_keys, resolve_keys
from streamdag.process.thread_map import WORKER_THREAD_COUNT, map_in_threads
from streamdag.validation.constraints import ConstraintChecker, ConstraintViolation, with_required_constraint
from streamdag.validation.key_checks import KeyViolation, find_key_violations
from streamdag.validation.key_sets import KeySets
from streamdag.validation.report import (
    MAX_REPORTED_ROWS,
    MAX_SAMPLES,
    DAGValidationResult,
    FKViolation,
    RowSample,
    ValidationIssue,
    ValidationResult,
)

_BATCH_BYTES = 8 << 20

# Receives the rule and the message of an error that does not stop a table from being read.
type IssueReporter = Callable[[str, str], None]


@dataclass
class ValidationTarget:
    """A resource to validate. If it cannot be read, `read_batches` is None and `issues` give the reason."""

    descriptor: Descriptor
    read_batches: Callable[[IssueReporter], Iterable[Batch]] | None
    issues: list[ValidationIssue] = field(default_factory=list)

    @property
    def name(self) -> str:
        name: str = self.descriptor["name"]
        return name


def create_stored_target(package: StoredPackage, resource: Descriptor, create_spool: SpoolFactory) -> ValidationTarget:
    if message := package.reference_errors.get(resource["name"]):
        return ValidationTarget({"schema": {}, **resource}, None, [ValidationIssue(None, "schema", message)])
    if "schema" not in resource and is_csv_with_header(resource):  # its rows must still match its header
        resource = {**resource, "schema": {"fields": [], "fieldsMatch": "subset"}}

    def read_batches(report_issue: IssueReporter) -> Iterator[Batch]:
        if "schema" in resource:
            yield from package.read_batches(resource, _BATCH_BYTES, create_spool, report_issue)
        package.verify_checksums(resource, report_issue)

    return ValidationTarget(resource, read_batches)


def validate_resources(
    targets: Sequence[ValidationTarget], directory: Path, memory_limit: int, *, quick: bool = False
) -> DAGValidationResult:
    """Validate `targets`, spilling to `directory`. If `quick` is true, stop at the first batch or key that fails."""
    results = {target.name: ValidationResult(list(target.issues)) for target in targets}
    for name in find_duplicates(target.name for target in targets):
        results[name].errors.append(ValidationIssue(None, "name", "More than one resource has this name."))
    tables = [target.descriptor for target in targets if "schema" in target.descriptor]
    readable_tables = [
        target.descriptor
        for target in targets
        if "schema" in target.descriptor
        and target.read_batches
        and _validate_schema(target.descriptor, results[target.name])
    ]
    unread_names = {table["name"] for table in tables} - {table["name"] for table in readable_tables}
    key_sets = KeySets(_resolve_checkable_keys(readable_tables, unread_names, results), directory)
    for index, target in enumerate(targets):
        if target.name not in unread_names and not _validate_rows(target, key_sets, results[target.name], quick):
            unread_names.add(target.name)
        if quick and not results[target.name].passes:
            partial_results = {checked.name: results[checked.name] for checked in targets[: index + 1]}
            return DAGValidationResult(False, partial_results, [])
    # A table that was only partly read would cause false key violations.
    key_sets.keys = [key for key in key_sets.keys if unread_names.isdisjoint((key.resource, key.parent))]
    fk_violations = []
    for violation in find_key_violations(key_sets, DuckDBEngine(directory, memory_limit // 2), for_report=True):
        if violation.key.parent:
            child_table = next(table for table in tables if table["name"] == violation.key.resource)
            fk_violations.append(_create_fk_violation(violation, child_table))
        else:
            results[violation.key.resource].errors.append(_create_duplicate_key_issue(violation))
        if quick:
            break
    passes = not fk_violations and all(result.passes for result in results.values())
    return DAGValidationResult(passes, results, fk_violations)


def _validate_schema(table: Descriptor, result: ValidationResult) -> bool:
    """Return whether the schema of `table` is valid. If it is not, add the error to `result`."""
    schema = table["schema"]
    try:
        normalize_schema(schema, f"resource {table['name']!r}")
        for key in ("foreignKeys", "uniqueKeys"):
            if not isinstance(schema.get(key) or [], list):
                raise DataError(f"`{key}` must be a list.", code="invalid-descriptor")
        if duplicates := find_duplicates(field["name"] for field in schema["fields"]):
            raise DataError(f"More than one field is named {duplicates[0]!r}.", code="duplicate-field")
        ConstraintChecker(parse_schema_fields(schema).values())
        get_declared_keys(table)
    except StreamdagError as error:
        result.errors.append(ValidationIssue(None, "schema", str(error)))
        return False
    return True


def _resolve_checkable_keys(
    tables: list[Descriptor], unreadable_names: set[str], results: dict[str, ValidationResult]
) -> list[Key]:
    """Return the valid keys of `tables` whose parent is readable. Add an error to `results` for each invalid key."""
    keys = []
    for key in (key for table in tables for key in get_declared_keys(table) if key.parent not in unreadable_names):
        try:
            keys += resolve_keys(tables, [key])
        except StreamdagError as error:
            results[key.resource].errors.append(ValidationIssue(", ".join(key.fields), "schema", str(error)))
    return keys


def _validate_rows(target: ValidationTarget, key_sets: KeySets, result: ValidationResult, quick: bool) -> bool:
    """Check the rows of `target` into `result`, and spill its keys. Return whether every row was read."""
    table = {"schema": {"fields": []}, **target.descriptor}
    primary_key_names = {
        name
        for key in key_sets.keys
        if (key.key_type, key.resource) == ("primary key", table["name"])
        for name in key.fields
    }
    checker = ConstraintChecker(
        with_required_constraint(field) if field.name in primary_key_names else field
        for field in parse_schema_fields(table["schema"]).values()
    )
    if not target.read_batches:
        return False

    def report_issue(rule: str, message: str) -> None:
        result.errors.append(ValidationIssue(None, rule, message))

    issues: dict[tuple[str | None, str], ValidationIssue] = {}  # by field and rule
    try:
        batches = bind_batches(target.read_batches(report_issue), table)
        for batch, violations in map_in_threads(checker.find_violations, batches, WORKER_THREAD_COUNT):
            key_sets.spill_batch(batch)
            result.row_count = (result.row_count or 0) + len(batch)
            for violation in (*_find_row_defects(batch), *violations):
                issue_key = (violation.field, violation.rule)
                if issue_key not in issues:
                    issues[issue_key] = ValidationIssue(violation.field, violation.rule, violation.message, count=0)
                    result.errors.append(issues[issue_key])
                _add_violation(issues[issue_key], violation, batch)
            if quick and not result.passes:
                return False
    except (StreamdagError, OSError) as error:
        report_issue("source", str(error))
        return False
    if "schema" in target.descriptor:
        result.row_count = row_count = result.row_count or 0
        declared_count = get_resource_stats(table).get("rows", table.get("count_of_rows"))
        if type(declared_count) is int and declared_count != row_count:
            report_issue("rows", f"The row count is {row_count:,}, but the descriptor declares {declared_count:,}.")
    return True


def _find_row_defects(batch: Batch) -> Iterator[ConstraintViolation]:
    for defect in RowDefect:
        if defect in batch.columns:
            column = batch.columns[defect]
            rule = defect.name.lower().replace("_", " ")
            yield ConstraintViolation(None, rule, column.data.is_not_null(), column, defect.value)


def _add_violation(issue: ValidationIssue, violation: ConstraintViolation, batch: Batch) -> None:
    indexes = violation.mask.arg_true()
    issue.count += len(indexes)
    issue.rows += (indexes.head(MAX_REPORTED_ROWS - len(issue.rows)).cast(pl.Int64) + batch.start + 1).to_list()
    for index in indexes.head(MAX_SAMPLES - len(issue.samples)):
        values = (violation.cells.get_cell(index),)
        issue.samples.append(RowSample(batch.start + index + 1, batch.source, batch.get_line_number(index), values))


def _create_duplicate_key_issue(violation: KeyViolation) -> ValidationIssue:
    return ValidationIssue(
        field=", ".join(violation.key.fields),
        rule="unique" if violation.key.key_type == "unique key" else violation.key.key_type,
        message="An earlier row has this key.",
        count=violation.count,
        rows=[sample.row for sample in violation.samples],
        samples=violation.samples[:MAX_SAMPLES],
    )


def _create_fk_violation(violation: KeyViolation, child_table: Descriptor) -> FKViolation:
    key = violation.key
    samples = violation.samples[:MAX_SAMPLES]
    fields = parse_schema_fields(child_table["schema"])
    batch = Batch.from_polars(pl.DataFrame([dict(zip(key.fields, sample.values, strict=True)) for sample in samples]))
    frame = pl.DataFrame(
        {name: batch.get_cast_column(name, fields[name].with_default_format).to_polars() for name in key.fields}
    )
    rows = [sample.row for sample in violation.samples]
    return FKViolation(
        key.resource, key.parent, list(key.fields), list(key.parent_fields), violation.count, frame, rows, samples
    )
