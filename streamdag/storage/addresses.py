"""Parsing and expansion of addresses: paths, URLs, and paths inside a package. No function here reads a file."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import quote, unquote, unquote_plus, urljoin, urlsplit

from streamdag.errors import DataError, SpecError
from streamdag.model.database_schemes import find_database_scheme
from streamdag.storage import credentials
from streamdag.storage.input_tracker import digest_value
from streamdag.storage.urls import HTTP_SCHEMES, OBJECT_STORE_SCHEMES, has_unescaped_password, parse_url

DESCRIPTOR_FILE = "datapackage.json"
DEPENDENCY_PREFIX = "dependency://"
VARIABLE_PREFIX = "env://"
# References a variable in a URL or a header. Unlike for env://, state stores no digest of the value.
SECRET_PLACEHOLDER = re.compile(r"\{secret\.(\w+)\}")
# On a published resource: its URL was stripped of a query that may have had a secret, so it must not be fetched.
INCOMPLETE_URL = "streamdag:incompleteUrl"
_PASSWORD_PARAMETERS = ("password", "pwd")
# The replacement for a sensitive query value in the result of `redact_address`.
QUERY_DIGEST = re.compile(r"~~[0-9a-f]{8}")


def is_http_url(location: str) -> bool:
    return _get_scheme(location) in HTTP_SCHEMES


def is_remote_file(location: str) -> bool:
    """Return whether `location` is the URL of a file on an HTTP server or in an object store."""
    return is_http_url(location) or _get_scheme(location) in OBJECT_STORE_SCHEMES


def is_database_url(location: str) -> bool:
    return find_database_scheme(location) is not None


def is_plugin_url(location: str) -> bool:
    """Return whether `location` is a URL with a scheme that only a plugin can support."""
    is_reference = location.startswith(("file://", VARIABLE_PREFIX, DEPENDENCY_PREFIX))
    return bool(parse_url(location)) and not (is_reference or is_remote_file(location) or is_database_url(location))


def get_sqlite_path(location: str) -> str | None:
    match = re.fullmatch(r"sqlite(?:\+\w+)?:///(?!:memory:)([^?]+).*", location)
    return match and match[1]


def _get_scheme(location: str) -> str:
    return location.partition("://")[0].lower() if "://" in location else ""


def redact_address(address: str) -> str:
    """Return `address` without its user and password, and with a digest for each sensitive value in its query.

    This is the form that state stores: addresses that differ only in such a value stay distinct. It is idempotent.
    """

    def redact_value(name: str, value: str) -> str:
        if name.lower().endswith(_PASSWORD_PARAMETERS):
            return ""
        if QUERY_DIGEST.fullmatch(value) or SECRET_PLACEHOLDER.search(value):
            return value
        return digest_query_value(value) if credentials.is_sensitive_parameter(name, unquote_plus(value)) else value

    url = parse_url(address)
    return str(url._replace(userinfo="").replace_parameter_values(redact_value)) if url else address


def digest_query_value(value: str) -> str:
    return f"~~{digest_value(value)[:8]}"


def has_password(address: str) -> bool:
    """Return whether `address` contains a literal password, rather than a `{secret.NAME}` placeholder."""
    if not (url := parse_url(address)):
        return False
    passwords = [value for name, value in url.list_parameters() if name.lower().endswith(_PASSWORD_PARAMETERS)]
    passwords.append(url.userinfo.removesuffix("@").partition(":")[2])
    return any(password and not SECRET_PLACEHOLDER.fullmatch(password) for password in passwords)


def has_credentials(address: str) -> bool:
    """Return whether `address` contains a literal user name or password."""
    url = parse_url(address)
    return bool(url and url.userinfo and not SECRET_PLACEHOLDER.search(url.userinfo)) or has_password(address)


def expand_address(address: str, environment: Mapping[str, str]) -> str:
    """Return the path or URL that `address` resolves to, and register its secrets for redaction.

    It resolves `env://NAME`, `{secret.NAME}` and `file://`.
    """
    if address.startswith(VARIABLE_PREFIX):
        name = address.removeprefix(VARIABLE_PREFIX)
        address = _get_variable(name, environment)
        credentials.register_address_variable(name, address)
    elif placeholder := SECRET_PLACEHOLDER.fullmatch(address):
        name = placeholder[1]
        address = _get_variable(name, environment)
        credentials.register_address_variable(name, address)
        if not (is_database_url(address) or is_remote_file(address) or is_plugin_url(address)):
            message = f"The variable {name} must contain a URL, such as postgresql://host/name."
            raise SpecError(message, code="invalid-url")
    elif "://" in address and not address.startswith(("file://", DEPENDENCY_PREFIX)):
        address = expand_secrets(address, environment, encode=partial(quote, safe=""))
    if url := parse_url(address):
        credentials.register_url(url)
    if _has_ambiguous_password(address):
        raise SpecError(
            "The password in a URL contains one of @ / ? # [ ], which must be escaped: %40 %2F %3F %23 %5B %5D.",
            code="invalid-url",
        )
    return unquote(address.removeprefix("file://")) if address.startswith("file://") else address


def expand_secrets(text: str, environment: Mapping[str, str], encode: Callable[[str], str] = str) -> str:
    """Replace each `{secret.NAME}` in `text` with `encode(value)`, and register the value for redaction."""

    def expand_secret(match: re.Match[str]) -> str:
        value = _get_variable(match[1], environment)
        credentials.register_credential(value, variable=match[1], public_text=SECRET_PLACEHOLDER.sub(" ", text))
        return encode(value)

    return SECRET_PLACEHOLDER.sub(expand_secret, text)


def _get_variable(name: str, environment: Mapping[str, str]) -> str:
    if name not in environment:
        raise SpecError(f"The environment variable {name} is not set.", code="missing-variable")
    return environment[name]


def _has_ambiguous_password(address: str) -> bool:
    """Part of such a password would be parsed as the host, and so be displayed or sent to a name server."""
    if is_database_url(address):
        return bool(re.match(r"[^:]*://[^/:]*:[^@]*@[^?]*@", address))
    return is_remote_file(address) and has_unescaped_password(address.partition("://")[2])


def split_zip_member(location: str) -> tuple[str, str]:
    """Split `data.zip#orders.csv` into the archive and the member. The member is '' for any other location."""
    match = re.fullmatch(r"(?is)(.*?\.zip(?:\?[^#]*)?)#(.*)", location)
    return (match[1], match[2]) if match else (location, "")


def resolve_package_path(location: str, part: str) -> str:
    """Return the location of the file `part` in the package whose directory, descriptor or zip is at `location`."""
    if not part:
        return location
    if is_http_url(part):
        return part
    archive, member = split_zip_member(location)
    if is_zip(archive):
        return f"{archive}#{os.path.normpath(os.path.join(os.path.dirname(member), part))}"
    if is_http_url(location):
        return urljoin(location if urlsplit(location).path.endswith((".json", "/")) else f"{location}/", part)
    return os.path.join(location if _is_directory(location) else os.path.dirname(location), part)


def is_zip(location: str) -> bool:
    return get_file_name(location).suffix.lower() == ".zip"


def _is_directory(path: str) -> bool:
    return os.path.isdir(path) or not (os.path.exists(path) or path.endswith(".json"))


def get_descriptor_path(location: str) -> str:
    """Return the descriptor's path relative to `location`, or '' if `location` is the descriptor itself."""
    if split_zip_member(location)[1]:
        return ""
    is_directory = not urlsplit(location).path.endswith(".json") if is_http_url(location) else _is_directory(location)
    return DESCRIPTOR_FILE if is_directory or is_zip(location) else ""


def get_file_name(location: str) -> PurePosixPath:
    """Return the last segment of a path or URL."""
    return PurePosixPath(PurePosixPath(unquote(urlsplit(location).path) if is_http_url(location) else location).name)


def validate_package_path(path: object, subject: str) -> str:
    """Return `path`, from a descriptor, if it stays inside the package. `subject` names its resource in the error."""
    if not isinstance(path, str) or re.search(r"^[/~]|^[\w+.-]+:/|(^|[/#\\])\.\.([/\\]|$)|\0", path):
        message = f"{subject} has the path {path!r}. It must be one relative path inside the package."
        raise DataError(message, code="unsafe-path")
    return path
