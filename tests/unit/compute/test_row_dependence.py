import pytest

from streamdag.columnar.field import Field
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.sql.query import SqlQuery
from streamdag.compute.sql.staged_tables import StagedTable

BLOCKING = "blocking"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select g, v * 2 as w from t where v in (1, 2, 3, 4, 5, 6, 7) order by v", []),
        ("select t.* from t left join (select g, max(v) from u group by g) using (g)", []),
        ("select t.* from u right join t using (g)", []),
        ("from t where g in (select g from u) and v > (select avg(v) from u)", []),
        ("from t where not exists (from u where u.g = t.g)", []),
        ("select g, (select max(v) from u where u.g = t.g) as w from t", []),
        ("select g, unnest([v, v]) as w from t union all from t", []),
        ("select g, sum(v) as w from t group by all", [(["g"], "aggregate")]),
        ("select sum(v) as w from t group by rollup (g)", [([], "aggregate")]),
        ("select sum(v) over (partition by g, v % 2) as w from t", [(["g"], "window")]),
        ("select row_number() over () as w from t", [([], "window")]),
        ("select distinct g, v from t", [(["g", "v"], "row")]),
        ("from t limit 1", BLOCKING),
        ("select t.* from t join t as other using (g)", BLOCKING),
        ("select u.* from u left join t using (g)", BLOCKING),
        ("from u where exists (from t where u.g = t.g)", BLOCKING),
        ("from t where v > (select avg(v) from t)", BLOCKING),
        ("from t except from u", BLOCKING),
    ],
)
def test_plan_shows_which_rows_of_a_partial_table_a_query_needs(tmp_path, query, expected):
    fields = {"g": Field({"name": "g", "type": "string"}), "v": Field({"name": "v", "type": "integer"})}
    tables = [StagedTable(name, fields, [], tmp_path) for name in "tu"]
    dependence = SqlQuery(query, {"main": tables}, DuckDBEngine(tmp_path, 200_000_000)).get_row_dependence(["t"])
    assert (BLOCKING if dependence.blocking_reason else list(filter(None, dependence.operations))) == expected
