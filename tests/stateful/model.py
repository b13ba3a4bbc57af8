"""The rows that a full run from nothing publishes, and the exemptions that the guarantees make from them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from stateful.sources import ADDED_COLUMN, DROPPED_COLUMN

_DATETIME_COLUMNS = ("at", "__valid_from", "__valid_to")


@dataclass
class Exemptions:
    """How a table may differ from a full run, until the next full refresh."""

    # The serial of each row that `late_rows: skip`, a `look_back` or a database's bound may exclude.
    skippable_serials: set = field(default_factory=set)
    # By serial, each record that was replaced in the source after a run may have loaded it.
    deleted_records: dict = field(default_factory=dict)
    unlabelled_serials: set = field(default_factory=set)  # of rows that may have been loaded before ADDED_COLUMN
    has_dropped_column: bool = False  # so DROPPED_COLUMN may keep its values

    @property
    def has_exempt_rows(self):
        return bool(self.skippable_serials or self.deleted_records)

    def __or__(self, other):
        return Exemptions(**{name: value | getattr(other, name) for name, value in vars(self).items()})


def normalize_record(record):
    """Return `record` without nulls and the columns of windows, and with naive UTC datetimes."""
    return {
        name: datetime.fromisoformat(str(value)).replace(tzinfo=None) if name in _DATETIME_COLUMNS else value
        for name, value in record.items()
        if value is not None and not name.startswith("__window")
    }


def to_multiset(records, exemptions=None):
    """Return `records` as a Counter, without the cells that `exemptions` cover."""
    exemptions = exemptions or Exemptions()

    def is_exempt(record, name):
        if name == ADDED_COLUMN:
            return record["serial"] in exemptions.unlabelled_serials
        return name == DROPPED_COLUMN and exemptions.has_dropped_column

    return Counter(
        tuple(sorted((name, value) for name, value in record.items() if not is_exempt(record, name)))
        for record in records
    )


def list_source_records(scenario, source):
    """Return the valid records that a run reads. With a watermark, a row that is in several files counts once."""
    records = []
    earlier_counts = Counter()
    for _, part in sorted(source.parts.items()):
        counts = Counter()
        for row in part.rows:
            counts[row] += 1
            if not row.is_bad and not (scenario.watermark and counts[row] <= earlier_counts[row]):
                records.append(row.to_record(part.columns))
        earlier_counts |= counts
    return records


def compute_expected_records(scenario, source, exemptions, actual_records):
    return apply_mode(scenario, _list_input_records(scenario, source, exemptions, actual_records))


def list_window_results(scenario, source, exemptions, actual_records):
    """Return the records that each window publishes."""
    records = _list_input_records(scenario, source, exemptions, actual_records)
    windows = group_records(records, lambda record: get_window_index(scenario, record))
    return [apply_mode(scenario, window_records) for window_records in windows.values()]


def _list_input_records(scenario, source, exemptions, actual_records):
    """Return the input of a full run. It has an exempt row only if `actual_records` has that row."""
    actual_counts = Counter(record["serial"] for record in actual_records)
    records = [record for serial, record in exemptions.deleted_records.items() for _ in range(actual_counts[serial])]
    optional_serials = exemptions.skippable_serials | _find_superseded_serials(scenario, source)
    current_counts = Counter()
    for record in list_source_records(scenario, source):
        serial = record["serial"]
        current_counts[serial] += 1
        if serial not in optional_serials or current_counts[serial] <= actual_counts[serial]:
            records.append(record)
    return _remove_replaced_groups(scenario, records, exemptions)


def _find_superseded_serials(scenario, source):
    """Return the serials that `merge_overwrite` may omit, because another file has a later version of their group."""
    if scenario.has_whole_groups is not False:
        return set()
    rows = [(name, row) for name, part in source.parts.items() for row in part.rows if not row.is_bad]
    return {
        row.serial
        for name, row in rows
        for other_name, other in rows
        if other_name != name and other.category == row.category and other.hour > row.hour
    }


def _remove_replaced_groups(scenario, records, exemptions):
    """Under `merge_overwrite` a deleted row may remain only until its replacement is loaded, with the whole group."""
    if scenario.mode != "merge_overwrite":
        return records
    latest_serials = {record["id"]: record["serial"] for record in sorted(records, key=lambda record: record["serial"])}
    return [
        record
        for record in records
        if record["serial"] not in exemptions.deleted_records or record["serial"] == latest_serials[record["id"]]
    ]


def get_window_index(scenario, record):
    return record["hour"] // scenario.window_hours if scenario.has_windows else 0


def group_records(records, get_key):
    groups = defaultdict(list)
    for record in records:
        groups[get_key(record)].append(record)
    return groups


def apply_mode(scenario, records):
    if not scenario.key:
        return records
    groups = group_records(records, lambda record: record[scenario.key]).values()
    return [record for group in groups for record in _merge_group(scenario, group)]


def _merge_group(scenario, records):
    """Return what the table keeps of the `records` of one key, which are in the order of the source."""
    last_window = max(get_window_index(scenario, record) for record in records)
    records = [record for record in records if get_window_index(scenario, record) == last_window]
    if scenario.mode == "merge_overwrite":
        return records
    if scenario.mode == "merge_upsert":
        return [max(reversed(records), key=lambda record: record["hour"]) if scenario.watermark else records[-1]]
    versions = sorted({record["at"]: record for record in records}.items())
    ends = [*(start for start, _ in versions[1:]), None]
    return [
        normalize_record({**record, "__valid_from": start, "__valid_to": end, "__is_current": end is None})
        for (start, record), end in zip(versions, ends, strict=True)
    ]
