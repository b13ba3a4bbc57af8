from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, NamedTuple

import pytest

from streamdag.model.codec import decode_record, encode_record


class Color(Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    color: Color | None


type Path = tuple[Point, ...]


@dataclass(frozen=True)
class Drawing:
    name: str
    paths: Mapping[str, Path] = frozendict()
    size: tuple[int, Color] | None = None
    unit: Literal["mm", "in"] = "mm"
    metadata: dict[str, Any] | None = None


DRAWING = Drawing("d", {"line": (Point(1, Color.RED), Point(2, None))}, (3, Color.RED), "in", {"tags": ["a"]})
ENCODED = {
    "name": "d",
    "paths": {"line": [[1, 1], [2, None]]},
    "size": [3, 1],
    "unit": "in",
    "metadata": {"tags": ["a"]},
}


def test_nested_record_is_encoded_as_json_values():
    assert encode_record(DRAWING) == ENCODED


def test_decoding_restores_each_declared_type():
    drawing = decode_record(ENCODED, Drawing)
    assert drawing == DRAWING
    assert [type(value) for value in (drawing.paths, drawing.paths["line"][0], drawing.metadata)] == [
        frozendict,
        Point,
        dict,
    ]


def test_missing_key_takes_its_default_and_unknown_key_is_ignored():
    assert decode_record({"name": "d", "added_later": 1}, Drawing) == Drawing("d")


def test_annotation_describes_a_container_of_records():
    assert encode_record((DRAWING,), tuple[Drawing, ...]) == [ENCODED]
    assert decode_record(None, Drawing | None) is None


def test_union_of_records_is_rejected():
    with pytest.raises(TypeError, match="ambiguous"):
        decode_record({}, Drawing | Point)
