"""Detection of secret values. Each `register_` function adds those of one source to `streamdag.redaction`."""

import base64
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from streamdag.redaction import MASK, Secret, iterate_strings, registry
from streamdag.storage.urls import HTTP_SCHEMES, Url, parse_url

MIN_SECRET_LENGTH = 8
# Redacting a shorter word would mask the row numbers and the articles of every message.
_MIN_WORD_LENGTH = 3
_MIN_RANDOM_PASSWORD_LENGTH = 6
_MIN_NAMED_PARAMETER_LENGTH = 4
_MAX_COMMON_LENGTH = 12
_MIN_OPAQUE_LENGTH = 16
_CREDENTIAL_VARIABLE = r"(?i)token|password|secret|key"
_CREDENTIAL_PARAMETER = (
    r"(?i)token|secret|passw|pwd|credential|signature|authorization|cookie|(?:api|access|app)key"
    r"|(?:^|[^a-z])(?:key|keyid|sig|auth|pass|jwt|hmac|code|session)(?:$|[^a-z])"
)
_WORD = r"[^\W\dA-Z_]{1,12}|[A-Z]{1,12}|(?:[A-Z][^\W\dA-Z_]{1,12}){1,2}|\d{1,4}|"
_NUMBER_OR_TIMESTAMP = r"-?\d{1,13}(?:\.\d+)?|\d{4}-\d\d-\d\d[T ][\d:.+Z -]{5,21}"
# The `name=value` pairs of a libpq or ODBC connection string.
_CONNECTION_PARAMETER = r"""(\w+)\s*=\s*(?:'([^']*)'|"([^"]*)"|\{([^}]*)\}|([^\s;&]+))"""


def is_plain_text(value: str) -> bool:
    """Return whether `value` consists of words and short numbers, as opposed to a generated token."""
    return all(re.fullmatch(_WORD, word) for word in re.split(r"[\s_.,:/-]", value))


def is_common_value(value: str) -> bool:
    """Return whether `value` could occur in unrelated text, as `postgres`, `csv` and `customer_id` do."""
    return len(value) < _MIN_RANDOM_PASSWORD_LENGTH or (len(value) <= _MAX_COMMON_LENGTH and is_plain_text(value))


def is_opaque_token(value: str) -> bool:
    """Return whether `value` looks generated, unlike the key of a partition or the path of a key file."""
    return len(value) >= _MIN_OPAQUE_LENGTH and is_sensitive_parameter("", value) and not is_local_path(value)


def is_sensitive_parameter(name: str, value: str) -> bool:
    """Return whether a query parameter or header is a credential by its name, or has a value that looks generated."""
    if re.search(_CREDENTIAL_PARAMETER, name):
        return len(value) >= _MIN_NAMED_PARAMETER_LENGTH
    return len(value) >= MIN_SECRET_LENGTH and not (is_plain_text(value) or re.fullmatch(_NUMBER_OR_TIMESTAMP, value))


def has_credential_parameter(address: str) -> bool:
    """Return whether the query of `address`, which may be relative, has a literal value for a name such as `token`."""
    url = parse_url(address) or parse_url(f"https://host/{address}")
    parameters = url.list_parameters() if url else []
    return any(
        re.search(_CREDENTIAL_PARAMETER, name) and is_sensitive_parameter(name, value) and not _is_placeholder(value)
        for name, value in parameters
    )


def is_local_path(value: str) -> bool:
    """Return whether the value of an `env://` variable has the syntax of a path, which state has to record."""
    if "://" in value or re.search(r":.*@|(?i:password|pwd|token|secret|key)\s*=", value):
        return False
    has_path_syntax = re.search(r"^[/.~]|^[a-z_-]{3,}/|[/*]$|\.[A-Za-z*][\w*]{0,7}$", value)
    return bool(has_path_syntax) or ("/" in value and is_plain_text(value))


def register_credential(value: str, *, variable: str | None = None, public_text: str = "") -> None:
    """Register a password or token, unless it is too short to recognize or is a word of `public_text`."""
    is_common = is_common_value(value)
    is_public = is_common and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", public_text)
    if len(value) < _MIN_WORD_LENGTH or is_public:
        return
    applies_to_metadata = not is_common or len(value) >= MIN_SECRET_LENGTH
    registry.add(Secret(value, is_common=is_common, applies_to_metadata=applies_to_metadata, variable=variable))
    if value != value.strip() or "\n" in value:  # a log has each line of a private key on its own
        for line in map(str.strip, value.splitlines()):
            if len(line) >= MIN_SECRET_LENGTH:
                registry.add(Secret(line, is_common=is_common_value(line)))


def register_variable(name: str, value: str) -> None:
    """Register the credentials in an environment variable that user code has read."""
    registry.read_values.add(value)
    if len(value) >= MIN_SECRET_LENGTH and re.search(_CREDENTIAL_VARIABLE, name):
        register_credential(value, variable=name)
    if "://" in value and (url := parse_url(value)):
        register_url(url, is_address=has_credential_parameter(value))
    elif re.search(r"(?i)(?:^|[\s;])(?:password|pwd)\s*=", value):
        _register_connection_string(value)


def register_environment(environment: Mapping[str, str]) -> None:
    """Register the credentials in every variable, for code whose reads cannot be observed."""
    for name, value in environment.items():
        register_variable(name, value)


