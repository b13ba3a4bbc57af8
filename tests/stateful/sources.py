"""The rows of one pipeline's source, and the files or the database that hold them."""

import sqlite3
from contextlib import closing
from itertools import count
from typing import NamedTuple

from stateful.scenarios import HOURS_PER_DAY, to_datetime

BAD_AMOUNT = "unknown"
DROPPED_COLUMN = "note"
ADDED_COLUMN = "label"
_SQL_TYPES = frozendict(serial="integer", id="integer", hour="integer", at="datetime")


class Row(NamedTuple):
    serial: int  # identifies this version of the row; only a duplicate repeats it
    id: int
    category: str
    hour: int
    amount: int | str

    @property
    def is_bad(self):
        return self.amount == BAD_AMOUNT

    def to_record(self, columns):
        optional_cells = {name: f"{name} {self.serial}" for name in columns}
        return {**self._asdict(), "at": to_datetime(self.hour), **optional_cells}


class Part(NamedTuple):
    """A file, or the table of a database."""

    rows: list[Row]
    columns: list[str]  # of DROPPED_COLUMN and ADDED_COLUMN, those that it has


class Source:
    """Subclasses define `get_load_parameters` and `write`."""

    def __init__(self, name, first_serial, scenario):
        self.name = name
        self.scenario = scenario
        self.parts = {}
        self.columns = [DROPPED_COLUMN]
        self.end_hour = HOURS_PER_DAY  # of the last window
        self._serials = count(first_serial)

    @property
    def rows(self):
        return [row for _, part in sorted(self.parts.items()) for row in part.rows]

    @property
    def valid_rows(self):
        return [row for row in self.rows if not row.is_bad]

    @property
    def highest_hour(self):
        return max((row.hour for row in self.valid_rows), default=0)

    def create_row(self, hour, category_index=0, is_bad=False):
        """Return a row with a new id. No id or category is in two sources."""
        serial = next(self._serials)
        return Row(serial, serial, f"{self.name}-{category_index}", hour, BAD_AMOUNT if is_bad else serial * 10)

    def create_version(self, row, hour):
        return self.create_row(hour)._replace(id=row.id, category=row.category)

    def add_rows(self, rows):
        self._append_rows(self.name, rows)

    def replace_row(self, old_row, new_row=None):
        """Replace every copy of `old_row` by `new_row`, or delete them if it is None."""
        for part in self.parts.values():
            part.rows[:] = filter(None, (new_row if row == old_row else row for row in part.rows))

    def set_columns(self, columns):
        self.columns = columns
        for part in self.parts.values():
            part.columns[:] = columns

    def _append_rows(self, part_name, rows):
        self.parts.setdefault(part_name, Part([], list(self.columns))).rows.extend(rows)
        if self.scenario.has_windows:
            self.end_hour = max(self.end_hour, *((row.hour // HOURS_PER_DAY + 1) * HOURS_PER_DAY for row in rows))


class GrowingFile(Source):
    def get_load_parameters(self):
        return {"from": f"{self.name}.csv"}

    def write(self, project):
        for name, part in self.parts.items():
            lines = [[*Row._fields, "at", *part.columns], *(row.to_record(part.columns).values() for row in part.rows)]
            text = "".join(",".join(map(str, line)) + "\n" for line in lines)
            path = project / f"{name}.csv"
            if not path.exists() or path.read_text() != text:
                project.write(f"{name}.csv", text)


class FileGlob(GrowingFile):
    """Each delivery is a new file. With windows, each day has a directory."""

    def get_load_parameters(self):
        return {"from": f"{self.name}/{'${window.since}' if self.scenario.has_windows else 'all'}/*.csv"}

    def add_rows(self, rows):
        if self.scenario.has_whole_groups:
            categories = {row.category for row in rows}
            rows = [row for row in dict.fromkeys(self.rows) if row.category in categories and row not in rows] + rows
        file_stem = f"{len(self.parts):03}"
        for row in rows:
            day = to_datetime(row.hour).date()
            directory = f"{day}T00:00:00+00:00" if self.scenario.has_windows else "all"
            self._append_rows(f"{self.name}/{directory}/{file_stem}", [row])

    def set_columns(self, columns):
        """Apply `columns` to later files only."""
        self.columns = columns


class DatabaseTable(Source):
    def get_load_parameters(self):
        address = {"from": f"sqlite:///{self.name}.db"}
        if not self.scenario.has_windows:
            return {**address, "table": "source"}
        condition = "datetime(at) >= datetime('${window.since}') and datetime(at) < datetime('${window.until}')"
        return {**address, "query": f"select * from source where {condition} order by rowid"}

    def write(self, project):
        [part] = self.parts.values()
        names = [*Row._fields, "at", *part.columns]
        values = [list(map(str, row.to_record(part.columns).values())) for row in part.rows]
        with closing(sqlite3.connect(project / f"{self.name}.db")) as database, database:
            database.execute("drop table if exists source")
            definitions = ", ".join(f"{name} {_SQL_TYPES.get(name, 'text')}" for name in names)
            database.execute(f"create table source ({definitions})")
            database.executemany(f"insert into source values ({', '.join('?' * len(names))})", values)


SOURCE_CLASSES = frozendict(file=GrowingFile, glob=FileGlob, database=DatabaseTable)
