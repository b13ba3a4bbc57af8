"""Cell values, malformed files and limits of each workbook format, in process."""

import io
import random
import struct
from datetime import date, datetime, time, timedelta
from functools import partial

import openpyxl
import pytest
import python_calamine
import xlsxwriter
import xlwt
from odf import opendocument, teletype
from odf import style as odf_style
from odf import table as odf_table
from odf import text as odf_text

from streamdag.errors import DataError
from streamdag.formats.workbook import ooxml, xlsx, xml_stream
from streamdag.formats.workbook.loading import open_workbook
from streamdag.storage.resolver import LocalFile
from support.formats import open_file, read_text_rows, write_zip
from support.project import raises_error

RELATIONSHIP = '<Relationship Id="{0}" Type="http://example.org/{0}" Target="{1}"/>'


def read_rows(path, **options):
    with open_workbook(LocalFile(path, path.name), partial(DataError, code="corrupt-file"), str) as workbook:
        return list(workbook.read_rows(workbook.sheet_names[0], **options))


def write_package(path, suffix, parts):
    relationships = "".join(RELATIONSHIP.format(name, f"{name}.{suffix}") for name in parts)
    root = RELATIONSHIP.format("officeDocument", f"/xl/workbook.{suffix}")
    members = {
        "_rels/.rels": f"<Relationships>{root}</Relationships>",
        f"xl/_rels/workbook.{suffix}.rels": f"<Relationships>{relationships}</Relationships>",
    }
    return write_zip(path, members | {f"xl/{name}.{suffix}": content for name, content in parts.items()})


def write_sheet_xml(directory, rows, strings="", prolog=""):
    parts = {
        "workbook": '<workbook xmlns:r="r"><sheets><sheet name="s" r:id="worksheet"/></sheets></workbook>',
        "sharedStrings": f"<sst>{strings}</sst>",
        "worksheet": f'{prolog}<worksheet xmlns="m" xmlns:x="m"><sheetData>{rows}</sheetData></worksheet>',
    }
    return write_package(directory / "t.xlsx", "xml", parts)


def write_ods_xml(directory, rows, manifest="<manifest/>"):
    prefixes = ("office", "table", "text")
    namespaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in prefixes)
    content = f'<office:body {namespaces}><table:table table:name="s">{rows}</table:table></office:body>'
    return write_zip(directory / "t.ods", {"content.xml": content, "META-INF/manifest.xml": manifest})


def build_ods_row(*cells, row_count=1):
    return f'<table:table-row table:number-rows-repeated="{row_count}">{"".join(cells)}</table:table-row>'


def build_ods_cell(attributes="", content="", cell_count=1):
    return f'<table:table-cell table:number-columns-repeated="{cell_count}" {attributes}>{content}</table:table-cell>'


def encode_record(record_type, data=b""):
    header = b""
    for value in (record_type, len(data)):
        header += bytes([value] if value < 0x80 else [value & 0x7F | 0x80, value >> 7])
    return header + data


