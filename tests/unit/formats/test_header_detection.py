"""Each layout is read correctly, or fails with `headers` values that read it correctly."""

import csv
import gzip
import io
import random

import pytest
import xlsxwriter
import yaml

from support.formats import open_file, read_text_rows
from support.project import dump, raises_error, step


def read_rows(path, **options):
    """Return the header and the rows, each as cells joined by `|`."""
    table = open_file(path, **options)
    names = table.list_used_column_names()
    return ["|".join(row) for row in [names, *read_text_rows(table, names)]]


def write_csv(directory, text):
    path = directory / "t.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def write_xlsx(directory, text):
    path = directory / "t.xlsx"
    with xlsxwriter.Workbook(path, {"strings_to_numbers": True, "strings_to_urls": False}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(csv.reader(io.StringIO(text))):
            sheet.write_row(index, 0, row)
    return path


def read_with_advice(path, advice, code="ambiguous-header"):
    """Assert that the default options fail with an error that suggests `advice`, and read the file with it."""
    with raises_error(code, *(f"`{setting}`" for setting in advice)):
        read_rows(path)
    return read_rows(path, **yaml.safe_load("\n".join(advice)))


@pytest.fixture(params=[write_csv, write_xlsx])
def write_table(request, tmp_path):
    return lambda text: request.param(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        "country,2020,2021\nPeru,1.5,2.5\n",
        "country,2020,2021\nPeru,1999,2005\n",
        "country,1990,2000,2010\nPeru,1999,2005,1800\n",
        "country,2020\nPeru,7\n",
        "2020,2021\n1.5,2.5\n3.5,4.5\n",
        "shop,2020-01-31,2020-02-29\nx,1,2\n",
        "shop,2020-01,2020-02\nx,1,2\n",
        "shop,08:00,09:00\nx,1,2\n",
        "shop,1,2,3,4\nx,5,6,7,8\n",
        "shop,1,2\nx,150,260\n",
        "shop,10,20,50\nx,1.5,2.5,3.5\n",
        "name,0.25,0.5\nx,1.5,2.5\n",
        "0,1,2\n0.5,1.5,2.5\n",
        "id,10,5\n1,2,3\n",
        "1,2\nyes,no\n",
        "age,0-4,5-9\nx,1,2\n",
        "x,y\n1,2\n",
        "note,item,color\n,bolt,gray\nnew,nut,black\n",
        "part,color\nbolt,gray\nnut,black\n",
        "tag\n<html>\n<b>bold</b>\n",
        "<TICKER>,<DATE>\nA,1\n",
        "<b>who</b>,<b>what</b>\n<i>a</i>,<i>b</i>\n",
        "<b>who</b>\nann\nbob\n",
        "[id],[name]\n1,a\n",
        "who,cm,kg\ndi,N/A,unknown\nann,170,60\nbob,180,80\n",
        "who,cm,kg\ndi,withheld,withheld\nann,170,60\nbob,180,80\n",
        "who,cm,kg\ndi,tall,<50\nann,170,60\nbob,180,80\n",
        "who,cm,kg\ndi,(none),#DIV/0!\nann,170,60\nbob,180,80\n",
        "who,score\ndi,absent\nann,1\nbob,2\n",
        "who,size\ndi,M\nann,L\nbob,42\n",
        "code\nB7\n12\n13\n",
        "a,b\nx,y\n1,2\n",
        "who,n\nann,1\nTotal,1\n",
        "a,b\n",
        "shop,11,12,1,2\nx,500,600,700,100\n",
        "size,36,38,40,42\nshirt,10,12,15,11\ncoat,14,20,13,10\n",
        "fund,5%,25%,75%,95%\nx,1.5,2.5,3.5,4.5\n",
        "who,2020-01-06,2020-01-13\nann,09:00,09:10\n",
        "run,4000,3999.5,3999,3998.5\nx,0.5,0.6,0.7,0.8\n",
        "shop,2019,2021\nx,3300,4100\ny,1600,2500\n",
        "a,b\na,x\ny,b\nz,z\n",
        "grade,n\nK,\n1,5\n2,6\n",
        "0,1,2,3\n5,6,7,1\n8,9,1,3\n",
        "1,2,3,Total\n5,1,7,13\n8,9,1,18\n",
        "Country,2019\nPeru,2000\nChad,1999\n",
        "year,month,zone\nTotal,All,All\n2020,5,N\n2021,6,S\n",
        "year,age\nAll years,All ages\n2020,5\n2021,6\n",
        "age,rate\nUnder 1,unknown\n1,2.5\n2,3.5\n",
        "plan,users,disks\nTop,Unlimited,Custom\nPro,5,100\nTeam,6,120\n",
        "zone,rate,n\nA,[c],(D)\nB,1.5,2\nC,2.5,3\n",
        "key,value\ncurrency,USD\nmin,1\nmax,2\n",
        "who,red,blue\nann,red,blue\nbob,red,blue\n",
        "who,hue\nann,red\nwho,hue\nbob,tan\n",
    ],
)
def test_unambiguous_table_is_unchanged(write_table, text):
    assert read_rows(write_table(text)) == text.replace(",", "|").splitlines()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Stock\nsku,cost\nx,1\n", ["sku|cost", "x|1"]),
        ("Stock list\nitem,color\nbolt,gray\n", ["item|color", "bolt|gray"]),
        ("Stock list\n\npart,color\nbolt,gray\n", ["part|color", "bolt|gray"]),
        ("# exported\npart,color\nbolt,gray\n", ["part|color", "bolt|gray"]),
        ("Stock list,,\nMay,,\nsku,cost,n\nx,1,2\n", ["sku|cost|n", "x|1|2"]),
        ("Sales,,\nshop,2020,2021\nx,1,2\n", ["shop|2020|2021", "x|1|2"]),
        (",value\n0,a\n1,b\n", ["field1|value", "0|a", "1|b"]),
        (",0,1\n0,50,3\n1,4,43\n", ["field1|0|1", "0|50|3", "1|4|43"]),
        (",0\n0,5\n1,8\n", ["field1|0", "0|5", "1|8"]),
        (",value\nx,a\ny,b\n", ["field1|value", "x|a", "y|b"]),
        (",a,b\nx,u,v\ny,w,z\n", ["field1|a|b", "x|u|v", "y|w|z"]),
        (",a,b\nx,value,tall\ny,w,z\n", ["field1|a|b", "x|value|tall", "y|w|z"]),
        (",a,b\nx,u,absent\ny,v,1\nz,w,2\n", ["field1|a|b", "x|u|absent", "y|v|1", "z|w|2"]),
        ("who,,note\nann,x,\nbob,y,z\n", ["who|field2|note", "ann|x|", "bob|y|z"]),
        ("a,b\n1,2\n\nc,d\n3,4\n5,6\n", ["a|b", "1|2", "c|d", "3|4", "5|6"]),
    ],
)
def test_titles_and_unnamed_columns_are_resolved(write_table, text, expected):
    assert read_rows(write_table(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "1.5,20.25\n2.5,30.75\n",
        "0,0,1.5\n2.5,0,3.5\n",
        "1,2,3\n4,5,6\n",
        "1.5,2.5\n",
        "7\n8\n",
        "2020-01-01,5,closed\n2020-01-02,6,7\n2020-01-03,8,9\n",
        "ann,2000\nbob,3500\ncy,1200\n",
        "x,1,20,300\ny,10,5,7\nz,20,7,8\n",
        "x,10,20,30,40\ny,50,60,70,80\n",
        "0,1,2\n10,11,12\n20,21,22\n",
        "ann,30,20,10\nbob,400,500,600\n",
        ",5,6\na,7,8\nb,9,1\n",
        "A001,ann\nA002,bob\nA003,cy\n",
        "ann,red,yes\nbob,red,no\ncy,blue,yes\n",
        "ann,170\nbob,180\n",
        "ann,NA,5\nbob,1,6\n",
        "ann,1990,2005\nbob,1985,2001\n",
        "2020,5.5\n2021,6.5\n",
        "2020,x\n2021,y\n",
        "2020-01-31,x\n2020-02-01,y\n",
        "31 Jan 2020,x\n1 Feb 2020,y\n",
        "ann,$5\nbob,$6\n",
        "ann,true\nbob,false\n",
        "ann,a@example.org\nbob,b@example.org\n",
    ],
)
def test_missing_header_is_reported(write_table, text):
    rows = read_with_advice(write_table(text), ["headers: null"])
    assert rows[1:] == text.replace(",", "|").splitlines()


