"""dpp's status badges. They are public, so they contain only states and counts."""

from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import NamedTuple

from streamdag.dashboard.dpp_api import get_dpp_state
from streamdag.dashboard.queries import Json

_GREEN = "#2e8540"
_RED = "#cb3a31"
_YELLOW = "#9a7400"
_GRAY = "#767676"
_PADDING = 7


class Badge(NamedTuple):
    label: str
    message: str
    color: str = _GRAY

    def render_svg(self) -> str:
        label_width = _estimate_text_width(self.label) + 2 * _PADDING
        message_width = _estimate_text_width(self.message) + 2 * _PADDING
        width = label_width + message_width
        text_elements = "".join(
            f'<text x="{offset + _PADDING}" y="14" textLength="{_estimate_text_width(text)}">{escape(text)}</text>'
            for offset, text in ((0, self.label), (label_width, self.message))
        )
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="20" role="img">'
            f"<title>{escape(self.label)}: {escape(self.message)}</title>"
            f'<clipPath id="c"><rect width="{width}" height="20" rx="3"/></clipPath><g clip-path="url(#c)">'
            f'<rect width="{label_width}" height="20" fill="#454a52"/>'
            f'<rect x="{label_width}" width="{message_width}" height="20" fill="{self.color}"/></g>'
            f'<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">{text_elements}</g></svg>'
        )


def create_pipeline_badge(pipelines: Mapping[str, Json], pipeline_id: str) -> Badge:
    if pipeline_id not in pipelines:
        return Badge("pipeline", "not found")
    state = get_dpp_state(pipelines[pipeline_id]).lower()
    row_count = pipelines[pipeline_id]["row_count"]
    suffix = f" ({row_count} records)" if state == "succeeded" and row_count is not None else ""
    return Badge("pipeline", state + suffix, {"succeeded": _GREEN, "failed": _RED}.get(state, _GRAY))


def create_collection_badge(pipelines: Mapping[str, Json], id_prefix: str) -> Badge:
    state_counts = Counter(
        get_dpp_state(pipeline).lower()
        for pipeline_id, pipeline in sorted(pipelines.items())
        if pipeline_id.startswith(id_prefix)
    )
    if not state_counts:
        return Badge("pipelines", "not found")
    color = _RED if "failed" in state_counts else _GREEN if set(state_counts) == {"succeeded"} else _YELLOW
    return Badge("pipelines", ", ".join(f"{count} {state}" for state, count in state_counts.items()), color)


def _estimate_text_width(text: str) -> int:
    """Estimate the width in pixels in 11 px Verdana. `textLength` scales any other font to it."""
    return round(sum(3.8 if character in "fijlrt ,()" else 6.8 for character in text))
