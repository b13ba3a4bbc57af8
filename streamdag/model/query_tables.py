"""The tables that a SQL query names. Planning needs them, and a full SQL parser takes too long to import."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from streamdag.model.database_schemes import POSTGRESQL, SQLITE, DatabaseScheme

_STRING = r"'(?:[^']|'')*'"
_ESCAPED_STRING = r"'(?:[^'\\]|''|\\.)*'"
_QUOTED_NAME = r'"(?:[^"]|"")*"'
_TOKEN = r"(?s)\s+|--[^\n]*|(?P<comment>/\*)|(?P<string>{})|(?P<name>{})|(?P<word>[^\W\d][\w$]*)|(?P<symbol>\d+|.)"
_POSTGRESQL_TOKEN = _TOKEN.format(rf"[eE]{_ESCAPED_STRING}|{_STRING}|(?P<tag>\$\w*\$).*?(?P=tag)", _QUOTED_NAME)
_OTHER_QUOTED_NAME = rf"{_QUOTED_NAME}|`(?:[^`]|``)*`|\[[^\]]*\]"
_FROM_TERMINATORS = "except fetch for group having intersect limit offset order select union values where window"
# These read no table, and return the same values for the same arguments.
_TABLE_FUNCTIONS = "generate_series json_array_elements json_each json_tree jsonb_array_elements jsonb_each unnest"
_PURE_FUNCTIONS = """
    abs array_agg avg bool_and bool_or btrim cast ceil ceiling char char_length coalesce concat concat_ws count date
    date_part date_trunc datetime decimal dense_rank exp extract first_value floor greatest group_concat hex ifnull iif
    initcap instr json_extract julianday lag last_value lead least left length ln log lower lpad ltrim max md5 min mod
    ntile nullif numeric position power printf rank regexp_replace replace right round row_number rpad rtrim sign
    split_part sqrt strftime string_agg strpos substr substring sum time timestamp to_char to_date total trim trunc
    typeof unixepoch upper varchar
    cume_dist glob json json_agg json_array json_array_length json_build_array json_build_object json_group_array
    json_group_object json_object json_type json_valid jsonb_agg jsonb_build_array jsonb_build_object log10 nth_value
    percent_rank percentile_cont percentile_disc pow quote reverse stddev stddev_pop stddev_samp translate variance
"""
# The keywords that a parenthesis may follow.
_OPERATORS = """
    all and any array as between by case cube distinct else except exists filter from group having ilike in intersect is
    join lateral like limit materialized not offset on only or over rollup row select sets some then union using values
    when where
