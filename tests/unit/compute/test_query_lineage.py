"""DuckDB is the oracle: changing a source column may change only the outputs whose lineage includes it."""

import random

import duckdb
import pytest

from streamdag.compute.sql.query_lineage import resolve_query_lineage

TABLES = {"t": ["a", "B", "c", "d"], "u": ["a", "e", "f"]}
# For each query: the inputs of each output column, and the inputs that select or order its rows.
QUERIES = {
    "select b, c + d as x from t": (["t.B", "t.c t.d"], ""),
    "select * exclude (c) replace (d * 2 as a) from t where c > 1": (["t.d", "t.B", "t.d"], "t.c"),
    "select a, count(*), sum(c) filter (d > 1) from t group by all": (["t.a", "", "t.c t.d"], "t.a t.c t.d"),
    "select a, max(c) m from t group by 1 having min(d) > 0 order by m": (["t.a", "t.c"], "t.a t.c t.d"),
    "select b, e from t join u using (a)": (["t.B", "u.e"], "t.a u.a"),
    "select b, e from t natural join u": (["t.B", "u.e"], "t.a u.a"),
    "select b from t anti join u on c = f": (["t.B"], "t.c u.f"),
    "with u(x, y) as (select c, d from t where a > 0) select y from u": (["t.d"], "t.a"),
    "select c from t union all select e from u": (["t.c u.e"], ""),
    "select c from t except select e from u": (["t.c"], "t.c u.e"),
    "select distinct c, d from t": (["t.c", "t.d"], "t.c t.d"),
    "select distinct on (a) c from t order by a, d, c": (["t.c"], "t.a t.c t.d"),
    "select c, d from t order by all limit 3": (["t.c", "t.d"], "t.c t.d"),
    "select c from (select c, d from t order by 2, 1 limit 3)": (["t.c"], "t.c t.d"),
    "select c + 1 as x, x * d from t": (["t.c", "t.c t.d"], ""),
    "select d as c from t where c > 1": (["t.d"], "t.c"),
    "select d as c from t order by c limit 2": (["t.d"], "t.d"),
    "select sum(c) over w, d from t window w as (partition by a)": (["t.a t.c", "t.d"], ""),
    "select sum(c) over v, sum(d) over (w order by c) from t window v as (order by b), w as (partition by a)": (
        ["t.B t.c", "t.a t.c t.d"],
        "",
    ),
    "select d from t where exists (select * from u where u.a = t.c)": (["t.d"], "t.c u.a"),
    "select columns(lambda name: lower(name) <> lower('b')), c + 1 as b from t": (["t.a", "t.c", "t.d", "t.c"], ""),
    "select c from t qualify rank() over (order by d) = 1": (["t.c"], "t.d"),
    "select (select max(e) from u where u.a = t.c), d from t": (["t.c u.a u.e", "t.d"], ""),
    "select d from t where c in (select e from u)": (["t.d"], "t.c u.e"),
    "select count(*) from t group by rollup (a, d)": ([""], "t.a t.d"),
    "from t select c": (["t.c"], ""),
    "select 1": ([""], ""),
}
UNSUPPORTED_QUERIES = [
    "select t from t",
    "select #2 from t",
    "select c.abs() from t",
    "select max(columns('c|d')) from t",
    "select * like 'c%' from t",
    "select * from (pivot t on a in (1, 2) using sum(c))",
    "select a, c from t union all by name select e as c, a from u",
    "create or replace macro m() as (select max(e) from u); select m()",
    "with recursive r as (select a from t union select a + 1 from r where a < 3) select * from r",
    "select x from t, lateral (select c + d as x)",
    "select x from t as z(x, y)",
    "select * from query_table('t')",
]


def resolve_lineage(query, database):
    return resolve_query_lineage(query, database.sql(query).columns, TABLES.get)


def get_column_names(uses):
    return {f"{table}.{name}" for table, name, _ in uses if name}


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        rng = random.Random(1)
        for table, names in TABLES.items():
            rows = ", ".join(str(tuple(rng.randrange(5) for _ in names)) for _ in range(6))
            database.execute(f"create table {table} as select * from (values {rows}) v({', '.join(names)})")
        yield database


@pytest.mark.parametrize("query", QUERIES)
def test_lineage_includes_every_column_that_affects_the_result(query, database):
    lineage = resolve_lineage(query, database)
    expected_columns, expected_rows = QUERIES[query]
    assert [get_column_names(uses) for _, uses in lineage.columns] == [set(names.split()) for names in expected_columns]
    assert get_column_names(lineage.rows) == set(expected_rows.split())
    before = database.sql(query).fetchall()
    for table, name in ((table, name) for table, names in TABLES.items() for name in names):
        database.execute(f"begin; update {table} set {name} = ({name} * 3 + rowid) % 4")
        after = database.sql(query).fetchall()
        database.execute("rollback")
        for index, (_, uses) in enumerate(lineage.columns):
            if f"{table}.{name}" not in get_column_names([*uses, *lineage.rows]):
                assert sorted((row[index] for row in after), key=str) == sorted((row[index] for row in before), key=str)


@pytest.mark.parametrize("query", UNSUPPORTED_QUERIES)
def test_unsupported_query_has_no_lineage(query, database):
    assert resolve_lineage(query, database) is None


def test_columns_of_unknown_tables_are_inferred():
    def resolve_inputs(query, *outputs):
        lineage = resolve_query_lineage(query, outputs, lambda _: None, "postgresql")
        return lineage and [get_column_names(uses) for _, uses in lineage.columns]

    assert resolve_inputs('select "Id", x + y as z from shop.orders', "Id", "z") == [
        {"shop.orders.Id"},
        {"shop.orders.x", "shop.orders.y"},
    ]
    assert resolve_inputs("select * from orders", "p", "q") == [{"orders.p"}, {"orders.q"}]
    assert resolve_inputs("select o.x as k, count(*) from o join c on o.i = c.i group by k", "k", "n") == [
        {"o.x"},
        set(),
    ]
    assert resolve_inputs("select * from (select * from orders) o where 1 in (select 1)", "p") == [{"orders.p"}]
    assert resolve_inputs("select x from orders, customers", "x") is None
    assert resolve_inputs('select X as "Orders" from ORDERS', "Orders") == [{"orders.x"}]


def test_star_columns_of_stored_tables_are_matched_by_name():
    def resolve_inputs(query, outputs):
        lineage = resolve_query_lineage(query, outputs.split(), TABLES.get, "postgresql")
        return lineage and [" ".join(sorted(get_column_names(uses))) for _, uses in lineage.columns]

    assert resolve_inputs("select *, e + 1 from u", "f a e ?column?") == ["u.f", "u.a", "u.e", "u.e"]
    assert resolve_inputs("select * from u", "a e other") is None
    assert resolve_inputs("select * from t join u on c = e", "a b c d a e f") is None
    assert resolve_inputs("select a, c, d from t union all select * from u", "a c d") is None
    assert resolve_inputs("with q(x, y, z) as (select * from u) select x from q", "x") is None
