"""The provider type `file`."""

import os
from functools import partial
from pathlib import Path

from streamdag.metadata.file_provider import FileProvider
from streamdag.metadata.providers import ProviderSetup
from streamdag.metadata.records import SettingsReader, parse_text

_OPTION_PARSERS = dict.fromkeys(("connections_path", "schema_hints_path", "watermark_base_path"), parse_text)


def configure_provider(address: str, settings: SettingsReader, root: Path) -> ProviderSetup:
    options = settings.get_options(_OPTION_PARSERS)
    directory = os.path.relpath((root / address).parent, root)
    return ProviderSetup(
        partial(FileProvider, address, root=root, **options),
        id_prefix="./" if directory.startswith(".") else f"./{directory}/",
        files=tuple(root / path for path in (address, *options.values())),
    )
