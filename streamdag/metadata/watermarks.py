"""The providers' watermark format: `{"modified_at": {"__datetime__": "2024-01-01T10:00:00"}, "id": 7}`."""

import json
from collections.abc import Sequence
from datetime import time
from typing import Any

from streamdag.errors import format_list, format_value
from streamdag.metadata.records import WatermarkError
from streamdag.model.descriptor import resolve_name_case
from streamdag.model.watermarks import ColumnWatermark, PositionType, Watermark

_TYPE_TAGS = ("__datetime__", "__date__", "__time__")
WatermarkValues = dict[str, Any]  # by column


def to_json_text(stored: Any) -> str | None:
    """Return `stored` as JSON text. A service, or a JSON column, may have parsed it already."""
    return stored if isinstance(stored, str | None) else json.dumps(stored)


def parse_provider_watermark(stored: str | None) -> WatermarkValues | None:
    if stored is None:
        return None
    try:
        values = json.loads(stored)
    except ValueError, RecursionError:
        values = None
    if not isinstance(values, dict):
        example = '{"modified_at": {"__datetime__": "2024-01-01T00:00:00"}}'
        raise WatermarkError(
            f"The provider's watermark must be a JSON object such as {example}; got {format_value(stored)}."
        )
    return values


def get_highest_values(watermark: Watermark) -> WatermarkValues:
    return {name: _serialize_value(column) for name, column in watermark.column_watermarks.items()}


def _serialize_value(column: ColumnWatermark) -> Any:
    value = column.highest_value
    if column.position_type is not PositionType.TIME:
        return value
    if column.time_format == "date" and value.time() == time():  # a later file may have had datetimes
        return {"__date__": value.date().isoformat()}
    return {"__datetime__": (value if column.time_format == "zoned" else value.replace(tzinfo=None)).isoformat()}


def build_watermark_from_provider(
    values: WatermarkValues, columns: Sequence[str], previous: Watermark | None, *, reloads_boundary: bool
) -> Watermark:
    """Return a watermark that starts at a provider's `values`. Set `reloads_boundary` if loading is idempotent."""
    provider_values = {
        resolve_name_case(name, columns): _parse_value(name, value)
        for name, value in values.items()
        if value is not None
    }
    if unknown_columns := sorted(provider_values.keys() - set(columns)):
        raise WatermarkError(
            f"The provider's watermark has columns {format_list(unknown_columns)}; expected {format_list(columns)}. "
            "Correct it, or set it to {} to load every row."
        )
    retained = previous.forget_rows() if previous and provider_values else Watermark(columns=())
    return Watermark(
        columns=tuple(columns),
        segments=retained.segments,
        boundaries=retained.boundaries,
        fields=previous.fields if previous else (),
        provider_values=provider_values,
        reloads_boundary=reloads_boundary,
    )


def _parse_value(name: str, value: Any) -> str:
    if isinstance(value, dict) and len(value) == 1:
        value = next((value[tag] for tag in _TYPE_TAGS if tag in value), value)
    if type(value) not in (str, int, float):
        raise WatermarkError(
            f"The provider's watermark of {name!r} must be a number, a string or a time; got {format_value(value)}."
        )
    return str(value)
