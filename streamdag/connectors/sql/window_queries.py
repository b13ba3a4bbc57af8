"""Comparing a column with a window's bound as an instant, in SQLite and PostgreSQL.

A time with no offset is in UTC. A date is compared with the bound's date in the schedule's time zone.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

_COLLATION = "streamdag_instant"
_DATE_LENGTH = len("2024-01-01")
_OFFSET_MARGIN = timedelta(days=2)  # more than the difference between any two offsets
_POSTGRESQL_TIMESTAMP_OID = 1114
_IDENTIFIER = r"""(?:\w+|"[^"]*"|`[^`]*`|\[[^]]*])"""
# A bound is a literal that is a whole operand of a comparison. The last alternatives skip other quotes and comments.
_TOKEN = re.compile(
    rf"""
    (?: (?:\b(?:where|and|or|on)\b\s*) (?P<column>{_IDENTIFIER}(?:\.{_IDENTIFIER})*) \s* (?P<operator>[<>]=?) \s*
      | (?: (?P<comparison>[<>=]|\bbetween|\band) | \( | \b(?:where|or|on|when|not) ) \s* )
    (?P<literal>'(?P<text>\d{{4}}-\d\d-\d\dT[\d:]{{8}}[+-][\d:]+)')
    (?!'|\s*(?:::|\|\||[+]|-(?!-)|collate\b|at\s+time\b))
    (?=\s*(?P<next_comparison>[<>=!]))?
    | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?\*/
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def adapt_window_bounds(connection: Any, query: str, window: Sequence[str]) -> str:
    """Return `query` with each comparison to a bound of `window` adapted to the database of `connection`."""
    if not (matches := list(_find_bounds(query, window))):
        return query
    driver_connection = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        driver_connection.create_collation(_COLLATION, _compare_times)
        return _replace_matches(query, matches, map(_format_sqlite_comparison, matches))
    if connection.dialect.driver == "psycopg":
        return _adapt_postgresql_query(driver_connection, query, matches)
    return query


def _find_bounds(query: str, window: Sequence[str]) -> Iterator[re.Match[str]]:
    bounds = list(map(datetime.fromisoformat, window))
    for match in _TOKEN.finditer(query):
        is_compared = match["operator"] or match["comparison"] or match["next_comparison"]
        if is_compared and _parse_instant(match["text"]) in bounds:
            yield match


def _replace_matches(query: str, matches: Sequence[re.Match[str]], replacements: Iterator[str]) -> str:
    for match, replacement in reversed(list(zip(matches, replacements, strict=True))):
        query = query[: match.start()] + replacement + query[match.end() :]
    return query


def _replace_literal(match: re.Match[str], literal: str) -> str:
    return match.string[match.start() : match.start("literal")] + literal


def _adapt_postgresql_query(connection: Any, query: str, matches: Sequence[re.Match[str]]) -> str:
    """Write in UTC each bound that the server reads as a `timestamp`, for which it ignores the offset."""
    parameters = (_replace_literal(match, f"${number}") for number, match in enumerate(matches, 1))
    statement = _replace_matches(query, matches, parameters)
    connection.execute(f"prepare streamdag_bounds as {statement}")
    [oids] = connection.execute(
        "select parameter_types::oid[] from pg_prepared_statements where name = 'streamdag_bounds'"
    ).fetchone()
    connection.execute("deallocate streamdag_bounds")
    literals = (
        f"'{_parse_instant(match['text'])}'" if oid == _POSTGRESQL_TIMESTAMP_OID else match["literal"]
        for match, oid in zip(matches, oids, strict=True)
    )
    return _replace_matches(query, matches, map(_replace_literal, matches, literals, strict=True))


def _format_sqlite_comparison(match: re.Match[str]) -> str:
    """A condition on a plain column is preceded by a wider one on its text, which can use the column's index."""
    comparison = f"{match[0]} collate {_COLLATION}"
    if not match["column"] or match["next_comparison"]:
        return comparison
    margin = -_OFFSET_MARGIN if match["operator"].startswith(">") else _OFFSET_MARGIN
    day = date.fromisoformat(match["text"][:_DATE_LENGTH]) + margin
    keyword_length = match.start("column") - match.start()
    wider_comparison = f"{match['column']} {match['operator']} '{day}'"
    return f"{comparison[:keyword_length]} {wider_comparison} and {comparison[keyword_length:]}"


def _compare_times(left: str, right: str) -> int:
    """Compare two ISO times as instants, or by their dates if one is a date. Other text is compared as text."""
    operands: tuple[Any, Any] = (left, right)
    if _DATE_LENGTH in (len(left), len(right)):
        operands = (left[:_DATE_LENGTH], right[:_DATE_LENGTH])
    elif all(instants := (_parse_instant(left), _parse_instant(right))):
        operands = instants
    return int(operands[0] > operands[1]) - int(operands[0] < operands[1])


def _parse_instant(text: str) -> datetime | None:
    try:
        value = datetime.fromisoformat(text)
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return None