def encode_string(text):
    data = text.encode("utf-16-le")
    return struct.pack("<I", len(data) // 2) + data


def write_xlsb_records(directory, records, format_codes=(), is_1904=False):
    styles = [
        encode_record(44, struct.pack("<H", 164 + index) + encode_string(code))
        for index, code in enumerate(format_codes)
    ]
    styles += [encode_record(47, bytes(16)), encode_record(617)]
    styles += [encode_record(47, struct.pack("<HH12x", 0, 164 + index)) for index in range(len(format_codes))]
    sheet = encode_record(156, bytes(8) + encode_string("worksheet") + encode_string("s"))
    parts = {
        "workbook": encode_record(153, bytes([is_1904])) + sheet,
        "styles": b"".join(styles) + encode_record(618),
        "sharedStrings": encode_record(19, b"\0" + encode_string("shared 😀")),
        "worksheet": b"".join(records) + encode_record(146) + encode_record(176, struct.pack("<4I", 0, 0, 0, 1)),
    }
    return write_package(directory / "t.xlsb", "bin", parts)


def write_xlsb_numbers(directory, cells, is_1904):
    records = [encode_record(0, bytes(4))]
    records += [encode_record(5, struct.pack("<IId", index, index, number)) for index, (_, number) in enumerate(cells)]
    return write_xlsb_records(directory, records, [code for code, _ in cells], is_1904)


def write_xlsx_numbers(directory, cells, is_1904):
    with xlsxwriter.Workbook(directory / "t.xlsx", {"date_1904": is_1904}) as workbook:
        sheet = workbook.add_worksheet()
        for index, (code, number) in enumerate(cells):
            sheet.write_number(0, index, number, workbook.add_format({"num_format": code}))
    return directory / "t.xlsx"


def write_xls_numbers(directory, cells, is_1904):
    workbook = xlwt.Workbook()
    workbook.dates_1904 = is_1904
    sheet = workbook.add_sheet("s")
    for index, (code, number) in enumerate(cells):
        sheet.write(0, index, number, xlwt.easyxf(num_format_str=code))
    workbook.save(str(directory / "t.xls"))
    return directory / "t.xls"


# The number format, the stored number, and the expected value.
NUMBERS_1900 = [
    ("yyyy-mm-dd", 45_000, datetime(2023, 3, 15)),
    ("yyyy-mm-dd", 1, datetime(1900, 1, 1)),
    ("yyyy-mm-dd", 60, 60),
    ("yyyy-mm-dd", 61, datetime(1900, 3, 1)),
    ("yyyy-mm-dd", -5, datetime(1899, 12, 25)),
    ("yyyy-mm-dd", -700_000, -700_000),
    ("yyyy-mm-dd", 20_240_131, 20_240_131),
    ("yyyy-mm-dd", 1e300, 1e300),
    ("mmm", 45_000, datetime(2023, 3, 15)),
    ("[$-409]d/m/yy h:mm:ss.000 AM/PM;@", 45_000.5000001, datetime(2023, 3, 15, 12, 0, 0, 9000)),
    ("yyyy-mm-dd hh:mm:ss+00:00", 45_000.5, datetime(2023, 3, 15, 12)),
    ("dd/mm/yyyy 00:00", 45_000, datetime(2023, 3, 15)),
    ("hh:mm", 0.25, time(6)),
    ("hh:mm", -0.0625, "-01:30:00"),
    ("hh:mm", 1.5, "36:00:00"),
    ("hh:mm", 0.9999999999, "24:00:00"),
    ("hh:mm", 45_000.5, datetime(2023, 3, 15, 12)),
    ("[h]:mm", 1.5, timedelta(hours=36)),
    ("[mm]:ss", -0.0625, timedelta(minutes=-90)),
    ("[h]:mm", 1e20, 10**20),
    ("0", 1.0002544000396e17, 100_025_440_003_960_000),
    ("0", 1.23e22, 123 * 10**20),
    ("General", 0.1, 0.1),
    ('[Red]0.0 "days"', 1.5, 1.5),
    ("#,##0 USD", 1234, 1234),
]
NUMBERS_1904 = [
    ("yyyy-mm-dd", 0, datetime(1904, 1, 1)),
    ("yyyy-mm-dd", 45_000, datetime(2027, 3, 16)),
    ("yyyy-mm-dd", -1, datetime(1903, 12, 31)),
    ("hh:mm", 0.25, time(6)),
    ("hh:mm", -0.0625, "-01:30:00"),
    ("[h]:mm", 1.5, timedelta(hours=36)),
]


@pytest.mark.parametrize("write_numbers", [write_xlsx_numbers, write_xls_numbers, write_xlsb_numbers])
@pytest.mark.parametrize(("cases", "is_1904"), [(NUMBERS_1900, False), (NUMBERS_1904, True)], ids=["1900", "1904"])
def test_formatted_numbers_keep_their_values(tmp_path, write_numbers, cases, is_1904):
    [row] = read_rows(write_numbers(tmp_path, [(code, number) for code, number, _ in cases], is_1904))
    assert list(map(repr, row)) == [repr(expected) for _, _, expected in cases]


def test_xlsb_record_types_are_parsed(tmp_path):
    def encode_cell(record_type, column_index, data):
        return encode_record(record_type, struct.pack("<II", column_index, 0) + data)

    records = [
        encode_record(0, bytes(4)),
        encode_cell(7, 0, bytes(4)),
        encode_cell(1, 1, b""),
        encode_record(0, struct.pack("<I", 2)),
        encode_cell(2, 1, struct.pack("<i", -1234 << 2 | 3)),
        encode_cell(2, 2, struct.pack("<d", 1.5)[4:]),
        encode_cell(3, 3, b"\x2a"),
        encode_cell(10, 4, b"\x01"),
        encode_cell(8, 5, encode_string("x" * 100)),
        encode_record(17, bytes(4) + encode_string("short")),
    ]
    assert read_rows(write_xlsb_records(tmp_path, records), fill_merged=True) == [
        ["shared 😀", "shared 😀"],
        [],
        [None, -12.34, 1.5, "#N/A", True, "x" * 100, "short"],
    ]


@pytest.mark.parametrize("block_bytes", [7, 200, 1 << 16])
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            '<row r="2"><c r="B2" s="0"/><c r="C2"><v>12345678901234567891</v></c></row>',
            [None, None, 12345678901234567891],
        ),
        ("<row><c/><c><v> 1.5 </v></c><c t='b'><v>1</v></c></row>", [None, 1.5, True]),
        ('<x:row r="2"><x:c t="s" r="A2"><x:v>0</x:v></x:c></x:row>', ["a b"]),
        ('<row r="2"><c r="B2"><v>2</v></c><c r="A2"><v>1</v></c></row>', [1, 2]),
        ('<row r="2"><c r="A2" t="str"><f>A1&amp;"x"</f><v>1x</v></c><c r="B2" t="str"><v/></c></row>', ["1x", ""]),
        ('<row r="2"><c r="A2" t="inlineStr"><is><t>&lt;é&#10;</t></is></c></row>', ["<é\n"]),
        ('<row r="2"><c r="A2" t="inlineStr"><is><t><![CDATA[</row>]]></t></is></c></row>', ["</row>"]),
        ('<!-- </row><row r="9"></row> --><row r="2"><c r="A2" t="e"><v>#REF!</v></c></row>', ["#REF!"]),
        ('<row r="2"><c r="A2" t="str"><v>_x000D__x005F_x0041__xD83D__xDE00_</v></c></row>', ["\r_x0041_😀"]),
        ('<row r="2"><c r="A2" t="d"><v>2020-01-31</v></c></row>', [datetime(2020, 1, 31)]),
    ],
)
def test_xlsx_row_syntax_variants_are_parsed(tmp_path, monkeypatch, block_bytes, row, expected):
    monkeypatch.setattr(xlsx, "BLOCK_BYTES", block_bytes)
    strings = "<si><r><t>a </t></r><r><t>b</t></r><rPh><t>phonetic</t></rPh></si>"
    # After the first block, rows of up to three columns can match the regular expression.
    first_row = f'<row r="1"><c r="A1"><v>1</v></c><c r="C1"/>{" " * 90}</row>{" " * 200}'
    rows = f'{first_row}{row}<row r="3"/><row r="4"><c r="A4"><v>4</v></c></row>'
    assert read_rows(write_sheet_xml(tmp_path, rows, strings)) == [[1], expected, [], [4]]


