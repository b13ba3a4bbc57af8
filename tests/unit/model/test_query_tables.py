import pytest

from streamdag.model.database_schemes import POSTGRESQL, SQLITE
from streamdag.model.query_tables import find_query_tables


@pytest.mark.parametrize("scheme", [POSTGRESQL, SQLITE], ids=lambda scheme: scheme.name)
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select * from a, s.b x left join c on a.i = c.i, d where i in (1, 2) order by i, j;", "a s.b c d"),
        ('select a, b from "From"."a""b" as "select"', 'From.a"b'),
        ("select 'from a', 'it''s' -- from b\n /* join c */ from d", "d"),
        ("select extract(year from day), a is distinct from b, t.from, c from t", "t"),
        ("select (select max(i) from a), j from (select * from b) x, (c join d using (i, j))", "a b c d"),
        ("with x (i) as (select i from a), y as materialized (select * from x) select * from y, s.x", "a s.x"),
        ("with recursive x as (select 1 union all select i from x, a) select * from x", "a"),
        ("select * from (with x as (select 1) select * from x) y join x on true", "x"),
        ("(select i from a) union select i from b group by i, j", "a b"),
        ("select count(*), cast(i as numeric(5, 2)) from a, json_each(a.tags) where exists (select 1 from b)", "a b"),
    ],
)
def test_tables_are_found(scheme, query, expected):
    assert find_query_tables(query, scheme) == (tuple(expected.split()), True, True)


@pytest.mark.parametrize(
    ("scheme", "query", "expected"),
    [
        (POSTGRESQL, 'SELECT * FROM ONLY Shop.Sales.Orders, "Lines"', "sales.orders Lines"),
        (POSTGRESQL, r"select $q$ from a $q$, E'\' from b' /* /* */ from c */ from d", "d"),
        (POSTGRESQL, "with orders as (select * from orders) table orders", "orders"),
        (POSTGRESQL, "select x[1] from a, lateral (select * from b) c", "a b"),
        (SQLITE, "with X as (select * from [a b]) select * from x, `c` where i in d and j in (k, l)", "a_b c d"),
    ],
)
def test_syntax_of_each_database(scheme, query, expected):
    assert find_query_tables(query, scheme).names == tuple(name.replace("_", " ") for name in expected.split())


@pytest.mark.parametrize("value", ["now()", "current_date", "date('now')", "date()", "lookup(i)", "s.max(i)"])
def test_result_may_depend_on_more_than_the_tables(value):
    assert find_query_tables(f"select {value} from a", SQLITE) == (("a",), True, False)


@pytest.mark.parametrize("query", ["select * from list_orders(1)", "select (", "select )", "with a", "call p()", ""])
def test_list_is_incomplete(query):
    assert not find_query_tables(query, POSTGRESQL).is_complete
