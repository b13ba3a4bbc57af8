"""One pipeline of a history: the edits of its source, and the exemptions and refusals that each edit permits."""

from stateful.model import Exemptions, list_source_records
from stateful.scenarios import HOURS_PER_DAY, LOOK_BACK_HOURS
from stateful.sources import ADDED_COLUMN, DROPPED_COLUMN, SOURCE_CLASSES

_SERIALS_PER_PIPELINE = 1000
_FIRST_HOUR = 6  # so that a row can be late
_FUTURE_HOURS = 500
# The causes for which a run may be refused.
BAD_ROW = "bad row"
CORRECTED_ROW = "corrected row"
LATE_ROW = "late row"
MISSING_COLUMN = "missing column"
MISMATCH = "state and target differ"


class Pipeline:
    def __init__(self, index, scenario):
        self.name = f"p{index}"
        self.source = SOURCE_CLASSES[scenario.source](f"s{index}", (index + 1) * _SERIALS_PER_PIPELINE, scenario)
        self.exemptions = Exemptions()
        self.refusal_causes = set()
        # The highest values that any run may have recorded.
        self._watermark_hour = 0
        self._applied_end_hour = 0
        self.source.add_rows([self.source.create_row(_FIRST_HOUR + index, index) for index in range(2)])

    @property
    def id(self):
        return f"./{self.name}"

    @property
    def scenario(self):
        return self.source.scenario

    def record_run(self):
        self._watermark_hour = self.source.highest_hour
        self._applied_end_hour = self.source.end_hour

    def add_new_rows(self, increments):
        """Add a row for each `(hour_increment, category_index)`. An increment of 0 ties with the watermark."""
        rows = []
        hour = self._get_next_hour()
        for hour_increment, category_index in increments:
            hour += hour_increment
            rows.append(self.source.create_row(hour, category_index))
        return self._add_rows(rows)

    def add_late_row(self, delay_hours):
        return self._add_rows([self.source.create_row(self.source.highest_hour - delay_hours)])

    def add_late_version(self, index):
        """Add a version of a row that is older than every other of its id."""
        row = self._select_row(index)
        hour = min(other.hour for other in self.source.rows if other.id == row.id) - 1
        return self._add_rows([self.source.create_version(row, max(hour, 0))])

    def add_duplicate_row(self, index):
        """Repeat a row: in a new file of a glob, or else in the same file or table."""
        row = self._select_row(index)
        if self.scenario.source == "glob" and self.scenario.watermark:
            self.source.add_rows([row])  # an overlap, which is no new row
            return [row]
        return self._add_rows([row])

    def add_bad_row(self, is_in_future):
        """Add a valid row and a bad one. If a bad row in the future moved the watermark, later rows would be late."""
        hour = self._get_next_hour()
        bad_hour = hour + _FUTURE_HOURS if is_in_future and self.scenario.watermark else hour
        if self.scenario.on_error == "fail":
            self.refusal_causes.add(BAD_ROW)
        return self._add_rows([self.source.create_row(hour), self.source.create_row(bad_hour, is_bad=True)])

    def delete_bad_rows(self):
        for row in self.source.rows:
            if row.is_bad:
                self.source.replace_row(row)
        self.refusal_causes.discard(BAD_ROW)

    def update_row(self, index):
        """Add a newer version of a row. A database keeps only that version, and a file keeps both."""
        row = self._select_row(index)
        new_row = self.source.create_version(row, self._get_next_hour() + 1)
        if self.scenario.source == "database":
            self._exempt_deleted_row(row)
            self.source.replace_row(row)
        return self._add_rows([new_row])

    def correct_row(self, index):
        """Change a row in place, and keep its watermark value."""
        row = self._select_row(index)
        new_row = self.source.create_version(row, row.hour)
        self._exempt_deleted_row(row)
        self.source.replace_row(row, new_row)
        self._classify_row(new_row)
        if self.scenario.watermark and self.scenario.mode == "append":
            self.refusal_causes.add(CORRECTED_ROW)
        return [new_row]

    def add_column(self):
        if self.scenario.watermark and self.scenario.source != "glob":
            self.exemptions.unlabelled_serials |= {row.serial for row in self.source.rows}
        self.source.set_columns(list(dict.fromkeys([*self.source.columns, ADDED_COLUMN])))

    def drop_column(self):
        self.source.set_columns([name for name in self.source.columns if name != DROPPED_COLUMN])
        self.exempt_dropped_column()

    def exempt_dropped_column(self):
        self.exemptions.has_dropped_column = self.scenario.loading != "full" or self.scenario.mode != "overwrite"
        self.refusal_causes.add(MISSING_COLUMN)

    def record_full_refresh(self):
        self.exemptions = Exemptions()
        self.refusal_causes.clear()

    def _select_row(self, index):
        rows = self.source.valid_rows
        return rows[-1 - index % len(rows)]

    def _get_next_hour(self):
        """Return the lowest hour at which a row is not late: with windows, one in a window that no run has applied."""
        if self.scenario.has_windows and self._applied_end_hour == self.source.end_hour:
            return self.source.end_hour + _FIRST_HOUR
        return self.source.highest_hour

    def _add_rows(self, rows):
        rows = [row._replace(hour=min(row.hour, self._get_hour_limit())) for row in rows]
        self.source.add_rows(rows)
        for row in rows:
            self._classify_row(row)
        return rows

    def _get_hour_limit(self):
        """Return the last hour of the next window, so that no window is without files."""
        return self.source.end_hour + HOURS_PER_DAY - 1 if self.scenario.has_windows else float("inf")

    def _classify_row(self, row):
        """Record whether a run may skip or refuse the new `row`."""
        scenario = self.scenario
        lower_bound = self._watermark_hour - (LOOK_BACK_HOURS if scenario.late_rows == "look_back" else 0)
        if not scenario.watermark or row.hour >= lower_bound:
            return
        if scenario.late_rows in ("skip", "look_back") or (scenario.late_rows, scenario.source) == (
            "default",
            "database",
        ):
            self.exemptions.skippable_serials.add(row.serial)
        elif scenario.late_rows == "default":
            self.refusal_causes.add(LATE_ROW)

    def _exempt_deleted_row(self, row):
        if self.scenario.watermark or self.scenario.mode == "scd2":
            records = list_source_records(self.scenario, self.source)
            record = next(record for record in records if record["serial"] == row.serial)
            self.exemptions.deleted_records[row.serial] = record