def write_with_xlsxwriter(path, rows, rng):
    options = {"constant_memory": rng.random() < 0.5, "date_1904": rng.random() < 0.5}
    with xlsxwriter.Workbook(path, options | {"default_date_format": "yyyy-mm-dd hh:mm"}) as workbook:
        sheet = workbook.add_worksheet()
        blank_format = workbook.add_format({"bold": True})
        for row_index, row in enumerate(rows):
            for column_index, value in enumerate(row):
                if type(value) is int and rng.random() < 0.2:
                    sheet.write_formula(row_index, column_index, "=A1<2", None, value)
                else:
                    sheet.write(
                        row_index, column_index, value, rng.choice([blank_format, None]) if value is None else None
                    )


def write_with_openpyxl(path, rows, rng):
    workbook = openpyxl.Workbook(write_only=rng.random() < 0.5)
    sheet = workbook.create_sheet(index=0)
    for row in rows:
        sheet.append(row)
    workbook.save(path)


def write_with_xlwt(path, rows, rng):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("s")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for row_index, row in enumerate(rows):
        for column_index, value in enumerate(row):
            sheet.write(
                row_index, column_index, value, date_style if type(value) is datetime else xlwt.Style.default_style
            )
    workbook.save(str(path))


def write_with_odfpy(path, rows, rng):
    document = opendocument.OpenDocumentSpreadsheet()
    document.spreadsheet.addElement(sheet := odf_table.Table(name="s"))
    for row in rows:
        sheet.addElement(row_element := odf_table.TableRow())
        for value in row:
            match value:
                case None:
                    cell = odf_table.TableCell()
                case bool():
                    cell = odf_table.TableCell(valuetype="boolean", booleanvalue=str(value).lower())
                case datetime():
                    cell = odf_table.TableCell(valuetype="date", datevalue=value.isoformat())
                case str():
                    cell = odf_table.TableCell(valuetype="string")
                    cell.addElement(paragraph := odf_text.P())
                    teletype.addTextToElement(paragraph, value)
                case _:
                    cell = odf_table.TableCell(valuetype="float", value=value)
            row_element.addElement(cell)
    document.save(str(path))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("write_workbook", "suffix"),
    [
        (write_with_xlsxwriter, "xlsx"),
        (write_with_openpyxl, "xlsx"),
        (write_with_xlwt, "xls"),
        (write_with_odfpy, "ods"),
    ],
)
def test_random_workbook_matches_written_values_and_calamine(tmp_path, monkeypatch, write_workbook, suffix, seed):
    monkeypatch.setattr(ooxml, "_MAX_RESIDENT_BYTES", 5000)
    monkeypatch.setattr(xlsx, "BLOCK_BYTES", 8000)
    rng = random.Random(seed)
    generators = [
        lambda: None,
        lambda: rng.randrange(-(10**15), 10**15),
        lambda: round(rng.uniform(-1e6, 1e6), rng.choice([0, 6])),
        lambda: rng.random() < 0.5,
        lambda: datetime(1950, 1, 1, 1) + timedelta(days=rng.randrange(50_000), seconds=rng.randrange(80_000)),
        lambda: "".join(rng.choices("ab é😀" if rng.random() < 0.97 else '<&>"\n', k=rng.randrange(1, 9))) + "z",
    ]
    columns = [rng.sample(generators, rng.choice([1, 1, 2, 6])) for _ in range(28)]
    rows = [[1, *(rng.choice(column)() for column in columns), 1] for _ in range(40)]
    write_workbook(path := tmp_path / f"t.{suffix}", rows, rng)
    assert read_rows(path) == rows
    reference = python_calamine.load_workbook(path).get_sheet_by_index(0, load_merged_cells=False)
    assert reference.to_python(empty_as_none=True) == rows


