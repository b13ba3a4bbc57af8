"""The loading path for databases without a bulk path. It is plain SQLAlchemy, so it runs on SQLite."""

from dataclasses import replace

import pytest

from streamdag.connectors.logical_types import ZONED_DATETIME
from streamdag.connectors.sql.connection import create_engine
from streamdag.connectors.sql.database import Database
from streamdag.connectors.staged_rows import NULL_MARKER
from streamdag.model.table_loads import TableLoad
from support.table_loads import create_context

DAY_1 = "2020-01-01T00:00:00+00:00"
DAY_2 = "2020-01-02T00:00:00+00:00"


@pytest.fixture
def connection(tmp_path):
    with create_engine(f"sqlite:///{tmp_path}/data.db").begin() as connection:
        yield connection


@pytest.fixture
def apply_load(connection, tmp_path):
    """Load the CSV `text` into the table `t`. An `x` in it is a null."""
    rows_path = tmp_path / "rows.csv"
    base = TableLoad(
        destination="sql",
        address="",
        table="t",
        resource="t",
        rows_path=str(rows_path),
        row_count=1,
        digest="",
        columns={},
    )

    def apply_load(text, **fields):
        rows_path.write_text(text.replace("x", NULL_MARKER))
        Database(connection).apply_loads([replace(base, merge_keys=["id"], **fields)], create_context())

    return apply_load


def test_append_overwrite_and_upsert(connection, apply_load):
    table = {"columns": {"id": "integer", "day": "date"}, "primary_key": ("id",), "indexes": [["day"]]}
    apply_load("9,x", mode="append", **table)
    apply_load("1,2020-01-01", mode="overwrite", **table)
    apply_load("2,x", mode="append", **table)
    apply_load("1,2021-01-01\n3,x", mode="merge_upsert", **table)
    assert connection.exec_driver_sql("select * from t").all() == [(1, "2021-01-01"), (2, None), (3, None)]


def test_scd2_merge_overwrite_and_window(connection, apply_load):
    timestamps = dict.fromkeys(("__valid_from", "__valid_to", "__window_since"), ZONED_DATETIME)
    columns = {"id": "integer", **timestamps, "__is_current": "boolean"}
    for options, text, expected in [
        ({"mode": "scd2"}, f"1,{DAY_2},x,x,1\n1,{DAY_1},x,x,1", [(1, None, 1), (1, DAY_2, 0)]),
        ({"mode": "merge_overwrite"}, f"1,x,x,{DAY_1},1\n2,x,x,{DAY_2},1", [(1, None, 1), (2, None, 1)]),
        ({"mode": "append", "window": (DAY_1, DAY_2)}, f"3,x,x,{DAY_1},1", [(2, None, 1), (3, None, 1)]),
    ]:
        apply_load(text, columns=columns, **options)
        assert connection.exec_driver_sql("select id, __valid_to, __is_current from t").all() == expected
