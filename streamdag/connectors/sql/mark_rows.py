"""The rows of the table `_streamdag`, which has a mark for each writer of each table. It imports no driver."""

import json
from collections.abc import Mapping
from typing import Any

from streamdag.model.load_marks import LoadMark

TABLE_NAME = "_streamdag"
DETAILS_COLUMN = "details"  # a JSON object; streamdag 0.1.0 created the table without it
MARK_COLUMNS = ("owner", "instance", "run", "digest")  # the first fields of a `LoadMark`
MAX_COUNTED_ROWS = 100_000  # a smaller table is counted, and not derived from its mark
_DETAIL_FIELDS = LoadMark._fields[len(MARK_COLUMNS) :]

type MarkRow = Mapping[str, Any]


def parse_details(row: MarkRow) -> dict[str, Any]:
    return dict(json.loads(row.get(DETAILS_COLUMN) or "{}"))


def decode_mark(row: MarkRow) -> LoadMark:
    details = parse_details(row)
    return LoadMark._make([*(row[name] for name in MARK_COLUMNS), *map(details.get, _DETAIL_FIELDS)])


def encode_mark(table_name: str, mark: LoadMark, extra_details: Mapping[str, Any]) -> MarkRow:
    details = {name: getattr(mark, name) for name in _DETAIL_FIELDS} | dict(extra_details)
    return {"name": table_name, **dict(zip(MARK_COLUMNS, mark, strict=False)), DETAILS_COLUMN: json.dumps(details)}
