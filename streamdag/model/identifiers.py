"""Table and field names in SQL queries and in name patterns."""

import re


def quote_identifier(name: str, schema: str | None = None) -> str:
    """Return `name` as a quoted SQL identifier, qualified by `schema` if that is given."""
    return (f"{quote_identifier(schema)}." if schema else "") + '"' + name.replace('"', '""') + '"'


def query_mentions_table(query: str, table: str) -> bool:
    return quote_identifier(table)[1:-1].casefold() in query.casefold()


def build_case_insensitive_pattern(name: str) -> str:
    """Return a regular expression that matches only `name`, ignoring case."""
    return f"(?i){re.escape(name)}"


def matches_name_pattern(pattern: str, name: str) -> bool:
    """Return whether `pattern` equals or fully matches `name`. An invalid pattern is reported by its step, not here."""
    try:
        return pattern == name or bool(re.fullmatch(pattern, name))
    except re.error:
        return False


def extract_pattern_name(pattern: str) -> str:
    """Invert `build_case_insensitive_pattern`, for messages. Any other `pattern` is returned unchanged."""
    name = re.sub(r"(?s)\\(.)", r"\1", pattern.removeprefix("(?i)"))
    return name if build_case_insensitive_pattern(name) == pattern else pattern


def join_qualified_name(*parts: str | None) -> str:
    return ".".join(filter(None, parts))
