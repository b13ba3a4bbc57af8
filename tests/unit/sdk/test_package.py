from textwrap import dedent, indent

import pytest

from streamdag.testing import run_processor
from support.project import load, raises_error

PRICES = "item,price,n\na,1.50,1\nb,2.5,2\nc,,10\n"


def write_processor(in_process, body):
    head = "from decimal import Decimal\nimport polars as pl\nfrom streamdag import Package, col, lit, processor\n"
    function = "@processor\ndef custom(package: Package):\n    t = package['t']\n"
    return in_process.write_script("custom", head + function + indent(dedent(body), "    "))


@pytest.mark.parametrize(
    "body",
    [
        "t.map_batches(lambda batch: batch.with_columns(x=col('price') * col('price')))",
        "t.map_rows(lambda row: row | {'x': row['price'] and (row['price'] ** 2).normalize()})",
    ],
)
def test_functions_receive_declared_types_and_untouched_cells_keep_their_text(in_process, body):
    expected = "item,price,n,x\na,1.50,1,2.25\nb,2.5,2,6.25\nc,,10,\n"
    assert (
        in_process.transform_csv(PRICES, write_processor(in_process, f"t.add_field('x', 'number')\n{body}")) == expected
    )


@pytest.mark.parametrize(
    ("condition", "expected_items"),
    [
        ("col('n') > 2", "c"),
        ("col('price') < 2", "a"),
        ("pl.any_horizontal(pl.all().is_null())", "c"),
        ("col('^it.*$') == 'b'", "b"),
        ("lit(True)", "abc"),
        ("batch['n'] == 2", "b"),
    ],
)
def test_filter(in_process, condition, expected_items):
    text = in_process.transform_csv(
        PRICES, write_processor(in_process, f"t.map_batches(lambda batch: batch.filter({condition}))")
    )
    assert "".join(line[0] for line in text.splitlines()[1:]) == expected_items


def test_reading_rows_does_not_consume_them(in_process):
    body = """
        package.stats["total"] = sum(row["n"] for row in t.rows())
        package.add("copy", {"item": "string"}, (batch.select(["item"]) for batch in t.batches()))
    """
    in_process.write("t.csv", PRICES)
    result = in_process.run(load(), write_processor(in_process, body))
    assert result.stats == {"total": 13}
    run_processor("dump_to_path", result, out_path=str(in_process / "out"))
    assert (in_process.read_output(), in_process.read_output("copy")) == (PRICES, "item\na\nb\nc\n")


def test_conversion_to_and_from_polars(in_process):
    body = """
        frame = pl.concat(batch.to_polars() for batch in t.batches())
        package.remove(t)
        package.add("t", {"n": "integer", "price": "number"}, frame.lazy().select(col("n", "price").sum()))
    """
    assert in_process.transform_csv(PRICES, write_processor(in_process, body)) == "n,price\n13,4\n"


def test_appended_resource_with_content_is_streamed(in_process):
    body = """
        package.remove(t)
        package.append({"name": "t", "path": "t.csv", "schema": {"fields": [{"name": "a"}]}}, [{"a": "x"}])
    """
    assert in_process.transform_csv(PRICES, write_processor(in_process, body)) == "a\nx\n"


def test_unknown_field_is_an_error(in_process):
    with raises_error("unknown-field", "'t'", "'prize'", "'price'"):
        in_process.transform_csv(
            PRICES, write_processor(in_process, "t.map_batches(lambda batch: batch.filter(col('prize') > 1))")
        )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("batch.select('item', ['n'])", "a,,1"),
        ("batch.drop(['item'], 'n')", ",1.50,"),
        ("batch.with_columns([col('price', 'n') * 2])", "a,3,2"),
        ("batch.with_columns(col(pl.String).str.to_uppercase(), n=7)", "A,1.50,7"),
        ("batch.with_columns(n=(col('n') * 5_000_000_000) * (col('n') * 5_000_000_000))", "a,1.50,25" + "0" * 18),
        ("batch.with_columns(item=pl.date(col('n') + 2000, 1, 1).cast(pl.String))", "2001-01-01,1.50,1"),
    ],
)
def test_batch_methods_accept_polars_arguments(in_process, change, expected):
    assert (
        in_process.transform_csv(
            PRICES, write_processor(in_process, f"t.map_batches(lambda batch: {change})")
        ).splitlines()[1]
        == expected
    )


@pytest.mark.parametrize("method", ["map_rows", "map_batches"])
def test_stop_iteration_in_a_function_is_an_error(in_process, method):
    with pytest.raises(RuntimeError, match="StopIteration"):
        in_process.transform_csv(PRICES, write_processor(in_process, f"t.{method}(lambda item: next(iter([])))"))


@pytest.mark.parametrize(
    ("body", "code", "values"),
    [
        ("yield from t.rows()", "invalid-processor", ["yield"]),
        ("t.map_batches(lambda batch: batch.select('item', 'nn'))", "unknown-field", ["'nn'"]),
        ("t.map_batches(lambda batch: batch.filter(pl.Series([True, False])))", "length-mismatch", ["2", "3 rows"]),
    ],
)
def test_misuse_is_an_error_and_not_a_loss_of_rows(in_process, body, code, values):
    with raises_error(code, *values):
        in_process.transform_csv(PRICES, write_processor(in_process, body))


def test_file_with_two_processors_is_an_error(in_process):
    source = "from streamdag import processor\n" + "".join(f"@processor\ndef {name}(package): pass\n" for name in "ab")
    with raises_error("invalid-processor", "'a', 'b'"):
        in_process.transform_csv(PRICES, in_process.write_script("two", source))
