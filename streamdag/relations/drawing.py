"""Rendering of a graph as SVG, from left to right. Dependency edges are solid, and constraint edges are dashed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from html import escape
from typing import NamedTuple

_BOX_HEIGHT = 30
_HORIZONTAL_GAP = 70
_VERTICAL_GAP = 26
_CHARACTER_WIDTH = 7.9
_MAX_LABEL_LENGTH = 40
_DEPENDENCY_COLOR = "#3b76c4"
_CONSTRAINT_COLOR = "#d9822b"

Edges = Collection[tuple[str, str]]


class _Box(NamedTuple):
    x: float
    y: int
    width: float
    column_index: int


def render_svg(names: Sequence[str], dependencies: Edges, constraints: Edges) -> str:
    referenced_names = sorted(name for edge in (*dependencies, *constraints) for name in edge)
    boxes: dict[str, _Box] = {}
    x = 40.0
    for column_index, column in enumerate(_assign_columns([*names, *referenced_names], dependencies)):
        width = 20 + _CHARACTER_WIDTH * min(_MAX_LABEL_LENGTH, max(map(len, column)))
        for row_index, name in enumerate(column):
            boxes[name] = _Box(x, 10 + row_index * (_BOX_HEIGHT + _VERTICAL_GAP), width, column_index)
        x += width + _HORIZONTAL_GAP
    elements = [_render_arrowhead(_DEPENDENCY_COLOR), _render_arrowhead(_CONSTRAINT_COLOR)]
    elements += [_render_edge(boxes[start], boxes[end], is_constraint=False) for start, end in sorted(dependencies)]
    elements += [_render_edge(boxes[start], boxes[end], is_constraint=True) for start, end in sorted(constraints)]
    elements += [_render_box(name, box, is_defined=name in names) for name, box in boxes.items()]
    total_width = x - _HORIZONTAL_GAP + 40 if boxes else 0
    total_height = max((box.y + _BOX_HEIGHT + _VERTICAL_GAP for box in boxes.values()), default=0)
    attributes = f'width="{total_width:.0f}" height="{total_height}" font-family="monospace" font-size="13"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>{"".join(elements)}</svg>'


def _assign_columns(names: list[str], edges: Edges) -> list[list[str]]:
    """Group the distinct `names` into columns, each to the right of its dependencies, except within a cycle."""
    depths = dict.fromkeys(names, 0)
    for _ in range(len(depths)):
        updates = {
            end: depths[start] + 1
            for start, end in sorted(edges, key=lambda edge: depths[edge[0]])
            if depths[end] <= depths[start]
        }
        if not updates:
            break
        depths |= updates
    columns = defaultdict(list)
    for name, depth in depths.items():
        columns[depth].append(name)
    return [columns[depth] for depth in sorted(columns)]


def _render_box(name: str, box: _Box, *, is_defined: bool) -> str:
    label = "".join(char if char.isprintable() else "?" for char in name)
    if len(label) > _MAX_LABEL_LENGTH:
        label = label[: _MAX_LABEL_LENGTH - 1] + "…"
    center = box.x + box.width / 2
    style = f'rx="6" fill="#eef" stroke="{"#667" if is_defined else "#c33"}"'
    return (
        f'<rect x="{box.x:.0f}" y="{box.y}" width="{box.width:.0f}" height="{_BOX_HEIGHT}" {style}/>'
        f'<text x="{center:.0f}" y="{box.y + 19}" text-anchor="middle" fill="#222">{escape(label)}</text>'
    )


def _render_arrowhead(color: str) -> str:
    geometry = 'viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"'
    return f'<marker id="to{color[1:]}" {geometry}><path d="M0 0L8 4L0 8z" fill="{color}"/></marker>'


def _render_edge(start: _Box, end: _Box, *, is_constraint: bool) -> str:
    offset = 7 if is_constraint else 0  # so that a constraint edge does not cover a dependency edge
    y1 = start.y + _BOX_HEIGHT / 2 + offset
    y2 = end.y + _BOX_HEIGHT / 2 - offset
    # The x coordinates of both ends, and the horizontal offsets of their control points.
    if start.x == end.x:
        x1, x2, bend1, bend2 = start.x, end.x, -34, -34
    elif start.x < end.x:
        x1, x2, bend1, bend2 = start.x + start.width, end.x, 35, -35
    else:
        x1, x2, bend1, bend2 = start.x, end.x + end.width, -35, 35
    path = f"M{x1:.0f} {y1}C{x1 + bend1:.0f} {y1} "
    if abs(x2 - x1) > _HORIZONTAL_GAP + 1:
        # An edge that passed behind other boxes would appear to connect them, so it is routed below its row.
        y = start.y + _BOX_HEIGHT + 5 + start.column_index % 3 * 7 + offset / 2
        path += f"{x1 + bend1:.0f} {y} {x1 + 2 * bend1:.0f} {y}H{x2 + 2 * bend2:.0f}C{x2 + bend2:.0f} {y} "
    path += f"{x2 + bend2:.0f} {y2} {x2:.0f} {y2}"
    color = _CONSTRAINT_COLOR if is_constraint else _DEPENDENCY_COLOR
    dashes = ' stroke-dasharray="5 4"' if is_constraint else ""
    style = f'fill="none" stroke="{color}" stroke-width="1.5"{dashes} marker-end="url(#to{color[1:]})"'
    return f'<path d="{path}" {style}/>'