def test_ods_value_types_are_parsed(tmp_path):
    text = (
        "<office:annotation><text:p>comment</text:p></office:annotation>"
        '<text:p>a<text:s text:c="2"/><text:span>b<text:tab/></text:span>c</text:p><text:p>d</text:p>'
    )
    columns = [
        (['office:date-value="2020-01-31"'] * 2, [date(2020, 1, 31)] * 2),
        (
            ['office:date-value="1850-01-31"', 'office:date-value="2020-01-31T10:00:00"'],
            [datetime(1850, 1, 31), datetime(2020, 1, 31, 10)],
        ),
        (['office:time-value="PT06H00M00S"', 'office:time-value="PT00H00M01.5S"'], [time(6), time(0, 0, 1, 500_000)]),
        (
            ['office:time-value="PT06H00M00S"', 'office:time-value="-PT36H00M00S"'],
            [timedelta(hours=6), timedelta(hours=-36)],
        ),
        (['office:value="1.0002544000396E+017"', 'office:value="0.07"'], [100_025_440_003_960_000, 0.07]),
        (['office:boolean-value="false"', 'office:date-value="32767-12-31"'], [False, "32767-12-31"]),
        (['office:value-type="string"', 'office:string-value="x"'], ["a  b\tc\nd", "x"]),
    ]
    rows = [build_ods_row(*(build_ods_cell(cells[index], text) for cells, _ in columns)) for index in range(2)]
    assert read_rows(write_ods_xml(tmp_path, "".join(rows))) == [[row[index] for _, row in columns] for index in (0, 1)]


