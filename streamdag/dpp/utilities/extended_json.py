"""`datapackage_pipelines.utilities.extended_json`: JSON in which `{"type{date}": …}` and the like keep their type."""

import json as standard_json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from types import SimpleNamespace
from typing import Any

import isodate

from streamdag.columnar.rows import Row
from streamdag.dpp.utilities.lazy_dict import LazyDict

DATE_FORMAT = DATE_F_FORMAT = DATE_P_FORMAT = "%Y-%m-%d"
TIME_FORMAT = TIME_F_FORMAT = TIME_P_FORMAT = "%H:%M:%S"
DATETIME_FORMAT = DATETIME_F_FORMAT = DATETIME_P_FORMAT = f"{DATE_FORMAT} {TIME_FORMAT}"

# The types, the serializer and the parser of each tag. datetime precedes date, its base class.
_TAGS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "type{decimal}": (Decimal, str, Decimal),
    "type{datetime}": (datetime, str, datetime.fromisoformat),
    "type{date}": (date, str, date.fromisoformat),
    "type{time}": (time, str, time.fromisoformat),
    "type{duration}": ((timedelta, isodate.Duration), isodate.duration_isoformat, isodate.parse_duration),
    "type{set}": (set, list, set),
}


class CommonJSONEncoder(standard_json.JSONEncoder):
    def default(self, value: Any) -> Any:
        for tag, (value_type, serialize, _) in _TAGS.items():
            if isinstance(value, value_type):
                return {tag: serialize(value)}
        return dict(value) if isinstance(value, Mapping) else super().default(value)


class CommonJSONDecoder(standard_json.JSONDecoder):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "object_hook": self.object_hook})

    @classmethod
    def object_hook(cls, mapping: dict[str, Any]) -> Any:
        for tag in mapping.keys() & _TAGS.keys():
            try:
                return _TAGS[tag][2](mapping[tag])
            except ValueError, TypeError, ArithmeticError:
                continue
        return mapping


class LazyJsonLine(LazyDict):
    """A JSON object that is parsed on first use. `args` and `kwargs` are the arguments of `json.loads`."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.line = args[0]
        self._parse = partial(json.loads, *args, **kwargs)

    def _evaluate(self) -> dict[Any, Any]:
        return dict(self._parse())


LazyJsonLine.register(Row)  # processors test a row against this class before they take `row.inner`


def _load_line(line: str, **options: Any) -> Any:
    return LazyJsonLine([line], options) if line.startswith("{") else json.loads(line, **options)


json = SimpleNamespace(
    **dict.fromkeys(("dumps", "dumpl"), partial(standard_json.dumps, cls=CommonJSONEncoder)),
    loads=partial(standard_json.loads, cls=CommonJSONDecoder),
    loadl=_load_line,
    dump=partial(standard_json.dump, cls=CommonJSONEncoder),
    load=partial(standard_json.load, cls=CommonJSONDecoder),
    JSONDecodeError=standard_json.JSONDecodeError,
)
