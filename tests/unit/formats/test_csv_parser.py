import csv
import io
import random

import pytest

from streamdag.formats import grid, text_file
from streamdag.formats.csv import dialect as csv_dialect
from streamdag.formats.csv import parser
from streamdag.formats.csv.dialect import Dialect
from streamdag.formats.csv.parser import CsvFile
from streamdag.formats.grid import GridTable
from streamdag.formats.table import TableLayout
from streamdag.storage.resolver import LocalFile
from support.project import raises_error


@pytest.fixture
def read_csv(tmp_path, monkeypatch):
    def read_csv(content, block_bytes=1 << 16, encoding="utf-8", dialect=None, null_text=None, **layout):
        """Return the column names, followed by each row, which starts with its line number."""
        monkeypatch.setattr(text_file, "_FIRST_BLOCK_BYTES", block_bytes)
        (path := tmp_path / "t.csv").write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        file = CsvFile(
            LocalFile(path, "t.csv"), encoding, dialect or Dialect(skip_initial_space=True), block_bytes, null_text
        )
        if not dialect:
            file.infer_delimiter(",")
        table = GridTable(file.read_grids, "t.csv", TableLayout(**layout))
        rows = [table.column_names]
        for batch in table.read_batches():
            rows += map(list, zip(batch.lines, *(column.data for column in batch.columns.values()), strict=True))
        return rows

    return read_csv


@pytest.mark.parametrize("seed", range(300))
def test_output_of_the_csv_module_round_trips(read_csv, seed):
    rng = random.Random(seed)
    alphabet = rng.choice(["ab", "ab ,;", 'ab",', 'a,"\n', 'aé東 ,;\t"\r\n'])
    dialect = Dialect(rng.choice(",;\t"), **rng.choice([{}, {}, {}, {"escape": "\\", "double_quote": False}]))
    line_end = rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    short_row_rate = rng.choice([0, 0.1])
    blank_line_rate = rng.choice([0, 0.1])
    text = dialect.delimiter.join("abc") + line_end
    expected = [["a", "b", "c"]]
    for _ in range(60):
        row = ["x" + "".join(rng.choices(alphabet, k=rng.randrange(4)))]
        row += [
            "".join(rng.choices(alphabet, k=rng.randrange(6))) for _ in range(1 if rng.random() < short_row_rate else 2)
        ]
        if rng.random() < blank_line_rate:
            text += line_end
        expected.append([len(text.splitlines()) + 1, *row, ""][:4])
        row_quoting = csv.QUOTE_ALL if dialect.escape else quoting
        csv.writer(line := io.StringIO(), **{**dialect.options, "quoting": row_quoting}).writerow(row)
        text += line.getvalue().removesuffix("\r\n") + line_end
    text = text.removesuffix(rng.choice(["", line_end]))
    options = {"encoding": rng.choice(["utf-8", "utf-16"]), "keep_empty_rows": rng.random() < 0.3}
    assert read_csv(text, rng.choice([7, 50, 4000]), dialect=dialect, strip=False, headers=1, **options) == expected


@pytest.mark.parametrize(
    "text",
    [
        "id;name\n1;A, b\n2;c\n",
        'id|name\n1|"A, b"\n2|c\n',
        "sep=;\nid;name\n1;A, b\n2;c\n",
        'id, name\n1, "A, b"\n"2" , c\n',
        'Staff, by id\n\nid;name\n1;"A, b"\n2;c\n',
        'Staff\nas of May\nid,name\n1,"A, b"\n2,c\n',
        '\n,\nStaff,\nMay,\n,\nid,name\n1,"A, b"\n,\n  \n2,c\n',
        'id,name\n1,"A, b",\n2,c,,\n',
        'id,name\r\r\n1,"A, b"\r\r\n2,c\r\r\n',
    ],
)
def test_dialect_and_layout_variants_give_the_same_table(read_csv, text):
    header, *rows = read_csv(text)
    assert [header, *(row[1:] for row in rows)] == [["id", "name"], ["1", "A, b"], ["2", "c"]]


def test_years_are_column_names_under_a_title(read_csv):
    assert read_csv("Sales\nplace;2019;2020\nx;1;2\n") == [["place", "2019", "2020"], [3, "x", "1", "2"]]


@pytest.mark.parametrize("blank_line", ["", "\n"], ids=["pyarrow", "csv-module"])
def test_null_text_replaces_only_unquoted_empty_cells(read_csv, blank_line):
    options = {"dialect": Dialect(), "null_text": "NULL", "headers": 1, "strip": False, "keep_empty_rows": True}
    rows = read_csv(f'a,b\n"",\n,""\n,\n{blank_line}', **options)
    assert rows == [["a", "b"], [2, "", "NULL"], [3, "NULL", ""], [4, "NULL", "NULL"]]


def test_single_column_keeps_quoted_empty_cells(read_csv):
    assert read_csv('note\na;b\n\nc\n""\nd\n') == [["note"], [2, "a;b"], [4, "c"], [5, ""], [6, "d"]]