def test_ods_repetitions_are_expanded_only_up_to_the_last_value(tmp_path):
    padding = build_ods_cell(cell_count=16_000)
    values = build_ods_row(build_ods_cell(), build_ods_cell('office:value="1"', cell_count=2), padding, row_count=2)
    rows = f"{build_ods_row(padding)}<table:table-row-group>{values}</table:table-row-group>"
    path = write_ods_xml(tmp_path, rows + build_ods_row(padding, row_count=10**9))
    assert read_rows(path) == [[], [None, 1, 1], [None, 1, 1]]


@pytest.mark.parametrize(
    ("row", "code", "detail"),
    [
        (
            build_ods_row(build_ods_cell('office:value="1"', cell_count=1000), row_count=10**9),
            "limit-exceeded",
            "200,000,000 cells",
        ),
        (build_ods_row(build_ods_cell('office:value="1"', cell_count=10**9)), "corrupt-file", "16,384"),
        (
            build_ods_row(build_ods_cell("", '<text:p><text:s text:c="9999999999"/></text:p>')),
            "corrupt-file",
            "repeated spaces",
        ),
        (
            build_ods_row(build_ods_cell(f'office:string-value="{"x" * 2000}"', cell_count=9000)),
            "limit-exceeded",
            "16,000,000 char",
        ),
        (
            build_ods_row(build_ods_cell(f'office:string-value="{"x" * 2000}"'), row_count=10**8),
            "limit-exceeded",
            "16,000,000,000",
        ),
    ],
    ids=["cells", "columns", "spaces", "row-text", "sheet-text"],
)
def test_ods_limits_are_enforced_before_expansion(tmp_path, row, code, detail):
    with raises_error(code, "t.ods", detail):
        read_rows(write_ods_xml(tmp_path, row))


@pytest.mark.parametrize(
    ("rows", "prolog", "detail"),
    [
        ('<row r="2"><c><v>1</v></c></row><row r="1"><c><v>1</v></c></row>', "", "row 1 is out of order"),
        ('<row><c t="s"><v>-1</v></c></row>', "", "shared string -1"),
        ("<row><c><v>1</c></row>", "", "mismatched tag"),
        ("<row>" + "<c/>" * 100_000 + "</row>", "", "MiB of XML"),
        ("", '<!DOCTYPE a [<!ENTITY b "c">]>', "entities"),
    ],
    ids=["order", "string-index", "syntax", "row-size", "entity"],
)
def test_malformed_xlsx_is_rejected(tmp_path, monkeypatch, rows, prolog, detail):
    monkeypatch.setattr(xml_stream, "MAX_ELEMENT_BYTES", 200_000)
    with raises_error("corrupt-file", "t.xlsx", detail):
        read_rows(write_sheet_xml(tmp_path, rows, prolog=prolog))


def test_shared_strings_are_batched_by_decoded_size(tmp_path):
    rows = '<row><c t="s"><v>0</v></c></row>' * 300
    path = write_sheet_xml(tmp_path, rows, f"<si><t>{'x' * 30_000}</t></si>")
    table = open_file(path, block_bytes=100_000, headers=None)
    batches = list(table.read_batches())
    assert sum(map(len, batches)) == 300
    assert max(batch.estimated_bytes for batch in batches) < 150_000


def write_compound_file(path, stream, stream_name="Workbook"):
    buffer = io.BytesIO()
    xlwt.CompoundDoc.XlsDoc().save(buffer, stream)
    content = bytearray(buffer.getvalue())
    offset = content.rindex("Workbook".encode("utf-16-le"))
    name = f"{stream_name}\0".encode("utf-16-le")
    content[offset : offset + 66] = struct.pack("<64sH", name, len(name))
    path.write_bytes(content)
    return path


