"""Detection of files that have another format than CSV, such as a sign-in page saved in place of a download."""

import re
from pathlib import Path
from typing import NamedTuple


class ContentType(NamedTuple):
    description: str
    parameter: str = ""  # The parameter of `load` that reads it, if there is one.


_SIGNATURES = {
    rb"PK\x03\x04": ContentType("a workbook or a zip archive", "`format: xlsx` or `compression: zip`"),
    rb"\xd0\xcf\x11\xe0": ContentType("an Excel workbook", "`format: xls`"),
    rb"PAR1[\x00-\x1f]": ContentType("a Parquet file", "`format: parquet`"),
    rb"\x1f\x8b": ContentType("gzip data", "`compression: gz`"),
    rb"BZh\d1AY&SY": ContentType("bzip2 data", "`compression: bz2`"),
    rb"\xfd7zXZ": ContentType("xz data", "`compression: xz`"),
    rb"SQLite format 3\x00": ContentType("an SQLite database", "a `sqlite:///` address and `table`"),
    rb"%PDF-\d": ContentType("a PDF document"),
    rb"\{\\rtf\d": ContentType("an RTF document"),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ContentType("an image"),
}
_HTML = ContentType("an HTML page", "`format: html`")
_XML = ContentType("an XML document", "`format: xml`")
_JSON = ContentType("JSON", "`format: json`")
_JSON_LINES = ContentType("JSON Lines", "`format: jsonl`")
_HTML_TAG = re.compile(r"(?i)<(?:!doctype html|(?:html|head|body|meta|script|title|table|div|h1|p|br)[\s/>])")
_PROLOG = re.compile(r"(?i)<(?:!doctype\s|\?xml\s|\?php\s|!--|html[\s>])")
_JSON_START = re.compile(
    r'\{\s*"(?:[^"\\]|\\.)*"\s*:|\[\s*(?:\{\s*["}]|\[\s*["\d\[-]|"[^"]*"\s*[,\]])|(?:\{\s*\}|\[[-\d.,\s]*\])\Z'
)


def detect_binary_content(path: Path) -> ContentType | None:
    with path.open("rb") as file:
        prefix = file.read(16)
    return next((content_type for pattern, content_type in _SIGNATURES.items() if re.match(pattern, prefix)), None)


def detect_text_content(sample: str) -> ContentType | None:
    """Return the format of `sample`, the start of a file, if it is a markup or JSON document."""
    text = sample.strip()
    if _JSON_START.match(text):
        return _JSON_LINES if re.match(r".*[}\]]\s*\n[{\[]", text) else _JSON
    if _is_markup_document(text):
        return _HTML if _HTML_TAG.search(text) else _XML
    return None


def _is_markup_document(text: str) -> bool:
    first_line = text.partition("\n")[0]
    # A header can have tags as names: <TICKER>,<DATE>
    if not re.match(r"<[!?a-zA-Z]", text) or re.match(r"<[^<>]*>(?:[^<>]*</\w+>)?[,;\t|]\S", first_line):
        return False
    if _PROLOG.match(text):
        return True
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    tag_line_count = sum(line.startswith("<") for line in lines)
    return ("</" in text or "/>" in text) and (text.endswith(">") or tag_line_count > len(lines) / 2)