"""
_VOLATILE_WORDS = "current_date current_time current_timestamp current_user localtime localtimestamp tablesample"
_VOLATILE_STRINGS = ("now", "today", "tomorrow", "yesterday", "localtime")
_SQLITE_CLOCK_FUNCTIONS = ("date", "datetime", "julianday", "strftime", "time", "unixepoch")


class QueryTables(NamedTuple):
    names: tuple[str, ...]  # qualified as in the query; PostgreSQL's unquoted names are in lower case
    is_complete: bool = True  # false if the query is malformed, or selects from a function that may read tables
    is_certain: bool = True  # whether the result depends on `names` alone: on no unknown function, and not on the time


class _TokenType(Enum):
    WORD = auto()
    NAME = auto()  # a quoted identifier
    STRING = auto()
    SYMBOL = auto()
    GROUP = auto()  # a pair of parentheses


class _Token(NamedTuple):
    type: _TokenType
    text: str = ""
    children: tuple[_Token, ...] = ()

    @property
    def keyword(self) -> str:
        return self.text.lower() if self.type in (_TokenType.WORD, _TokenType.SYMBOL) else ""


_END = _Token(_TokenType.SYMBOL)


def find_query_tables(query: str, scheme: DatabaseScheme | None) -> QueryTables:
    """Return the tables and views that `query` names, without its common table expressions."""
    finder = _TableFinder(scheme)
    try:
        tokens = _group_tokens(_iter_tokens(query, scheme))
        finder.visit_tokens(tokens, frozenset())
        finder.is_complete &= _is_query(tokens) or (bool(tokens) and _is_query(tokens[0].children))
    except ValueError, IndexError, RecursionError:
        finder.is_complete = False
    return QueryTables(tuple(finder.names), finder.is_complete, finder.is_complete and finder.is_pure)


def _iter_tokens(query: str, scheme: DatabaseScheme | None) -> Iterator[_Token]:
    string = _ESCAPED_STRING if scheme and scheme.sqlglot_dialect == "mysql" else _STRING
    pattern = re.compile(_POSTGRESQL_TOKEN if scheme is POSTGRESQL else _TOKEN.format(string, _OTHER_QUOTED_NAME))
    position = 0
    while match := pattern.match(query, position):
        position = match.end()
        text = match[0]
        if match["comment"]:
            position = _find_comment_end(query, position, is_nested=scheme is POSTGRESQL)
        elif match["string"] or match["name"]:
            token_type = _TokenType.STRING if match["string"] else _TokenType.NAME
            yield _Token(token_type, text[1:-1].replace(text[-1] * 2, text[-1]))
        elif match["word"]:
            yield _Token(_TokenType.WORD, lower_ascii(text) if scheme is POSTGRESQL else text)
        elif match["symbol"]:
            yield _Token(_TokenType.SYMBOL, text)


def lower_ascii(name: str) -> str:
    """Return `name` as SQLite and PostgreSQL fold it: only its ASCII letters change."""
    return name.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _find_comment_end(query: str, position: int, *, is_nested: bool) -> int:
    depth = 1
    for match in re.compile(r"\*/|/\*" if is_nested else r"\*/").finditer(query, position):
        depth += 1 if match[0] == "/*" else -1
        if not depth:
            return match.end()
    return len(query)


def _group_tokens(tokens: Iterator[_Token]) -> tuple[_Token, ...]:
    stack: list[list[_Token]] = [[]]
    for token in tokens:
        if token.keyword == "(":
            stack.append([])
        elif token.keyword == ")":
            children = tuple(stack.pop())
            stack[-1].append(_Token(_TokenType.GROUP, children=children))
        else:
            stack[-1].append(token)
    [top_level] = stack
    return tuple(top_level)


def _is_query(tokens: tuple[_Token, ...]) -> bool:
    return any(token.keyword in ("select", "table", "values") for token in tokens)


def _get_token(tokens: tuple[_Token, ...], index: int) -> _Token:
    return tokens[index] if 0 <= index < len(tokens) else _END


class _TableFinder:
    def __init__(self, scheme: DatabaseScheme | None) -> None:
        self._scheme = scheme
        self._from_terminators = set(_FROM_TERMINATORS.split())
        self._pure_words = {*_PURE_FUNCTIONS.split(), *_TABLE_FUNCTIONS.split(), *_OPERATORS.split()}
        self._volatile_words = set(_VOLATILE_WORDS.split())
        self.names: dict[str, None] = {}
        self.is_complete = True
        self.is_pure = True

    def visit_tokens(self, tokens: tuple[_Token, ...], cte_names: frozenset[str], *, is_source: bool = False) -> None:
        """Visit a query or the content of parentheses. With `is_source`, these are an item of a FROM clause."""
        index = 0
        if _get_token(tokens, 0).keyword == "with":
            index, cte_names = self._visit_ctes(tokens, cte_names)
        is_query = _is_query(tokens)  # FROM also occurs in `extract(year from day)`
        is_in_from = expects_table = is_source and not is_query
        while index < len(tokens):
            token = tokens[index]
            previous = _get_token(tokens, index - 1).keyword
            keyword = "" if previous in (".", "as") else token.keyword
            if token.type is _TokenType.GROUP:
                self.visit_tokens(token.children, cte_names, is_source=expects_table and previous != "in")
            elif expects_table and keyword not in ("lateral", "only"):
                index = self._visit_table(tokens, index, cte_names)
            else:
                self.is_pure &= self._is_pure(tokens, index)
            is_comparison = previous == "distinct" and _get_token(tokens, index - 2).keyword in ("is", "not")
            starts_from = keyword == "from" and is_query and not is_comparison
            is_in_from = starts_from or (is_in_from and keyword not in self._from_terminators)
            expects_table = (
                starts_from
                or keyword == "table"
                or (is_in_from and keyword in (",", "join", "straight_join"))
                or (expects_table and keyword in ("lateral", "only"))
                or (keyword == "in" and self._scheme is SQLITE)
            )
            index += 1

    def _visit_ctes(self, tokens: tuple[_Token, ...], cte_names: frozenset[str]) -> tuple[int, frozenset[str]]:
        """Visit the WITH clause that starts `tokens`. Return the index after it, and the names then in scope."""
        is_recursive = tokens[1].keyword == "recursive"
        index = 1 if is_recursive else 0
        definitions: list[tuple[str, tuple[_Token, ...]]] = []
        while not definitions or _get_token(tokens, index).keyword == ",":
            name = self._fold_name(tokens[index + 1].text)
            index += 2
            while tokens[index].type is not _TokenType.GROUP or tokens[index - 1].keyword not in ("as", "materialized"):
                index += 1
            definitions.append((name, tokens[index].children))
            index += 1
        all_names = cte_names.union(name for name, _ in definitions)
        for name, body in definitions:
            self.visit_tokens(body, all_names if is_recursive or self._scheme is SQLITE else cte_names)
            cte_names |= {name}
        return index, all_names

    def _visit_table(self, tokens: tuple[_Token, ...], index: int, cte_names: frozenset[str]) -> int:
        """Visit the qualified name that starts at `index`, and return the index of its last token."""
        parts = [tokens[index].text]
        while _get_token(tokens, index + 1).keyword == ".":
            index += 2
            parts.append(tokens[index].text)
        if _get_token(tokens, index + 1).type is _TokenType.GROUP or tokens[index].type is _TokenType.SYMBOL:
            self.is_complete &= parts[-1].lower() in _TABLE_FUNCTIONS.split()
        elif len(parts) > 1 or self._fold_name(parts[0]) not in cte_names:
            self.names[".".join(parts[-2:] if self._scheme is POSTGRESQL else parts)] = None
        return index

    def _is_pure(self, tokens: tuple[_Token, ...], index: int) -> bool:
        """Return false if the token at `index` depends on the time, or calls a function that is not known."""
        token = tokens[index]
        if token.type is _TokenType.STRING:
            return token.text.lower() not in _VOLATILE_STRINGS
        following = _get_token(tokens, index + 1)
        previous = _get_token(tokens, index - 1).keyword
        if token.type is _TokenType.SYMBOL or following.type is not _TokenType.GROUP or previous == "as":
            return token.keyword not in self._volatile_words
        if token.keyword in _SQLITE_CLOCK_FUNCTIONS and len(following.children) <= int(token.keyword == "strftime"):
            return False  # the time defaults to 'now'
        return previous != "." and token.keyword in self._pure_words

    def _fold_name(self, name: str) -> str:
        return name if self._scheme is POSTGRESQL else lower_ascii(name)
