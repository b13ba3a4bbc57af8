"""The values, fields and keys of a query's result."""

from datetime import date
from decimal import Decimal

import pytest

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.casting import to_canonical_text
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.columnar.text_order import is_inferred_text
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.compute.sql.query import SqlQuery
from streamdag.compute.sql.result_schema import add_keys, build_fields
from streamdag.compute.sql.staged_tables import StagedTable
from streamdag.model.descriptor import INFERRED, PRESERVES_EMPTY_STRINGS
from support.project import raises_error

CELLS = {
    "id": ("integer", ["1", "2", "3", "4"]),
    "price": ("number", ["1.50", "2.5", "1.5", None]),
    "rate": ("number", ["0.123456", "1E-7", "10", "-0.0"]),
    "long": ("number", ["12345678901234567.89", "1.00", "2.00", None]),
    "wide": ("number", ["12345678901234567.89", "1E-25", "NaN", None]),
    "huge": ("integer", ["9" * 45, "1", "-1", None]),
    "zoned": ("datetime", ["2024-01-01T10:00:00+02:00", "2024-01-01T08:00:00Z", "2024-06-01T00:00:00-05:30", None]),
    "naive": ("datetime", ["2024-01-01T10:00:00.123456789", "2024-01-01T10:00:00.123456788", None, None]),
    "mixed": ("datetime", ["2024-01-01T10:00:00", "2024-01-01T10:00:00+02:00", None, None]),
    "clock": ("time", ["10:00:00+02:00", "11:00:00.5Z", None, None]),
    "note": ("string", ["", None, " x ", "NA"]),
    "tags": ("array", [[1, Decimal("1.10")], [], [{"day": date(2024, 1, 1)}], None]),
    "other": ("any", [1, "1", {"a": None}, None]),
}
TABLES = {
    "t": CELLS,
    "u": {"id": ("integer", ["1", "1", "9"]), "fee": ("number", ["0.1", "7", "0.25"])},
    "v": {"amount": ("string", ["9", "10", "#N/A"])},
}
PROPERTIES = {
    "id": {"constraints": {"required": True, "unique": True}},
    "price": {"title": "Price", "es:index": True, "constraints": {"minimum": 0}},
    "note": {"missingValues": []},
    "amount": {INFERRED: {"type": "string"}},
}
KEYS = {
    "primaryKey": ["id"],
    "uniqueKeys": [["price", "rate"]],
    "foreignKeys": [{"fields": ["huge"], "reference": {"resource": "", "fields": ["id"]}}],
}


def describe_resource(name):
    fields = [
        {"name": field, "type": field_type, **PROPERTIES.get(field, {})}
        for field, (field_type, _) in TABLES[name].items()
    ]
    return {"name": name, "schema": {"fields": fields, **(KEYS if name == "t" else {})}}


