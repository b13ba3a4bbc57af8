"""The window query of the docs selects each row in the window that contains its instant."""

import re

from streamdag.connectors.sql.reader import read_database
from streamdag.formats.table import ReadRequest, TableLayout
from streamdag.model.time_windows import Schedule
from support.project import REPOSITORY

[DOCUMENTED_QUERY] = re.findall(r"query: (.*window\.since.*)", (REPOSITORY / "docs/incremental.md").read_text())
# By id: 23:30 on the 1st, and 00:00, 10:00 and 23:30 on the 2nd, in UTC.
NAIVE_TIMES = ["2024-01-01 23:30:00", "2024-01-02 00:00", "2024-01-02T10:00:00", "2024-01-02 23:30:00.000001"]
ZONED_TIMES = ["2024-01-02 08:30:00+09:00", "2024-01-02T00:00:00Z", "2024-01-02T05:00:00-05:00", "2024-01-02T23:30Z"]
DATES = ["2024-01-01", "2024-01-01", "2024-01-02", "2024-01-03"]
IDS_BY_DAY = {"UTC": [[0], [1, 2, 3], []], "Europe/Paris": [[], [0, 1, 2], [3]], "America/Lima": [[0, 1], [2, 3], []]}


def create_sales(database, column_type, values):
    database("drop table if exists sales")
    database(f"create table sales (id integer, at {column_type})")
    database("insert into sales values " + ", ".join(f"({index}, '{value}')" for index, value in enumerate(values)))


def select_ids_by_window(database, timezone, query=DOCUMENTED_QUERY, cron="0 0 * * *"):
    schedule = Schedule(cron, timezone)
    schedule = schedule._replace(begin=schedule.parse_timestamp("2024-01-01"))
    ids_by_window = []
    for window in schedule.list_windows(schedule.parse_timestamp("2024-01-04")):
        since, until = map(schedule.format_timestamp, window)
        options = {"query": query.replace("${window.since}", since).replace("${window.until}", until)}
        request = ReadRequest("sql", TableLayout(), options, 1 << 20, list, window=(since, until))
        batches = read_database(database.url, "sales", request).read_batches()
        ids_by_window.append(sorted(int(value) for batch in batches for value in batch.columns["id"].data))
    return ids_by_window


def test_documented_query_compares_instants(database):
    if not database.is_sqlite:
        database(f"alter database {database.engine.url.database} set timezone = 'Asia/Tokyo'")
    for column_type, values in [("timestamp", NAIVE_TIMES), ("timestamptz", ZONED_TIMES)]:
        create_sales(database, column_type, values)
        assert {timezone: select_ids_by_window(database, timezone) for timezone in IDS_BY_DAY} == IDS_BY_DAY
    create_sales(database, "date", DATES)
    for timezone in IDS_BY_DAY:
        assert select_ids_by_window(database, timezone) == [[0, 1], [2], [3]]
    assert select_ids_by_window(database, "UTC", cron="0 */12 * * *") == [[], [0, 1], [], [2], [], [3]]


def test_other_forms_of_the_comparison(database):
    create_sales(database, "timestamp", NAIVE_TIMES)
    explicit_condition = "at >= timestamptz '${window.since}' and timestamptz '${window.until}' > at"
    if database.is_sqlite:
        explicit_condition = (
            "datetime(at) >= datetime('${window.since}') and datetime(at) < datetime('${window.until}')"
        )
    for condition in [
        explicit_condition,
        "'${window.since}' <= at and ('${window.until}' > sales.at)",
        "at between '${window.since}' and '${window.until}' -- it's inclusive",
        "id < 0 or sales.\"at\">='${window.since}' /* ' */ and not at >= '${window.until}'",
    ]:
        query = f"select id, '${{window.since}}' as since from sales where {condition}"
        assert select_ids_by_window(database, "Europe/Paris", query) == IDS_BY_DAY["Europe/Paris"], condition
