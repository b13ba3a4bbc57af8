"""Combining the staged loads of several windows into one, which a destination commits atomically."""

import shutil
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from streamdag.connectors.logical_types import ZONED_DATETIME, can_store
from streamdag.connectors.staged_rows import NULL_MARKER, format_boolean, read_staged_records
from streamdag.errors import ConflictError, format_list
from streamdag.model.table_loads import TableLoad, ValueProfile
from streamdag.model.write_modes import WriteMode
from streamdag.storage.input_tracker import digest_file

# The logical types of which one value has several texts.
_KEY_PARSERS: dict[str, Callable[[str], Hashable]] = {"number": Decimal, ZONED_DATETIME: datetime.fromisoformat}
type _Record = Mapping[str, str | None]


def combine_loads(loads: Sequence[TableLoad]) -> TableLoad:
    """Return a load with the effect of `loads`, which have one table and one mode, applied in order."""
    names = dict.fromkeys(name for load in loads for name in load.columns)
    loads_with_values = {
        name: [load for load in loads if name in load.columns and name not in load.empty_columns] for name in names
    }
    columns = {
        name: _select_type(name, loads_with_values[name] or [next(load for load in loads if name in load.columns)])
        for name in names
    }
    profiles = {name: _combine_profiles([load.get_profile(name) for load in loads_with_values[name]]) for name in names}
    scales = {name: _select_scale(name, loads_with_values[name]) for name in names if columns[name] == "number"}
    path = f"{loads[0].rows_path}.combined"
    row_count = _write_rows(loads, columns, path)
    return replace(
        loads[-1],
        rows_path=path,
        row_count=row_count,
        digest=digest_file(path),
        columns=frozendict(columns),
        empty_columns=tuple(name for name in names if not loads_with_values[name]),
        profiles=frozendict(profiles),
        scales=frozendict({name: scale for name, scale in scales.items() if scale is not None}),
    )


def _select_type(name: str, loads: Sequence[TableLoad]) -> str:
    types = {load.columns[name] for load in loads}
    for candidate in types:
        if all(can_store(candidate, logical_type) for logical_type in types):
            return candidate
    raise ConflictError(
        f"The windows give the field {name!r} of table {loads[0].table!r} the types {format_list(sorted(types))}. "
        "Declare its type with `set_types`.",
        code="schema-mismatch",
    )


def _select_scale(name: str, loads: Sequence[TableLoad]) -> int | None:
    """Return the scale of a new decimal column, or None if one of `loads` does not fit a decimal."""
    scales = [load.scales.get(name, -1) for load in loads if load.columns[name] == "number"]
    required_scale = max((load.get_profile(name).scale for load in loads), default=0)
    if min(scales, default=-1) < 0:
        return None
    return max(min(scales), required_scale)


def _combine_profiles(profiles: Sequence[ValueProfile]) -> ValueProfile:
    properties: dict[str, Any] = {}
    for name in vars(profiles[0]) if profiles else ():
        values = [getattr(profile, name) for profile in profiles]
        if name in ("storage_type", "narrower_type"):  # these must hold for every value
            properties[name] = values[0] if len(set(values)) == 1 else None
        else:
            properties[name] = max(filter(None, values), default=values[0])
    return ValueProfile(**properties)


def _write_rows(loads: Sequence[TableLoad], columns: Mapping[str, str], path: str) -> int:
    """Write the rows of `loads` with `columns` to `path`, and return their count."""
    first = loads[0]
    parsers = {name: _KEY_PARSERS.get(columns[name], str) for name in first.merge_keys}

    def get_key(record: _Record) -> Hashable:
        return tuple(None if (cell := record[name]) is None else parse(cell) for name, parse in parsers.items())

    # An upsert keeps the last row of a key by itself. A replaced group must be omitted.
    is_grouped = first.mode is WriteMode.MERGE_OVERWRITE
    last_indexes = {
        get_key(record): index for index, load in enumerate(loads) if is_grouped for record in read_staged_records(load)
    }
    row_count = 0
    with open(path, "wb") as target:
        for index, load in enumerate(loads):
            if not is_grouped and list(load.columns.items()) == list(columns.items()):
                with open(load.rows_path, "rb") as source:
                    shutil.copyfileobj(source, target)
                row_count += load.row_count
                continue
            for record in read_staged_records(load):
                if not is_grouped or last_indexes[get_key(record)] == index:
                    target.write(f"{','.join(_format_cells(record, load, columns))}\n".encode())
                    row_count += 1
    return row_count


def _format_cells(record: _Record, load: TableLoad, columns: Mapping[str, str]) -> Iterator[str]:
    for name, logical_type in columns.items():
        if (cell := record.get(name)) is None:
            yield NULL_MARKER
        else:
            is_boolean_text = load.columns[name] == "boolean" and logical_type == "text"
            yield '"' + (format_boolean(cell) if is_boolean_text else cell).replace('"', '""') + '"'