def test_encrypted_workbook_error_names_the_file(tmp_path):
    begin_workbook = struct.pack("<HHHH12x", 0x0809, 16, 0x0600, 5)
    file_password = struct.pack("<HH6x", 0x002F, 6)
    paths = [
        write_compound_file(tmp_path / "t.xlsx", bytes(100), "EncryptedPackage"),
        write_compound_file(tmp_path / "t.xls", begin_workbook + file_password),
        write_ods_xml(tmp_path, "<", "<manifest><file-entry><encryption-data/></file-entry></manifest>"),
    ]
    for path in paths:
        with raises_error("encrypted-file", path.name):
            read_rows(path)


@pytest.mark.parametrize("write_numbers", [write_xlsx_numbers, write_xls_numbers, write_xlsb_numbers])
def test_truncated_workbook_is_rejected(tmp_path, write_numbers):
    path = write_numbers(tmp_path, [("0", 1)], False)
    content = path.read_bytes()
    for size in (0, 5, 600, len(content) // 2):
        path.write_bytes(content[:size])
        with raises_error("corrupt-file", path.name):
            read_rows(path)


def read_last_column(path, **options):
    return [row[-1] for row in read_text_rows(open_file(path, **options))]


def write_xlsx_formulas(directory, results):
    with xlsxwriter.Workbook(directory / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["id", "twice"])
        for index, result in enumerate(results, 1):
            sheet.write(index, 0, index)
            sheet.write_formula(index, 1, f"=A{index + 1}*2", None, result)
    return directory / "t.xlsx"


@pytest.mark.parametrize("result", ["", 0], ids=["absent", "placeholder"])
def test_formula_without_result_is_rejected_unless_ignored_or_skipped(tmp_path, result):
    path = write_xlsx_formulas(tmp_path, [result] * 3)
    with raises_error("uncalculated-formula", "line 4, column 'twice'", "ignore_uncalculated_formulas"):
        read_last_column(path, skip_rows=[2, 3])
    assert read_last_column(path, skip_rows=[2, 3, 4]) == []
    assert not any(read_last_column(path, ignore_uncalculated_formulas=True))


def test_zero_among_other_formula_results_is_a_value(tmp_path):
    assert read_last_column(write_xlsx_formulas(tmp_path, [0, 0, 0.5])) == ["0", "0", "0.5"]


def test_ods_formula_without_result_is_rejected(tmp_path):
    header = build_ods_row(build_ods_cell('office:string-value="twice"'))
    path = write_ods_xml(tmp_path, header + build_ods_row(build_ods_cell('table:formula="of:=1*2"')))
    with raises_error("uncalculated-formula", "line 2, column 'twice'"):
        read_last_column(path)


def test_hidden_first_sheet_is_not_read_by_default(tmp_path):
    xlsx_book = openpyxl.Workbook()
    xlsx_book.remove(xlsx_book.active)
    xls_book = xlwt.Workbook()
    ods_book = opendocument.OpenDocumentSpreadsheet()
    for name, is_visible in [("lookup", False), ("orders", True)]:
        xlsx_sheet = xlsx_book.create_sheet(name)
        xlsx_sheet.append(["id"])
        xlsx_sheet.sheet_state = "visible" if is_visible else "hidden"
        xls_sheet = xls_book.add_sheet(name)
        xls_sheet.write(0, 0, "id")
        xls_sheet.visibility = int(not is_visible)
        ods_book.automaticstyles.addElement(style := odf_style.Style(name=name, family="table"))
        style.addElement(odf_style.TableProperties(display=is_visible))
        ods_book.spreadsheet.addElement(ods_sheet := odf_table.Table(name=name, stylename=style))
        ods_sheet.addElement(ods_row := odf_table.TableRow())
        ods_row.addElement(odf_table.TableCell(stringvalue="id"))
    xlsx_book.active = 1
    for suffix, book in [("xlsx", xlsx_book), ("xls", xls_book), ("ods", ods_book)]:
        book.save(str(path := tmp_path / f"t.{suffix}"))
        with raises_error("ambiguous-sheet", "'lookup', is hidden", "`sheet`", "'orders'"):
            read_last_column(path)