def register_address_variable(name: str, value: str) -> None:
    """Register the value of `env://NAME`, which need not be a well-formed URL."""
    url = parse_url(value)
    # A bare word may name a directory. `AddressResolver` rejects one that does not, without quoting it.
    if is_local_path(value) or (not url and is_common_value(value)) or value.startswith(("file://", "dependency://")):
        return
    registry.add(Secret(value, f"env://{name}"))
    if url:
        register_url(url)
        # A webhook has its token in its path, and an HTTP library reports that without the host.
        for segment in url.path.split("/") if url.prefix.lower().removesuffix("://") in HTTP_SCHEMES else ():
            if len(segment) >= _MIN_OPAQUE_LENGTH and "." not in segment:
                _register_parameter("", unquote(segment))
        return
    register_credential(value.strip())
    _register_connection_string(value)
    if url := parse_url(re.sub(r"^\W*(?:[\w+]+:/+)?", "unknown://", value, count=1)):
        register_url(url, is_address=False)


def register_url(url: Url, *, is_address: bool = True) -> None:
    """Register the credentials of `url`. With `is_address`, a step fetches it, so its entire query is secret too."""
    user, _, password = url.userinfo.removesuffix("@").partition(":")
    public_text = f"{url.prefix} {user} {url.host} {url.path}"
    if password and not _is_placeholder(password):
        registry.add(Secret(f"://{url.userinfo}", "://"))
        registry.add(Secret(f":{password}@", f":{MASK}@"))
        for encoding in (password, unquote(password)):
            register_credential(encoding, public_text=public_text)
        register_credential(base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode())
    elif not password and is_sensitive_parameter("", user) and not _is_placeholder(user):
        register_credential(unquote(user))
    sensitive_count = 0
    for name, encoded_value in url.list_parameters():
        if is_sensitive_parameter(name, value := unquote_plus(encoded_value)) and not _is_placeholder(value):
            sensitive_count += 1
            for encoding in {encoded_value, unquote(encoded_value), value}:
                _register_parameter(name, encoding, is_address=is_address)
            if re.fullmatch(r"(?i)\w*(?:password|pwd)", name) and is_address:
                registry.add(Secret(f"{name}={encoded_value}", f"{name}={MASK}"))
            if name == "odbc_connect":
                _register_connection_string(value)
    if is_address and len(url.query) > 1 and not _is_placeholder(url.query):
        base = url.host + url.path
        registry.add(Secret(base + url.query, base, applies_to_metadata=bool(sensitive_count)))
        if sensitive_count and len(url.path) > 1:
            registry.add(Secret(url.path + url.query, url.path, applies_to_metadata=False))


def register_headers(headers: Mapping[str, object]) -> None:
    for name, raw_value in headers.items():
        if _is_placeholder(value := str(raw_value).strip()) or str(name).lower() in ("accept", "user-agent"):
            continue
        scheme, _, token = value.rpartition(" ")
        for part in (value, token, *re.findall(r"=([^;,=\s]+)", value)):
            if is_sensitive_parameter(str(name), part):
                _register_parameter(str(name), part)
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(token).decode().partition(":")
                register_credential(password, public_text=user)


def register_public_parameters(parameters: Mapping[str, object]) -> None:
    """Exempt the common values that occur in a step's parameters, in full or as a segment of a local path.

    If a password equals a table's name, redacting that name would damage it and reveal the password too.
    """
    for name, value in parameters.items():
        if name != "http_headers" and not re.search(r"(?i)token|secret|passw|pwd", str(name)):
            for text in iterate_strings(value):
                path_segments = re.split(r"[/.]", text) if is_local_path(text) and len(text.split()) == 1 else []
                registry.public_values.update(filter(is_common_value, [text, *path_segments]))


def _register_parameter(name: str, value: str, *, is_address: bool = True) -> None:
    """Register `value` as a secret if the parameter `name` is sensitive.

    An identifier in a query may recur in a title, so only a likely credential is redacted from metadata.
    """
    has_credential_name = bool(re.search(_CREDENTIAL_PARAMETER, name))
    is_opaque = len(value) >= _MIN_OPAQUE_LENGTH and not is_plain_text(value)
    is_common = is_common_value(value)
    if (is_common and len(value) < MIN_SECRET_LENGTH) or not is_sensitive_parameter(name, value):
        return
    if is_address:
        applies_to_metadata = is_opaque or (has_credential_name and len(value) > _MAX_COMMON_LENGTH)
        registry.add(Secret(value, is_common=is_common, applies_to_metadata=applies_to_metadata))
    elif not is_common and (has_credential_name or is_opaque):
        registry.add(Secret(value, applies_to_metadata=False))


def _register_connection_string(text: str) -> None:
    for name, *alternatives in re.findall(_CONNECTION_PARAMETER, text):
        if re.search(_CREDENTIAL_PARAMETER, name) and (value := "".join(alternatives)):
            registry.add(Secret(f"{name}={value}", f"{name}={MASK}", applies_to_metadata=False))
            register_credential(value, public_text=re.sub(rf"{name}\s*=\s*\S+", "", text))


def _is_placeholder(text: str) -> bool:
    """Return whether `text` refers to a variable, whose name may be shown."""
    return bool(re.search(r"\{secret\.\w+\}|\$\{[\w.-]+\}", text))
