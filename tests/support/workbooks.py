"""Writes workbooks in each format, with third-party libraries."""

from datetime import date, datetime

import openpyxl
import xlwt
from odf import opendocument, table, text

from support.project import step

ROWS = [["id", "code", "price", "day", "ok"], [1, "007", 2.0, datetime(2020, 1, 31), True], [2, 8, 2.5, None, False]]


def write_xlsx(path, sheets, merged_ranges):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for top, left, bottom, right in merged_ranges:
            sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    workbook.save(path)


def write_xls(path, sheets, merged_ranges):
    workbook = xlwt.Workbook()
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for name, rows in sheets.items():
        sheet = workbook.add_sheet(name, cell_overwrite_ok=True)
        for top, left, bottom, right in merged_ranges:
            sheet.merge(top, bottom, left, right)
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                if value is not None:
                    style = date_style if isinstance(value, date) else xlwt.Style.default_style
                    sheet.write(row_index, column_index, value, style)
    workbook.save(path)


def get_ods_attributes(value):
    match value:
        case None:
            return {}
        case bool():
            return {"valuetype": "boolean", "booleanvalue": str(value).lower()}
        case datetime():
            return {"valuetype": "date", "datevalue": value.isoformat()}
        case str():
            return {"valuetype": "string", "stringvalue": value}
    return {"valuetype": "float", "value": value}


def write_ods(path, sheets, merged_ranges):
    document = opendocument.OpenDocumentSpreadsheet()
    spans = {
        (top, left): {"numberrowsspanned": bottom - top + 1, "numbercolumnsspanned": right - left + 1}
        for top, left, bottom, right in merged_ranges
    }
    for name, rows in sheets.items():
        document.spreadsheet.addElement(sheet := table.Table(name=name))
        for row_index, row in enumerate(rows):
            sheet.addElement(row_element := table.TableRow())
            for column_index, value in enumerate(row or [None]):
                cell = table.TableCell(**get_ods_attributes(value), **spans.get((row_index, column_index), {}))
                cell.addElement(text.P(text="" if value is None else str(value)))
                row_element.addElement(cell)
    document.save(path)


WRITERS = {"xlsx": write_xlsx, "xls": write_xls, "ods": write_ods}
WORKBOOK_SUFFIXES = list(WRITERS)


def load_workbook(project, suffix, sheets, merged_ranges=(), **parameters):
    """Write `sheets`, which maps names to rows, and return a step that loads the file."""
    WRITERS[suffix](str(project / f"t.{suffix}"), sheets, merged_ranges)
    return step("load", from_=f"t.{suffix}", **parameters)
