"""Registering the secrets that a pipeline's definition contains or refers to."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streamdag.errors import StreamdagError
from streamdag.storage import credentials
from streamdag.storage.addresses import SECRET_PLACEHOLDER, VARIABLE_PREFIX, expand_address, expand_secrets
from streamdag.storage.urls import parse_url

_SOURCE_CODE_KEYS = ("code", "exec")
_EMBEDDED_URL = r"""[A-Za-z][\w+]*://[^\s'"{}$]+"""  # up to a quote or an interpolation


def register_definition_secrets(definition: Any) -> None:
    """Call this before `definition` is validated, because an error message may quote any value in it."""
    overrides = definition.get("environment") if isinstance(definition, dict) else None
    environment: Mapping[str, str] = os.environ
    if isinstance(overrides, dict):
        environment = {**os.environ, **{name: str(value) for name, value in overrides.items()}}
    _register_value(definition, None, environment)


def _register_value(value: Any, key: object, environment: Mapping[str, str]) -> None:
    if isinstance(value, str):
        _register_text(value, environment)
        if key == "http_headers":  # it is not a mapping, so validation quotes it
            credentials.register_headers({"authorization": value})
        for address in re.findall(_EMBEDDED_URL, value) if key in _SOURCE_CODE_KEYS else ():
            _register_text(address, environment)
    elif isinstance(value, dict):
        if key == "http_headers":
            credentials.register_headers(value)
        for item_key, item in value.items():
            _register_value(item, item_key, environment)
    elif isinstance(value, list):
        for item in value:
            _register_value(item, key, environment)


def _register_text(text: str, environment: Mapping[str, str]) -> None:
    if "://" not in text and not SECRET_PLACEHOLDER.search(text):
        return
    with suppress(StreamdagError):  # the step reports a variable that is not set
        expand_secrets(text, environment)
    if text.startswith(VARIABLE_PREFIX):
        with suppress(StreamdagError):
            expand_address(text, environment)
    elif url := parse_url(text):
        credentials.register_url(url, is_address=False)
