"""The files, sheets or tables that a source's rows come from, and the columns that each really has."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import xxhash

from streamdag.formats.table import ConcatenatedTable, EmptyTable, Table


class SourceLayout(NamedTuple):
    name: str
    columns: tuple[str, ...]  # case-folded and sorted
    table: Table | None = None

    @property
    def source_id(self) -> int:
        return xxhash.xxh3_64_intdigest(self.name.encode(errors="surrogatepass"))


def create_layout(name: str, column_names: Collection[str], table: Table | None = None) -> SourceLayout:
    return SourceLayout(name, tuple(sorted(set(map(str.casefold, column_names)))), table)


def list_layouts(table: Table, field_names: Collection[str], origin_field: str | None) -> list[SourceLayout]:
    """Return the layout of each part of `table`, without the columns that only the other parts have."""
    folded_names = set(map(str.casefold, field_names))
    layouts = []
    for part in _list_parts(table):
        names = filter(None, [*part.column_names, origin_field])
        layouts.append(create_layout(part.source_name, folded_names.intersection(map(str.casefold, names)), part))
    return layouts


def _list_parts(table: Table) -> Iterator[Table]:
    if isinstance(table, ConcatenatedTable):
        for part in table.tables:
            yield from _list_parts(part)
    elif not isinstance(table, EmptyTable):
        yield table