@pytest.mark.parametrize(
    ("text", "advice", "expected"),
    [
        ("```csv\na,b\n1,2\n```\n", ["skip_rows: ['```']"], ["a|b", "1|2"]),
        ("Sales report\n\nsku\n1\n2\n", ["headers: 3"], ["sku", "1", "2"]),
        ("Our staff\n\nname\nann\nbob\n", ["headers: 3"], ["name", "ann", "bob"]),
        ("Sales report\nid\n1\n2\n", ["headers: 2"], ["id", "1", "2"]),
        ("a,5\nb,6\n", ["headers: 1"], ["a|5", "b|6"]),
        ("Readings\n\n1.5,2\n3.5,4\n", ["headers: null", "skip_rows: 2"], ["field1|field2", "1.5|2", "3.5|4"]),
        ("Stock list,,\npart,color,size\nbolt,gray,S\n", ["headers: 2"], ["part|color|size", "bolt|gray|S"]),
        (",Stock list,\npart,color,size\nbolt,gray,S\n", ["headers: 2"], ["part|color|size", "bolt|gray|S"]),
        ("who,\nann,x\nbob,y\n", ["headers: 1"], ["who|field2", "ann|x", "bob|y"]),
        ("who,h,w\n,cm,kg\nann,170,60\n", ["headers: [1, 2]"], ["who|h cm|w kg", "ann|170|60"]),
        ("People\n\nwho,w\ntext,(kg)\nann,60\n", ["headers: [3, 4]"], ["who text|w (kg)", "ann|60"]),
        ("who,h,w\nunit,cm,kg\nann,170,60\n", ["headers: [1, 2]"], ["who unit|h cm|w kg", "ann|170|60"]),
        ("g,a,b\nArea name,Men,Women\nx,1,2\ny,3,4\n", ["headers: 2"], ["Area name|Men|Women", "x|1|2", "y|3|4"]),
        ("w\nkg\n60\n70\n", ["headers: [1, 2]"], ["w kg", "60", "70"]),
        ("a,b\nlow,high\n1,2\n3,4\n", ["headers: 1"], ["a|b", "low|high", "1|2", "3|4"]),
        ("Day,Trip,,All\n,Air,Rail,\nMon,£1,£2,£3\n", ["headers: [1, 2]"], ["Day|Trip Air|Rail|All", "Mon|£1|£2|£3"]),
        ("Day,Trip,Trip\n,Air,Rail\nMon,1,2\n", ["headers: [1, 2]"], ["Day|Trip Air|Trip Rail", "Mon|1|2"]),
        ("Who,Home,\n,Street,City\nAnn,Elm,Oslo\n", ["headers: [1, 2]"], ["Who|Home Street|City", "Ann|Elm|Oslo"]),
        ("Land,GDP,\n,2020,2021\nPeru,1,2\n", ["headers: [1, 2]"], ["Land|GDP 2020|2021", "Peru|1|2"]),
        ("t,a,b\n,min,max\n,cm,kg\nx,1,2\ny,3,4\n", ["headers: [1, 3]"], ["t|a min cm|b max kg", "x|1|2", "y|3|4"]),
        ("Report,Sales\n\nid,cost\n1,2\n3,4\n", ["headers: 3"], ["id|cost", "1|2", "3|4"]),
        ("Bank:,Acme,\nFrom:,2020-01-01,\n,,\nid,to,sum\n1,x,2\n", ["headers: 4"], ["id|to|sum", "1|x|2"]),
        ("Bank,Acme\nOwner,Ann\n\nto,sum\nx,2\ny,3\n", ["headers: 4"], ["to|sum", "x|2", "y|3"]),
    ],
)
def test_advice_resolves_ambiguous_header(write_table, text, advice, expected):
    assert read_with_advice(write_table(text), advice) == expected


