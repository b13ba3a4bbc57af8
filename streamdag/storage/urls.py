"""Parsing a URL into the parts that can contain credentials. Unlike `urlsplit`, it accepts an unescaped password."""

import re
from collections.abc import Callable
from typing import NamedTuple

HTTP_SCHEMES = ("http", "https")
OBJECT_STORE_SCHEMES = ("s3", "gs", "gcs", "az", "abfs", "abfss", "ftp", "sftp")
_QUERY_PARAMETER = r"(?<=[?&;])(?:(?P<name>[^=&;]*)=)?(?P<value>[^&;]*)"
# Outside the query, as in `/a.csv;session=1` and `#token=1&scope=2`.
_OTHER_PARAMETER = r"(?<=[;#&])(?P<name>[\w.-]+)=(?P<value>[^&;/]*)"
_PARAMETER_PATTERNS = {
    "host": _OTHER_PARAMETER,
    "path": _OTHER_PARAMETER,
    "query": _QUERY_PARAMETER,
    "fragment": _OTHER_PARAMETER,
}
_UNESCAPED_PASSWORD = r"[^/:@\[]*:(?!\d*[/?#])[^@]*?[/?#\[\]][^@]*@"


class Url(NamedTuple):
    """The parts of a URL, whose concatenation is the original text."""

    prefix: str  # the scheme and `://`
    userinfo: str  # with its `@`
    host: str
    path: str
    query: str  # with its `?`
    fragment: str  # with its `#`

    def __str__(self) -> str:
        return "".join(self)

    def list_parameters(self) -> list[tuple[str, str]]:
        """Return the names and values, still percent-encoded, that follow a `?`, `&`, `;` or `#`."""
        return [
            (match["name"] or "", match["value"])
            for part, pattern in _PARAMETER_PATTERNS.items()
            for match in re.finditer(pattern, getattr(self, part))
            if match["value"]
        ]

    def replace_parameter_values(self, convert_value: Callable[[str, str], str]) -> Url:
        """Return the URL with `convert_value(name, value)` in place of the value of each parameter."""

        def replace_value(match: re.Match[str]) -> str:
            return match[0].removesuffix(match["value"]) + convert_value(match["name"] or "", match["value"])

        patterns = _PARAMETER_PATTERNS.items()
        return self._replace(
            **{part: re.sub(pattern, replace_value, getattr(self, part)) for part, pattern in patterns}
        )


def parse_url(text: str) -> Url | None:
    """Return None unless `text` starts with a scheme and `://`."""
    if not (prefix_match := re.match(r"[A-Za-z][\w+.:-]*://", text)):
        return None
    prefix, remainder = prefix_match[0], text[prefix_match.end() :]
    scheme = prefix.removesuffix("://").lower()
    # A database driver parses everything up to the last @ as the password.
    is_greedy = scheme not in (*HTTP_SCHEMES, *OBJECT_STORE_SCHEMES) or has_unescaped_password(remainder)
    userinfo_match = re.match(r"(?s)[^/:]*:.*@|[^/]*@" if is_greedy else r"[^/?#]*@", remainder)
    userinfo = userinfo_match[0] if userinfo_match else ""
    location, hash_sign, fragment = remainder[len(userinfo) :].partition("#")
    base, question_mark, query = location.partition("?")
    if scheme in OBJECT_STORE_SCHEMES and "=" not in query:  # the ? of a glob
        base, question_mark, query = location, "", ""
    host, slash, path = base.partition("/")
    return Url(prefix, userinfo, host, slash + path, question_mark + query, hash_sign + fragment)


def has_unescaped_password(authority_and_path: str) -> bool:
    return bool(re.match(_UNESCAPED_PASSWORD, authority_and_path))


def strip_url(address: str) -> str:
    """Return `address` without the user, password and query of a URL: the form for messages and published files."""
    url = parse_url(address)
    return str(url._replace(userinfo="", query="")) if url else address
