"""Access control: the level that a route requires, and the access that a request is granted."""

import base64
import hashlib
import hmac
import ipaddress
import os
import re
from collections.abc import Mapping
from enum import Enum, auto

from streamdag.errors import UsageError

USERNAME_VARIABLE = "DPP_BASIC_AUTH_USERNAME"
PASSWORD_VARIABLE = "DPP_BASIC_AUTH_PASSWORD"
_FORWARDING_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


class AccessLevel(Enum):
    """The minimum access that a route requires."""

    UNCHECKED = auto()  # any request, with any Host header
    PUBLIC = auto()  # no password is required
    RESTRICTED = auto()  # restricted or full access
    FULL = auto()


class AccessDecision(Enum):
    """The access that a request is granted, or the reason that it has none."""

    FULL = auto()
    RESTRICTED = auto()  # JSON responses pass through `response_filters`
    UNAUTHENTICATED = auto()
    UNTRUSTED_HOST = auto()


class AccessPolicy:
    def __init__(self, bind_address: str, environment: Mapping[str, str]) -> None:
        username = environment.get(USERNAME_VARIABLE)
        password = environment.get(PASSWORD_VARIABLE)
        if bool(username) != bool(password):
            message = f"Set both {USERNAME_VARIABLE} and {PASSWORD_VARIABLE}, or neither."
            raise UsageError(message, code="missing-variable")
        self._expected_digest = _digest_credentials(os.fsencode(f"{username}:{password}")) if password else None
        self._is_loopback = _is_loopback_address(bind_address)

    @property
    def restricts_all_requests(self) -> bool:
        return not (self._expected_digest or self._is_loopback)

    def authorize_request(self, headers: Mapping[str, str]) -> AccessDecision:
        if self._expected_digest:
            digest = _digest_credentials(_parse_basic_credentials(headers.get("authorization", "")))
            is_authenticated = hmac.compare_digest(digest, self._expected_digest)
            return AccessDecision.FULL if is_authenticated else AccessDecision.UNAUTHENTICATED
        if self._is_loopback and not _is_loopback_host(headers.get("host", "")):
            return AccessDecision.UNTRUSTED_HOST  # protects against DNS rebinding
        is_proxied = any(name in headers for name in _FORWARDING_HEADERS)
        return AccessDecision.FULL if self._is_loopback and not is_proxied else AccessDecision.RESTRICTED


def _digest_credentials(credentials: bytes) -> bytes:
    """Return a digest of fixed length, so that the time of a comparison does not reveal the password's length."""
    return hashlib.sha256(credentials).digest()


def _parse_basic_credentials(header: str) -> bytes:
    scheme, _, encoded = header.partition(" ")
    try:
        return base64.b64decode(encoded) if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def _is_loopback_host(host_header: str) -> bool:
    hostname = re.sub(r":\d+$", "", host_header).strip("[]").lower()
    return hostname == "localhost" or hostname.endswith(".localhost") or _is_loopback_address(hostname)


def _is_loopback_address(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
