"""Errors in the functions and generators that user code applies to rows."""

from textwrap import dedent, indent

import pytest

from support.project import assert_error, dump, load

NATIVE_HEADER = "from streamdag import StreamdagError, processor\n@processor\ndef divide(package):\n"
DPP_HEADER = "from datapackage_pipelines.wrapper import ingest, process, spew\n"


def create_native_step(body):
    return {"code": NATIVE_HEADER + indent("orders = package['orders']\n" + dedent(body), "    ")}


def create_dpp_step(body):
    return {"code": DPP_HEADER + dedent(body)}


@pytest.mark.parametrize(
    "failing_step",
    [
        create_native_step("orders.map_rows(lambda row: row); orders.map_rows(lambda row: 1 / row['n'] and row)"),
        create_native_step("orders.replace({'n': 1 / row.inner['n']} for row in orders.rows())"),
        create_native_step("""
            rates = package['rates'].rows()
            def convert(row):
                if not row.inner['n']:
                    raise StreamdagError(f"ZeroDivisionError at the rate {next(rates)['rate']}")
                return row
            orders.map_rows(convert)
        """),
        create_dpp_step("process(process_row=lambda row, *_: 1 / int(row.get('n', 1)) and row)"),
        create_dpp_step("""
            _, package, resources = ingest()
            rates = next(resources)
            first_rate = next(rates)
            def convert(rows):
                for row in rows:
                    row = dict(row)
                    yield {'n': 1 / int(row['n'])}
            spew(package, [[], convert(next(resources))])
        """),
    ],
)
def test_exception_names_resource_row_and_line(project, failing_step):
    project.write("rates.csv", "rate\n5\n")
    project.write("orders.csv", "id,n\n" + "a,1\n" * 76 + "b,0\nc,1\n")
    output = project.run_failing(load("rates"), load("orders"), failing_step, dump())
    assert "ZeroDivisionError" in output
    assert "resource 'orders', row 77 (orders.csv, line 78)" in output
    assert "rows.py" not in output and "wrapper.py" not in output


def test_row_number_counts_earlier_batches(project):
    source = create_dpp_step("""
        resource = {"name": "orders", "path": "orders.csv", "dpp:streaming": True, "schema": {"fields": []}}
        spew({"resources": [resource]}, [({"n": 70_000 - index} for index in range(1, 70_010))])
    """)
    output = project.run_failing(source, create_dpp_step("process(process_row=lambda row, *_: 1 / row['n'] and row)"))
    assert "resource 'orders', row 70000." in output


def test_exception_after_last_row_names_no_row(project):
    project.write("orders.csv", "n\n1\n")
    assert "row 1" not in project.run_failing(load("orders"), create_native_step("list(orders.rows()); 1 / 0"))


def test_process_row_needs_return_statement_unless_step_is_last(project):
    project.write("t.csv", "n\n1\n")
    logger = create_dpp_step("def log_row(row, *_):\n    print('logged', row['n'])\nprocess(process_row=log_row)")
    assert "logged 1" in project.run(load(), logger)
    assert_error(project.run_failing(load(), logger, dump()), "missing-return", "log_row")
