"""The typed values that a step can return to the executor, apart from its stream and its stats."""

from typing import Any

from streamdag.model.record import frozen_record


@frozen_record
class PartitionListing:
    """The files that a source's glob matches, and the schema that fits all of them."""

    files: tuple[str, ...]
    schema: dict[str, Any]


@frozen_record
class CheckTableSummary:
    """The table that a check returned."""

    row_count: int
    is_truncated: bool  # it may have more rows than were stored
    preview_lines: tuple[str, ...]


@frozen_record
class CheckOutcome:
    failure: str | None  # None if the check passed
    table: CheckTableSummary | None = None


@frozen_record
class LookupDigests:
    """The complete resources that a step read together with an increment."""

    digests: dict[str, str]  # of the rows of each, by its name


type StepValue = PartitionListing | CheckOutcome | LookupDigests
