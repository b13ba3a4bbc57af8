"""The provider type `database`."""

import os
from pathlib import Path

from streamdag.connectors.sql.connection import resolve_database_url
from streamdag.metadata.base import BaseMetadataProvider
from streamdag.metadata.providers import ProviderSetup, validate_no_password
from streamdag.metadata.records import SettingsReader, parse_integer, parse_non_negative_number, parse_text
from streamdag.storage.addresses import expand_address
lazy from streamdag.metadata.database_provider import DatabaseProvider


def configure_provider(address: str, settings: SettingsReader, root: Path) -> ProviderSetup:
    options = settings.get_options({"warm_up_retries": parse_integer, "warm_up_delay": parse_non_negative_number})
    workspace_id = settings.require("workspace_id", parse_text)
    validate_no_password("database", address)

    def open_provider() -> BaseMetadataProvider:
        url = resolve_database_url(expand_address(address, os.environ), str(root))
        return DatabaseProvider(connection_string=url, workspace_id=workspace_id, **options)

    return ProviderSetup(open_provider)
