"""How far a source has been loaded.

A position is the value by which a watermark column's cells are ordered: a number, a text, or a time in microseconds
since 1970. A time with no offset is taken as UTC.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, Self

from streamdag.model.descriptor import Descriptor
from streamdag.model.record import frozen_record

# What a load does with a row that is below the lower bounds and was never loaded.
type LateRows = Literal["fail", "load", "skip"]

SEGMENT_DIRECTORY = "segments"  # in a run's directory
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MIN_OFFSET = datetime.min.replace(tzinfo=UTC) - _EPOCH
_MAX_OFFSET = datetime.max.replace(tzinfo=UTC) - _EPOCH


class PositionType(StrEnum):
    TIME = "time"
    NUMBER = "number"
    TEXT = "text"

    def parse_position(self, text: str) -> Any:
        """Raise ValueError if `text` is not a value of this type."""
        if self is PositionType.TIME:
            timestamp = datetime.fromisoformat(text)
            return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
        if self is PositionType.TEXT:
            return text
        if not math.isfinite(number := float(text)):
            raise ValueError(text)
        return int(text) if text.lstrip("-").isdigit() and abs(number) < 1e38 else number  # polars stores 38 digits

    def to_value(self, position: Any) -> Any:
        """Return `position`, or its datetime. A look-back or an offset can exceed the range, so it is clamped."""
        if self is not PositionType.TIME:
            return position
        return _EPOCH + min(max(timedelta(microseconds=position), _MIN_OFFSET), _MAX_OFFSET)

    def get_next_position(self, position: Any) -> Any:
        """Return the lowest position above `position`."""
        if self is PositionType.TEXT:
            return position + "\0"
        if self is PositionType.NUMBER and (isinstance(position, float) or abs(position) < 2**53):
            return math.nextafter(position, math.inf)
        return position + 1


@frozen_record(kw_only=True)
class ColumnWatermark:
    position_type: PositionType
    highest: Any
    lower_bound: Any  # a row below this position is late
    is_queryable: bool  # whether a database orders the values as streamdag does
    time_format: Literal["date", "zoned"] | None = None  # None for a datetime with no offset
    digest_bound: Any = None  # loaded rows below this position have no digests; None if all have

    def advance(self, highest: Any, look_back: float) -> Self:
        """Return the watermark at `highest`. Its lower bound never falls."""
        lower_bound = highest
        if margin := look_back * (1_000_000 if self.position_type is PositionType.TIME else 1):
            lower_bound = highest - (int(margin) if margin == int(margin) else margin)
        if self.lower_bound is not None:
            lower_bound = max(self.lower_bound, lower_bound)
        return replace(self, highest=highest, lower_bound=lower_bound)

    @property
    def highest_value(self) -> Any:
        return self.position_type.to_value(self.highest)

    @property
    def lower_bound_value(self) -> Any:
        return self.position_type.to_value(self.lower_bound)


@frozen_record(kw_only=True)
class BoundaryRows:
    """Rows that streamdag 0.1.0 loaded at or above the lower bounds, and that no run has read since."""

    highest: Mapping[str, Any]  # by column; empty for rows that are null in every watermark column
    digests: str  # 64 bits each, little-endian, in base64
    columns: tuple[str, ...] = ()  # those that the source had


@frozen_record(kw_only=True)
class DigestSegment:
    """The digests of some rows, which state stores under `key`."""

    key: str
    row_count: int
    columns: tuple[str, ...]  # those that the rows had, case-folded and sorted
    # The range of positions, by column. Either all rows have a position in some column, or none has.
    lowest: Mapping[str, Any]
    highest: Mapping[str, Any]
    is_rejected: bool  # the rows were skipped, dropped or quarantined, and so are in no table
    has_cells: bool  # it also has a digest of each cell

    @property
    def has_null_rows(self) -> bool:
        return not self.highest


@frozen_record(kw_only=True)
class UnterminatedLine:
    """The last row of a file with no final line break, which may have been incomplete."""

    row_index: int  # in the file
    row_digest: int
    columns: tuple[str, ...]
    # Of the joined cells, up to the last that has a value.
    length: int
    text_digest: int


@frozen_record(kw_only=True)
class Watermark:
    columns: tuple[str, ...]
    column_watermarks: Mapping[str, ColumnWatermark] = frozendict()  # of the columns that have had a value
    segments: tuple[DigestSegment, ...] = ()
    boundaries: tuple[BoundaryRows, ...] = ()
    unterminated_lines: Mapping[str, UnterminatedLine] = frozendict()  # by file
    files: Mapping[str, Any] = frozendict()  # for each file that was read: [its version, a digest of the read options]
    fields: tuple[Descriptor, ...] = ()  # the schema for a run that finds no rows
    # For each file, the lowest and the highest value of the columns by which a merge selects the rows to send again.
    file_ranges: Mapping[str, Mapping[str, Any]] = frozendict()
    inferred_types: Mapping[str, Descriptor] | None = None  # of the columns that have had a value; None from 0.1.0
    # A provider's values, as text. Each becomes a `ColumnWatermark` once a row shows the column's type.
    provider_values: Mapping[str, str] = frozendict()
    reloads_boundary: bool = False  # whether to load the rows at `provider_values`, and within the look-back, again

    @property
    def has_rows(self) -> bool:
        """Whether a run has loaded, skipped or rejected any row."""
        return bool(self.column_watermarks or self.segments or self.boundaries)

    def with_digest_bounds(self) -> Self:
        """Return the watermark for which every row below the lower bounds counts as loaded."""
        columns = {
            name: replace(column, digest_bound=column.lower_bound) for name, column in self.column_watermarks.items()
        }
        return replace(self, column_watermarks=frozendict(columns))

    def forget_rows(self) -> Self:
        """Return the watermark from whose lower bounds every row is loaded again. A row with no position is not."""
        return replace(
            self.with_digest_bounds(),
            segments=tuple(segment for segment in self.segments if segment.has_null_rows),
            boundaries=tuple(boundary for boundary in self.boundaries if not boundary.highest),
            unterminated_lines=frozendict(),
            files=frozendict(),
        )


@frozen_record
class ProviderWatermarks:
    """The watermarks that a dataflow's provider can hold without an external edit."""

    known_values: tuple[dict[str, Any] | None, ...] = ()  # in the provider's format; None if it has no watermark
    updated_ns: int | None = None
