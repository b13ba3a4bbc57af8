"""The results of validating a package."""

import dataclasses
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from streamdag.columnar.batch import format_row_location
from streamdag.errors import format_count, format_list, format_value
from streamdag.model.record import frozen_record

MAX_REPORTED_ROWS = 1000
MAX_SAMPLES = 10
_PRINTED_SAMPLE_COUNT = 3


@frozen_record
class RowSample:
    row: int  # from 1, not counting the header
    source: str | None
    line: int | None
    values: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{format_row_location(self.row, self.source, self.line)}: {', '.join(map(format_value, self.values))}"


@dataclass
class ValidationIssue:
    """The rows of a table that violate one rule in one field; or, with no rows, an error in the table as a whole."""

    field: str | None
    rule: str
    message: str
    count: int = 1
    rows: list[int] = dataclasses.field(default_factory=list)  # at most MAX_REPORTED_ROWS
    samples: list[RowSample] = dataclasses.field(default_factory=list)  # at most MAX_SAMPLES


@dataclass
class ValidationResult:
    errors: list[ValidationIssue] = dataclasses.field(default_factory=list)
    row_count: int | None = None  # None if the rows were not read

    @property
    def passes(self) -> bool:
        return not self.errors


@dataclass
class FKViolation:
    child_table: str
    parent_table: str
    child_fields: list[str]
    parent_fields: list[str]
    orphan_count: int
    orphan_sample: pl.DataFrame  # the key fields of the first MAX_SAMPLES orphans
    rows: list[int] = dataclasses.field(default_factory=list)
    samples: list[RowSample] = dataclasses.field(default_factory=list)


@dataclass
class DAGValidationResult:
    passes: bool
    table_results: dict[str, ValidationResult]
    fk_violations: list[FKViolation]

    def __bool__(self) -> bool:
        return self.passes

    def to_dict(self) -> dict[str, Any]:
        tables = {name: {"passes": result.passes, **asdict(result)} for name, result in self.table_results.items()}
        fk_violations = [
            {
                **vars(violation),
                "orphan_sample": violation.orphan_sample.to_dicts(),
                "samples": list(map(asdict, violation.samples)),
            }
            for violation in self.fk_violations
        ]
        return {"passes": self.passes, "table_results": tables, "fk_violations": fk_violations}

    def __str__(self) -> str:
        lines = []
        for name, result in self.table_results.items():
            violations = [violation for violation in self.fk_violations if violation.child_table == name]
            rows = "no rows read" if result.row_count is None else format_count(result.row_count, "row")
            lines.append(f"{name}: {'valid' if result.passes and not violations else 'INVALID'}, {rows}")
            for issue in (*result.errors, *map(_convert_to_issue, violations)):
                lines += _format_issue(issue)
        return "\n".join([*lines, "The package is valid." if self.passes else "The package is NOT valid."])


def _convert_to_issue(violation: FKViolation) -> ValidationIssue:
    message = f"No row of {violation.parent_table!r} has this {', '.join(violation.parent_fields)}."
    fields = ", ".join(violation.child_fields)
    return ValidationIssue(fields, "foreign key", message, violation.orphan_count, violation.rows, violation.samples)


def _format_issue(issue: ValidationIssue) -> Iterator[str]:
    heading = ", ".join(filter(None, [issue.field, issue.rule]))
    if issue.rows:
        heading += f", in {format_count(issue.count, 'row')}"
    yield f"  {heading}: {issue.message}"
    yield from (f"    {sample}" for sample in issue.samples[:_PRINTED_SAMPLE_COUNT])
    if listed_rows := issue.rows[_PRINTED_SAMPLE_COUNT : _PRINTED_SAMPLE_COUNT + MAX_SAMPLES]:
        line = f"    and {'rows' if len(listed_rows) > 1 else 'row'} {format_list(listed_rows)}"
        omitted_count = issue.count - _PRINTED_SAMPLE_COUNT - len(listed_rows)
        yield f"{line} and {omitted_count:,} more" if omitted_count else line
