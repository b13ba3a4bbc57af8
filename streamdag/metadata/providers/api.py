"""The provider type `api`."""

import os
from pathlib import Path

from streamdag.metadata.api_client import APIClient
from streamdag.metadata.providers import ProviderSetup, validate_no_password
from streamdag.metadata.records import (
    SettingError,
    SettingsReader,
    parse_integer,
    parse_non_negative_number,
    parse_text,
)
from streamdag.storage.addresses import VARIABLE_PREFIX, expand_address

_OPTION_PARSERS = {
    **dict.fromkeys(("timeout", "retry_backoff"), parse_non_negative_number),
    **dict.fromkeys(("max_retries", "page_size", "max_workers"), parse_integer),
}


def configure_provider(address: str, settings: SettingsReader, root: Path) -> ProviderSetup:
    options = settings.get_options(_OPTION_PARSERS)
    workspace_id = settings.require("workspace_id", parse_text)
    validate_no_password("api", address)
    key_reference = settings.require("api_key", parse_text)
    if not key_reference.startswith(VARIABLE_PREFIX):
        message = "`api_key` must come from an environment variable. Use env://NAME."
        raise SettingError(("api_key",), message, "plaintext-secret")

    def open_provider() -> APIClient:
        base_url = expand_address(address, os.environ)
        api_key = expand_address(key_reference, os.environ)
        return APIClient(base_url=base_url, api_key=api_key, workspace_id=workspace_id, **options)

    return ProviderSetup(open_provider)
