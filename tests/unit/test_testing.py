import datetime
import sys
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamdag import Package, StreamdagError, col, processor
from streamdag.dpp.wrapper import process
from streamdag.sdk import StepContext
from streamdag.testing import run_processor
from support.project import raises_error

SALES = {"sales": [{"item": "a", "price": 10}, {"item": "b", "price": None}]}
NATIVE_SOURCE = """
from decimal import Decimal
from streamdag import Package, StreamdagError, col, processor

@processor
def add_tax(package: Package, *, rate: Decimal) -> None:
    package["sales"].add_field("tax", "number")
    package["sales"].map_batches(lambda batch: batch.with_columns(tax=col("price") * rate))
"""
DPP_SOURCE = """
from datapackage_pipelines.wrapper import process
from local_suffix import SUFFIX

def add_suffix(row, index, resource, resource_index, parameters, stats):
    stats[parameters["counter"]] = index + 1
    return {**row, "item": row["item"] + SUFFIX}

process(process_row=add_suffix)
"""


@processor
def multiply_prices(package: Package, *, factor: int) -> None:
    package["sales"].map_batches(lambda batch: batch.with_columns(col("price") * factor))
    package.descriptor["title"] = "Prices"
    package.stats["factor"] = factor
    package.notice("multiplied")


def test_native_function():
    result = run_processor(multiply_prices, SALES, factor=2)
    assert result["sales"].rows() == [{"item": "a", "price": 20}, {"item": "b", "price": None}]
    assert (result.descriptor["title"], result.stats, result.notices) == ("Prices", {"factor": 2}, ["multiplied"])


def test_dpp_function():
    result = run_processor(lambda: process(process_row=lambda row, *_: row if row["price"] else None), SALES)
    assert result["sales"].rows() == [{"item": "a", "price": 10}]


def test_native_file_has_its_parameters_converted(tmp_path, monkeypatch):
    (tmp_path / "add_tax.py").write_text(NATIVE_SOURCE)
    monkeypatch.chdir(tmp_path)
    for name in ("add_tax", "add_tax.py", tmp_path / "add_tax.py"):
        assert [row["tax"] for row in run_processor(name, SALES, rate="0.5")["sales"].rows()] == [Decimal(5), None]


def test_dpp_file_imports_local_modules_and_leaves_the_process_state_unchanged(tmp_path):
    (tmp_path / "add_suffix.py").write_text(DPP_SOURCE)
    (tmp_path / "local_suffix.py").write_text("SUFFIX = '!'")
    main_module, arguments = sys.modules["__main__"], list(sys.argv)
    result = run_processor(tmp_path / "add_suffix.py", SALES, counter="rows")
    assert ([row["item"] for row in result["sales"].rows()], result.stats) == (["a!", "b!"], {"rows": 2})
    assert (sys.modules["__main__"], sys.argv, StepContext.current) == (main_module, arguments, None)
    assert str(tmp_path) not in sys.path


@pytest.mark.parametrize("create_table", [list, pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.Table.from_pylist])
def test_input_types_are_inferred(create_table):
    rows = [{"id": 2, "name": "b", "day": datetime.date(2020, 1, 31)}, {"id": 1, "name": "a", "day": None}]
    table = run_processor("sort", {"t": create_table(rows)}, sort_by=["id"])["t"]
    assert table.rows() == table.to_polars().to_dicts() == rows[::-1]
    assert [field["type"] for field in table.schema["fields"]] == ["integer", "string", "date"]


def test_result_can_be_the_next_input_and_is_not_modified():
    first = run_processor("update_package", tables=SALES, title="Sales")
    second = run_processor("delete_fields", first, fields=["price"])
    assert (second.descriptor["title"], second["sales"].rows()) == ("Sales", [{"item": "a"}, {"item": "b"}])
    assert first["sales"].rows() == SALES["sales"]


def test_dumped_files_are_written(tmp_path):
    run_processor("dump_to_path", SALES, out_path=str(tmp_path / "out"))
    assert (tmp_path / "out/sales.csv").read_text() == "item,price\na,10\nb,\n"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_failed_dump_leaves_no_files(tmp_path):
    invalid = run_processor("update_resource", SALES, metadata={"schema": {"fields": [{"name": "item"}]}})
    with pytest.raises(StreamdagError, match="price"):
        run_processor("dump_to_path", invalid, out_path=str(tmp_path / "out"))
    assert list(tmp_path.iterdir()) == []


def test_user_exception_propagates_unchanged():
    with pytest.raises(ZeroDivisionError):
        run_processor(lambda package: package["sales"].map_rows(lambda row: 1 / 0), SALES)
    assert StepContext.current is None


def test_unknown_parameter_is_an_error():
    with raises_error("unknown-key", "sort", "colour"):
        run_processor("sort", SALES, sort_by=["item"], colour="red")


def test_function_that_sends_no_stream_is_an_error():
    with raises_error("no-output-stream"):
        run_processor(lambda: None, SALES)


def test_each_processor_imports_its_own_local_module(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "local_name.py").write_text(f"NAME = {name!r}")
        (tmp_path / name / "report.py").write_text(
            "from streamdag import processor\nfrom local_name import NAME\n"
            "@processor\ndef report(package, *, type_: str):\n    package.stats.update({type_: NAME})"
        )
        assert run_processor(tmp_path / name / "report.py", type_="name").stats == {"name": name}


def test_invalid_traits_are_rejected_as_in_a_spec(tmp_path):
    script = tmp_path / "custom.py"
    script.write_text("from streamdag import processor\n@processor(traits=lambda: 1 / 0)\ndef custom(package): pass")
    with raises_error("invalid-traits", "ZeroDivisionError"):
        run_processor(script)