@pytest.fixture(scope="module")
def open_query(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sql")
    tables = []
    for name, columns in TABLES.items():
        resource = describe_resource(name)
        # One row in each batch, so that no batch shows what the whole column needs.
        rows = zip(*(cells for _, cells in columns.values()), strict=True)
        batches = [
            Batch({field: Column.from_python([cell]) for field, cell in zip(columns, row, strict=True)}, 1)
            for row in rows
        ]
        tables.append(
            StagedTable(name, parse_schema_fields(resource["schema"]), bind_batches(batches, resource), directory)
        )
    return lambda query: SqlQuery(query, {"main": tables}, DuckDBEngine(directory, 200_000_000))


def read_columns(query):
    """Return each column as canonical text, or as Python values if its type has no such text."""
    resource = {"name": "result", "schema": {"fields": build_fields(query)}}
    columns = {output.name: [] for output in query.outputs}
    for batch in bind_batches(query.read_batches(), resource):
        for name, field in batch.fields.items():
            values = batch.get_cast_column(name)
            columns[name] += (
                to_canonical_text(values, field).to_list()
                if field.field_type.has_canonical_text
                else values.to_python()
            )
    return columns


@pytest.mark.parametrize(
    ("query", "row_indexes"),
    [
        ("select * from t", [0, 1, 2, 3]),
        ("from t where price > 0 and rate < 100 and mixed is not null order by naive", [1, 0]),
        (f"select {', '.join(CELLS)} from T where zoned > '2000-01-01' and other <> '' order by 1 desc", [2, 1, 0]),
        ("with c as (select * from t where price > 0) select x.* from c x join u using (id)", [0, 0]),
        ("select * from t where id = 3 union all select * from t where id = 1", [2, 0]),
        ("select b.* from t a join t b on a.id = b.id + 1 order by b.id", [0, 1, 2]),
        ("select * from t where exists (from u where u.id = t.id)", [0]),
        ("select distinct on (price) * from t where price = 1.5 order by id desc", [2]),
        ("select * from t qualify row_number() over (partition by zoned order by id desc) = 2", [0]),
        ("create macro is_odd(n) as n % 2 = 1; select * from t where is_odd(id)", [0, 2]),
        ("select columns(lambda name: name <> 'x') from (select *, 1 as x from t)", [0, 1, 2, 3]),
        ("select * from t where id = 1 or (price > 2 and not rate in (1, 2) and id between 1 and 3)", [0, 1]),
        ("select t.* from t join u on t.id = u.id + 1 or fee > 100", [1, 1]),
        ("select * from t where false", []),
        ("select a.* from t a join t b using (id) order by id", [0, 1, 2, 3]),
        ("with c as (select b.*, a.zoned z from t a join t b on a.id = 1) select * exclude z from c where id = 2", [1]),
    ],
)
def test_selected_cells_are_unchanged(open_query, query, row_indexes):
    expected = {name: [cells[index] for index in row_indexes] for name, (_, cells) in CELLS.items()}
    assert repr(read_columns(open_query(query))) == repr(expected)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select rate as x, count(*) from t group by 1 order by 1", ["-0.0", "1E-7", "0.123456", "10"]),
        ("select distinct zoned as x from t where id > 2 order by 1", ["2024-06-01T00:00:00-05:30", None]),
        ("select price as x, id from t order by all", ["1.50", "1.5", "2.5", None]),
        ("select b.price as x, a.price from t a join t b on b.id = a.id + 2 order by a.id", ["1.5", None]),
        ("select max(zoned) as x from t", ["2024-06-01T00:00:00-05:30"]),
        ("select arg_max(zoned, id) as x from t where id = 2", ["2024-01-01T08:00:00+00:00"]),
        ("select lag(zoned) over (order by id) as x from t where id > 2", [None, "2024-06-01T00:00:00-05:30"]),
        ("select coalesce(zoned, '2000-01-01') as x from t where id = 4", ["2000-01-01T00:00:00+00:00"]),
        ("select median(fee) as x from u where fee < 1", ["0.175"]),
        ("select median(fee) as x, median(date '2024-01-01'), median(-fee) from u where fee < 1", ["0.175"]),
        ("select median(fee) over () as x from u where fee < 1", ["0.175", "0.175"]),
        ("select percentile_cont(0.25) within group (order by fee) as x from u", ["0.175"]),
        ('select "7.00" as x from (pivot u on fee using count(*)) order by id', ["1", "0"]),
        ("select coalesce(null, '') as x", [""]),
        ("select coalesce(nullif(amount, '#N/A'), '') as x from v", ["9", "10", ""]),
        ("create table c as select note from t; select note as x from c", ["", None, " x ", "NA"]),
        ("select distinct tags as x from t where id = 1", [[1, Decimal("1.10")]]),
        ("select distinct rate as x from t where false", []),
        ("select rate as x from t where id = 1 union select fee from u order by 1", ["0.1", "0.123456", "0.25", "7"]),
        ("select price as x from t where id = 2 union all select id from u", ["2.5", "1", "1", "9"]),
        ("select price as x from u left join t using (id) order by fee", ["1.50", None, "1.50"]),
        ("select coalesce(rate, price) as x from t where id = 1", ["0.1234560"]),
        ("select sum(rate) as x from t union all select sum(fee) from u", ["10.1234561", "7.3500000"]),
        ("select price / 2 as x from t where id = 2", ["1.25"]),
        ("select long::double > 1e3 as x from t where id = 1", ["True"]),
        ("select count(long) / 2 as x from t", ["1.5"]),
        ("select wide::double as x from t where id = 2", ["1E-25"]),
        ("select max(naive) as x from t", ["2024-01-01T10:00:00.123456789"]),
        ("select max(clock) as x from t where id = 1", ["10:00:00+02:00"]),
        ("select id as x from t where naive::timestamp < now()", ["1", "2"]),
        ("select trim(note) as x from t", ["", None, "x", "NA"]),
        ("select max(try_cast(amount as int)) as x from v where amount <> ''", ["10"]),
        ("select id as x from (pivot u on fee in (7) using count(*)) order by 1", ["1", "9"]),
        ("select list_transform([1], lambda n: n + id)[1] as x from u, unnest([id]) limit 1", ["2"]),
        ("with recursive r(x) as (select 1 union all select x + 1 from r where x < 2) from r", ["1", "2"]),
    ],
)
def test_result_values(open_query, query, expected):
    assert read_columns(open_query(query))["x"] == expected