def test_column_without_header_gets_a_unique_name(read_csv):
    assert read_csv(",a,field1\n1,2,3\n")[0] == ["field1_", "a", "field1"]


@pytest.mark.parametrize("block_bytes", [8, 1 << 16])
@pytest.mark.parametrize(
    ("content", "code", "details"),
    [
        ('a,b\n1,"x\ny"\n2,3,4\n', "extra-cell", ["line 4:", "'4'"]),
        ('a,b\n1,x\n2,"y\n3,z\n', "unclosed-quote", ["line 3:"]),
        ('a,b\n1,x\n2,"y\n3,"z"\n4,w\n', "unclosed-quote", ["line 3:"]),
        ('a,b\n1,x\n2,"y', "unclosed-quote", ["line 3:"]),
        ('a,b\n1,"Big" Joe\n', "unclosed-quote", ["line 2:"]),
        (b"a,b\n1,x\n2,caf\xe9\n", "invalid-encoding", ["line 3:", "utf-8", "`encoding`"]),
        (b"a,b\n1,\xc3", "invalid-encoding", ["line 2:"]),
        ("a,b\n".encode("utf-16-le"), "invalid-encoding", ["line 1:", "`encoding`"]),
        ("a,b,a\n", "duplicate-header", ["line 1:", "'a'", "deduplicate_headers"]),
        ("\n\n", "missing-header", []),
    ],
)
def test_malformed_file_error_names_the_line(read_csv, content, code, details, block_bytes):
    with raises_error(code, "t.csv", *details):
        read_csv(content, block_bytes)


@pytest.mark.parametrize("content", ["a,b;c\n1,2;3\n", "id,tags|x|y\n1,a|b|c\n", "tags\na|b\nc|d\n"])
def test_ambiguous_delimiter_error_names_the_parameter(read_csv, content):
    with raises_error("ambiguous-delimiter", "`delimiter`"):
        read_csv(content)


@pytest.mark.parametrize(
    "content", ["id\n1,a\n2,b\n", ",value\n\n0,a\n1,b\n", "price\n1,5\n2,5\n", "Prices,\nid,price\n1,2\n"]
)
def test_ambiguous_header_error_names_the_parameter(read_csv, content):
    with raises_error("ambiguous-header", "`headers`"):
        read_csv(content)


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"headers": 2}, [["c", "d"], [3, "1", "2"]]),
        ({"headers": [1, 2]}, [["#a c", "b d"], [3, "1", "2"]]),
        ({"headers": ["x", "y"], "skip_rows": [1, -1]}, [["x", "y"], [2, "c", "d"]]),
        (
            {"headers": None, "skip_rows": ["#", {"type": "regex", "value": r"\d"}]},
            [["field1", "field2"], [2, "c", "d"]],
        ),
    ],
)
def test_headers_and_skip_rows_select_the_rows(read_csv, layout, expected):
    assert read_csv("#a,b\nc,d\n1,2\n", **layout) == expected


def test_column_count_and_row_size_are_limited(read_csv, monkeypatch):
    with raises_error("limit-exceeded", "20,000 cells"):
        read_csv("a,b\n" + "," * 30_000 + "\n")
    monkeypatch.setattr(parser, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(text_file, "MAX_ROW_BYTES", 1000)
    with raises_error("unclosed-quote", "line 2:"):
        read_csv('a,b\n1,"' + "x\n" * 5000, 100)
    assert len(read_csv("a\n" + ("x" * 990 + "\n") * 5, 100)) == 6
    with raises_error("limit-exceeded", "1,000 bytes"):
        read_csv("a\n" + "x" * 1001 + "\n", 100)


def test_column_limit_is_exact(read_csv, monkeypatch):
    monkeypatch.setattr(parser, "MAX_COLUMNS", 3)
    monkeypatch.setattr(csv_dialect, "MAX_COLUMNS", 3)
    assert read_csv('a,b,c\n1,"x,y,z",3\n4\n')[1:] == [[2, "1", "x,y,z", "3"], [3, "4", "", ""]]
    with raises_error("limit-exceeded", "line 4:", "3 cells"):
        read_csv('a,b,c\n1\n\n1,2,"3",4\n')


def test_padding_short_rows_keeps_batches_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_MAX_BATCH_CELLS", 5000)
    (path := tmp_path / "t.csv").write_text(",".join(f"c{index}" for index in range(50)) + "\n1,2" * 1000)
    file = CsvFile(LocalFile(path, "t.csv"), "utf-8", Dialect(), 1 << 20)
    lengths = [len(batch) for batch in GridTable(file.read_grids, "t.csv", TableLayout()).read_batches()]
    assert (sum(lengths), max(lengths)) == (1000, 100)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_partial_record_moves_to_the_next_block(line_end):
    rows = [f'{number},"a{line_end}""b""{line_end}c","d{line_end}"{line_end}'.encode() for number in range(3)]
    offset = rows[1].index(b"c")
    blocks = [rows[0] + rows[1][:offset], rows[1][offset:] + rows[2]]
    assert list(parser._align_blocks_to_records(iter(blocks), Dialect())) == [rows[0], rows[1] + rows[2]]