@pytest.mark.parametrize(
    "text",
    [
        "town\nParis, TX\nRome, GA\n",
        "town\n\nParis, TX\nRome, GA\n",
        "town\nLima\nParis, TX\nRome, GA\n",
        "Where you live\n1 Elm St, Rome, GA\n2 Oak St, Paris, TX\n",
        "Where\nCape Town, ZA\nRome, IT\n",
        "Full name\nLee,Ann\nRay,Bob\n",
        "price\n1,5\n2,5\n",
        "n\n1\n2\n\nSource: a, b\n",
        "Favourite foods\nfig; nut\negg; ham\n",
    ],
)
def test_advice_resolves_one_column_with_delimiters(tmp_path, text):
    assert read_with_advice(write_csv(tmp_path, text), ["headers: 1"]) == list(filter(None, text.splitlines()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,note,extra\n1,a; b\n2,c; d\n", ["id|note|extra", "1|a; b|", "2|c; d|"]),
        ("id;note;extra\n\n1;a, b\n2;c, d\n", ["id|note|extra", "1|a, b|", "2|c, d|"]),
        ("id\tnote\textra\n1\ta, b\n2\tc, d\n", ["id|note|extra", "1|a, b|", "2|c, d|"]),
        ("Costs, May, 2020\nwho;cost, EUR\na;1,5\nb;2,5\n", ["who|cost, EUR", "a|1,5", "b|2,5"]),
    ],
)
def test_delimiter_of_header_applies_to_short_rows(tmp_path, text, expected):
    assert read_rows(write_csv(tmp_path, text)) == expected