@pytest.mark.parametrize(
    ("query", "code", "details"),
    [
        ("select id from t where wide > 0", "inexact-value", ["'wide'", "38 digits", "12345678901234567.89"]),
        ("select huge + 1 from t", "inexact-value", ["'huge'", "38 digits"]),
        ("select id from t order by mixed", "inexact-value", ["'mixed'", "UTC offset", "2024-01-01T10:00:00"]),
        ("create table c as select mixed from t; from c", "query-failed", ["'mixed'", "UTC offset"]),
        ("select long / 1 from t", "inexact-value", ["'long'", '"long"::double']),
        ("select avg(-long) from t", "inexact-value", ["'long'", '"long"::double']),
        ("select long from t union all select 1e0", "inexact-value", ["'long'", '"long"::double']),
        ("select naive from t union all select zoned from t", "inexact-value", ["'zoned'", "timezone('UTC'"]),
        ("select coalesce(now(), naive::timestamp) from t", "inexact-value", ["'naive'", "timezone('UTC'"]),
        ("select coalesce(sum(rate * price), sum(price)) from t", "inexact-value", ["'price', 'rate'", "decimal(38,"]),
        ("select zoned, s from (select zoned from t) s", "inexact-value", ["'zoned'", "10:00:00+02:00", "08:00:00"]),
        ("select median(long) from t", "inexact-value", ["'long'", '"long"::double']),
        ("select max(nullif(amount, '#N/A')) from v", "ambiguous-order", ["'amount': '#N/A'"]),
        ("select 1 from v order by coalesce(trim(amount), '0')", "ambiguous-order", ["'amount': '#N/A'"]),
        ("select max(amount) from v", "ambiguous-order", ["'amount': '#N/A'"]),
        ("select * from (from v) order by 1", "ambiguous-order", ["'amount': '#N/A'"]),
        ("select 1 from v where amount > '5'", "ambiguous-order", ["'amount': '#N/A'"]),
        ("select rank() over (order by amount) from v", "ambiguous-order", ["'amount': '#N/A'"]),
    ],
)
def test_query_that_would_change_a_value_fails(open_query, query, code, details):
    with raises_error(code, *details):
        read_columns(open_query(query))


def test_selected_fields_inherit_their_properties(open_query):
    query = open_query("select t.id, price as cost, price + 1 as computed, note from u left join t using (id)")
    assert build_fields(query) == [
        {"name": "id", "type": "integer"},
        {"name": "cost", "type": "number", **PROPERTIES["price"]},
        {"name": "computed", "type": "number"},
        {"name": "note", "type": "string", "missingValues": [], PRESERVES_EMPTY_STRINGS: True},
    ]
    [field] = build_fields(open_query("select price from t union all select fee from u"))
    assert (field["title"], "constraints" in field) == ("Price", False)


@pytest.mark.parametrize(
    ("query", "keeps_keys"),
    [
        ("from t where id > 1 order by price limit 2", True),
        ("select *, sum(price) over () as total from t", True),
        ("from t where id in (select id from u) and price > (select min(fee) from u)", True),
        ("with c as (from t) from c anti join u using (id)", True),
        ("select t.* from t join u using (id)", False),
        ("select t.* from t, range(2)", False),
        ("select *, unnest([1, 2]) as n from t", False),
        ("from t union all from t", False),
        ("select id, price, rate, max(huge::varchar) as huge from t group by all", False),
        ("select * replace (1 as id, 1 as price) from t", False),
    ],
)
def test_keys_are_preserved_only_for_a_subset_of_the_rows(open_query, query, keeps_keys):
    result = open_query(query)
    resource = {"name": "t", "schema": {"fields": build_fields(result)}}
    dropped = add_keys(resource, describe_resource("t"), result)
    id_field, *_ = resource["schema"].pop("fields")
    assert (resource["schema"], len(dropped)) == ((KEYS, 0) if keeps_keys else ({}, 3))
    assert Field(id_field).constraints.get("unique", False) == keeps_keys


def test_text_selected_from_an_inferred_string_stays_inferred(open_query):
    selected, computed = build_fields(open_query("select nullif(amount, '#N/A'), amount || 'x' from v"))
    assert (is_inferred_text(Field(selected)), is_inferred_text(Field(computed))) == (True, False)


@pytest.mark.parametrize(
    "query",
    [
        "select * from t order by rate desc",
        "select -id as id, note from t order by id",
        "select id, zoned from t order by zoned nulls first, price + 1 desc, 1 desc",
        "select note, id from t order by all desc",
        "select t.id, price from t left join u using (id) order by fee desc, t.id",
        "select id, sum(fee) as total from u group by id order by count(*)",
    ],
)
def test_external_sort_matches_duckdb_sort(open_query, monkeypatch, query):
    expected = read_columns(open_query(query))
    monkeypatch.setattr(StagedTable, "byte_count", property(lambda _: 10**12), raising=False)
    result = open_query(query)
    assert result._has_sort_key
    assert repr(read_columns(result)) == repr(expected)


def test_nested_computed_columns_preserve_the_other_cells(open_query):
    query = "select * from t"
    for index in range(12):
        query = f"select columns(lambda name: name <> 'x{index}'), price * 2 as x{index} from ({query})"
    columns = read_columns(open_query(f"select * from ({query}) where id > 0"))
    assert repr([columns[name] for name in CELLS]) == repr([cells for _, cells in CELLS.values()])
    assert columns["x11"] == ["3.00", "5.00", "3.00", None]
