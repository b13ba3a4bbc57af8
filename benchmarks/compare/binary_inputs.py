"""The inputs that are not plain UTF-8 text. `WRITERS` maps each file name to a function that writes it to a path."""

import gzip
import zipfile
from datetime import date, datetime, time
from functools import partial
from pathlib import Path

import openpyxl
import xlwt

SALES_PATH = Path(__file__).parent / "inputs" / "sales.csv"

SHEETS = {
    "Staff": [
        ["id", "name", "grade", "note"],
        [1, "Zoë Müller", 7, "on leave"],
        [2, " José Peña ", None, None],
        [3, "李明", -2, 'said "no", twice'],
    ],
    "Amounts": [
        ["item", "mixed", "fraction", "code"],
        ["Rent", 1200, 0.1, 101],
        ["Café", 12.5, 1 / 3, "A7"],
        ["Refund", -40, None, 103],
        ["Bonds", 12345678901, 2.675, None],
    ],
    "Dates": [
        ["event", "day", "moment", "opens", "public"],
        ["Launch", date(2020, 1, 31), datetime(2020, 1, 31, 10, 20, 30), time(9, 30), True],
        ["Audit", None, datetime(2021, 6, 1), None, False],
        ["Fête", date(1999, 12, 31), None, time(18, 0), None],
    ],
    "Report": [
        ["Spending by région"],
        ["Region", "Town", "Budget", None, "Actual", None],
        [None, None, "H1", "H2", "H1", "H2"],
        ["North", "Umeå", 10, 20, 11, 19],
        [None, "Luleå", 5, None, 4, 6],
        ["South", "Malmö", 30, 40, -1, 44],
        ["Source: the treasury"],
    ],
    "Years": [["country", 2019, 2020, None], ["Perú", 1.5, 2.25, None], ["Chile", 3.75, None, None]],
}
# The first row, last row, first column and last column of each range, as 0-based indexes.
MERGED_RANGES = {"Report": [(1, 1, 2, 3), (1, 1, 4, 5), (3, 4, 0, 0)]}
NUMBER_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm"}


def write_xlsx(path):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in SHEETS.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for top, bottom, left, right in MERGED_RANGES.get(name, []):
            sheet.merge_cells(start_row=top + 1, end_row=bottom + 1, start_column=left + 1, end_column=right + 1)
    workbook.save(path)


def write_xls(path):
    workbook = xlwt.Workbook()
    for name, rows in SHEETS.items():
        sheet = workbook.add_sheet(name)
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                if value is not None:
                    style = xlwt.easyxf(num_format_str=NUMBER_FORMATS.get(type(value), "General"))
                    sheet.write(row_index, column_index, value, style)
        for cell_range in MERGED_RANGES.get(name, []):
            sheet.merge(*cell_range)
    workbook.save(path)


def write_gzip(path):
    path.write_bytes(gzip.compress(SALES_PATH.read_bytes()))


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(SALES_PATH, SALES_PATH.name)


def write_encoded(encoding, path):
    path.write_text(SALES_PATH.read_text("utf-8"), encoding, errors="replace", newline="\r\n")


WRITERS = {
    "book.xlsx": write_xlsx,
    "book.xls": write_xls,
    "gzipped.csv.gz": write_gzip,
    "zipped.csv.zip": write_zip,
    "windows.csv": partial(write_encoded, "cp1252"),
    "marked.csv": partial(write_encoded, "utf-8-sig"),
}
