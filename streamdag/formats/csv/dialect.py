"""CSV dialects, and delimiter detection."""

import csv
import io
import re
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from streamdag.errors import DataError, SpecError
from streamdag.formats.headers.evidence import is_probable_header
from streamdag.formats.table import MAX_COLUMNS
from streamdag.model.record import frozen_record

DELIMITERS = (",", ";", "\t", "|")
LINE_END = r"(?:\r\n|\n|\r)"
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
# The ASCII unit separator, as the delimiter of a file whose cells must not be split.
_NO_DELIMITER = "\x1f"


class RecordPatterns(NamedTuple):
    record: re.Pattern[str]  # A complete record that is within the column limit.
    record_start: re.Pattern[str]  # The start of a record, up to the end of a quoted cell's text.
    delimited_cell: re.Pattern[str]

    def count_cells(self, text: str) -> int:
        """Count the cells of the first record in `text`, stopping at one more than the column limit."""
        cell_count = 1
        position = 0
        while cell_count <= MAX_COLUMNS and (cell := self.delimited_cell.match(text, position)):
            cell_count += 1
            position = cell.end()
        return cell_count


@frozen_record
class Dialect:
    delimiter: str = ","
    quote: str | None = '"'
    escape: str | None = None
    double_quote: bool = True
    skip_initial_space: bool = False

    def __post_init__(self) -> None:
        characters = [character for character in (self.delimiter, self.quote, self.escape) if character is not None]
        are_valid = all(len(character) == 1 and character not in "\r\n" for character in characters)
        if not are_valid or len(set(characters)) < len(characters):
            message = f"The delimiter, quote and escape must be different single characters, not {characters}."
            raise SpecError(message, code="invalid-dialect")

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `csv.reader` for this dialect."""
        return {
            "delimiter": self.delimiter,
            "quotechar": self.quote,
            "quoting": csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            "escapechar": self.escape,
            "doublequote": self.double_quote,
            "skipinitialspace": self.skip_initial_space and self.delimiter != " ",
        }

    def compile_patterns(self) -> RecordPatterns:
        """Compile the regular expressions that match records in this dialect.

        Every repetition is possessive, so that matching a long row needs no backtracking stack.
        """
        delimiter, quote, escape = (
            re.escape(character or "") for character in (self.delimiter, self.quote, self.escape)
        )
        escaped = f"|{escape}." if escape else ""
        unquoted_cell = rf"(?:[^{delimiter}{escape}\r\n]++{escaped})*+"
        spaces = " *+" if self.delimiter != " " else ""
        opening_quote = (spaces if self.skip_initial_space else "") + (quote or "(?!)")
        doubled_quote = f"|{quote}{quote}" if self.double_quote else ""
        quoted_text = f"(?:[^{quote}{escape}]++{doubled_quote}{escaped})*+" if quote else ""
        cell = f"(?:{opening_quote}{quoted_text}{quote}{spaces}|(?!{opening_quote}){unquoted_cell})"
        leading_cells = f"(?:{cell}{delimiter}){{0,{MAX_COLUMNS - 1}}}+"
        patterns = (
            leading_cells + cell + LINE_END,
            f"{leading_cells}({opening_quote}{quoted_text})?",
            cell + delimiter,
        )
        return RecordPatterns(*(re.compile(pattern, re.S) for pattern in patterns))


def detect_delimiter(
    sample: str, dialect: Dialect, default_delimiter: str, name: str, header_number: int | None = None
) -> str:
    """Return the delimiter that makes the most regular table of `sample`.

    `header_number` is the header's row number if the spec gives it. The rows above it are then ignored.
    """
    candidates = [delimiter for delimiter in DELIMITERS if delimiter not in (dialect.quote, dialect.escape)]
    rows = {
        delimiter: _parse_sample(sample, replace(dialect, delimiter=delimiter), header_number or 1)
        for delimiter in candidates
    }
    if header_number and _is_one_column_with_delimiters(list(rows.values())):
        return _NO_DELIMITER
    scores = {
        delimiter: _score_regularity(
            rows[delimiter], allows_titles=not header_number and _allows_titles(delimiter, rows, default_delimiter)
        )
        for delimiter in candidates
    }
    best_delimiters = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not scores[best_delimiters[0]]:
        return default_delimiter
    if "\t" in best_delimiters:  # a cell rarely contains a tab
        return "\t"
    if (
        best_delimiters != [default_delimiter]
        and len(best_delimiters) == 1
        and _may_be_one_column(rows[best_delimiters[0]])
    ):
        best_delimiters.append(default_delimiter)
    if len(best_delimiters) > 1:
        choices = " or ".join(map(repr, best_delimiters))
        raise DataError(f"The delimiter of {name} could be {choices}. Set `delimiter`.", code="ambiguous-delimiter")
    return best_delimiters[0]


def _parse_sample(sample: str, dialect: Dialect, first_row_number: int) -> list[list[str]]:
    """Return the non-blank rows of `sample` from `first_row_number` on, with stripped cells."""
    reader = csv.reader(io.StringIO(sample, newline=""), **dialect.options)
    rows = ([cell.strip() for cell in row] for row in islice(reader, first_row_number - 1, None))
    return list(islice(filter(any, rows), _SAMPLE_ROWS))


def _count_titles(rows: list[list[str]]) -> int:
    return next((index for index, row in enumerate(rows) if len(row) > 1), len(rows))


def _is_mostly_split(rows: list[list[str]]) -> bool:
    return sum(len(row) > 1 for row in rows) > len(rows) / 2


def _is_one_column_with_delimiters(parsed_samples: list[list[list[str]]]) -> bool:
    """Return whether no delimiter splits the header, although one splits a value below it."""
    is_header_unsplit = all(rows and len(rows[0]) == 1 for rows in parsed_samples)
    return is_header_unsplit and any(any(row[1:]) for rows in parsed_samples for row in rows)


def _allows_titles(delimiter: str, parsed_samples: dict[str, list[list[str]]], default_delimiter: str) -> bool:
    """Return whether the first rows that `delimiter` does not split can be titles."""
    rows = parsed_samples[delimiter]
    title_count = _count_titles(rows)
    table = rows[title_count:]
    # A few commas in a list of names are not a table under a long title.
    if default_delimiter not in (",", delimiter) or title_count > _MAX_TITLE_ROWS:
        return False
    if not title_count or len(table) < 2 or not _is_mostly_split(table):
        return False
    # A row that another delimiter splits, as it does the rows below, is the header of a table with short rows.
    has_alternative = any(
        _count_titles(other_rows) < title_count and _is_mostly_split(other_rows[title_count:])
        for other_rows in parsed_samples.values()
    )
    return not has_alternative or is_probable_header(table[0], table[1:])


def _score_regularity(rows: list[list[str]], *, allows_titles: bool) -> float:
    """Return the share of `rows` that are as wide as the header, or 0 if they form no table."""
    title_count = _count_titles(rows)
    if title_count == len(rows) or (title_count and not allows_titles):
        return 0
    return sum(len(row) == len(rows[title_count]) for row in rows) / len(rows)


def _may_be_one_column(rows: list[list[str]]) -> bool:
    """Return whether `rows` may be a single column with a one-word header.

    One word above rows of text, such as 'tags' above 'a|b', is as likely a header as a title.
    """
    is_word = len(rows[0]) == 1 and " " not in rows[0][0]
    return is_word and len(rows[1]) > 1 and not is_probable_header(rows[1], rows[2:])