@pytest.mark.parametrize(
    ("content", "description"),
    [
        ("<!DOCTYPE html>\n<html><body>Sign in, please</body></html>\n", "HTML"),
        ("\ufeff\n\n<HTML lang=en>\nSign in\n", "HTML"),
        ("<!-- cached -->\n<html>\n</html>\n", "HTML"),
        ("<h1>Not Found</h1><p>No such file, sorry.</p>", "HTML"),
        ('<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "XML"),
        ("<rows>\n  <row a='1'/>\n</rows>\n", "XML"),
        ('{"error": "expired", "code": 401}', "`format: json`"),
        ('[\n  {"a": 1}\n]\n', "`format: json`"),
        ("[]\n", "`format: json`"),
        ('{"a": 1}\n{"a": 2}\n', "`format: jsonl`"),
        ("%PDF-1.7\n1 0 obj\n", "PDF"),
        (b"PK\x03\x04\x14\x00", "`format: xlsx`"),
        (gzip.compress(b"a\n1\n", mtime=0), "`compression: gz`"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"delimiter": ";", "encoding": "utf-8"}], ids=["default", "dialect"])
def test_other_format_is_not_read_as_csv(tmp_path, content, description, options):
    with raises_error("format-mismatch", "t.csv", description):
        read_rows(write_csv(tmp_path, content), **options)


def test_explicit_headers_override_markup_detection(tmp_path):
    assert read_with_advice(write_csv(tmp_path, "<html>\n<p>\n"), ["headers: 1"], "format-mismatch") == [
        "<html>",
        "<p>",
    ]


def test_long_header_name_is_not_truncated(tmp_path):
    assert read_rows(write_csv(tmp_path, f"{'q' * 500},b\n1,2\n")) == [f"{'q' * 500}|b", "1|2"]


def test_random_tables_keep_every_data_row_or_fail_only_without_header(tmp_path):
    rng = random.Random(0)
    generators = [
        lambda: str(rng.randrange(1000)),
        lambda: f"{rng.uniform(-99, 99):.2f}",
        lambda: f"20{rng.randrange(10, 30)}-0{rng.randrange(1, 10)}-15",
        lambda: rng.choice(["ash", "elm", "red oak", "fir"]),
        lambda: rng.choice(["", "NA", "5", "7.5"]),
    ]
    for _ in range(150):
        columns = [rng.choice(generators[:3]), *rng.choices(generators, k=rng.randrange(1, 5))]
        rows = ["|".join(generate() for generate in columns) for _ in range(rng.randrange(2, 9))]
        header = "|".join(f"c{index}" for index in range(len(columns)))
        title = rng.choice(["", "Report\n", "Report of May\n\n"])
        delimiter = rng.choice(",;\t")
        body = "\n".join(rows).replace("|", delimiter)
        assert read_rows(write_csv(tmp_path, f"{title}{header.replace('|', delimiter)}\n{body}")) == [header, *rows]
        assert read_with_advice(write_csv(tmp_path, body), ["headers: null"])[1:] == rows


def test_package_with_schema_needs_no_headers_parameter(project):
    project.write("in/t.csv", "0.5,1.5\n2.5,3.5\n")
    fields = [{"name": name, "type": "number"} for name in ("0.5", "1.5")]
    project.write_package("in", {"name": "t", "path": "t.csv", "schema": {"fields": fields}})
    project.run(step("load", from_="in/datapackage.json"), dump())
    assert project.read_output() == "0.5,1.5\n2.5,3.5\n"
