"""The provider types that an entry under `metadata` in the project's settings can name.

A type is a module, named for its key in the entry, with `configure_provider(address, settings, root) -> ProviderSetup`.
`address` is the value of that key. The function consumes its own keys from `settings`, and opens no connection.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from streamdag.metadata.base import BaseMetadataProvider
from streamdag.metadata.records import SettingError
from streamdag.storage.addresses import has_password


class ProviderSetup(NamedTuple):
    open: Callable[[], BaseMetadataProvider]
    id_prefix: str = "./"  # of the pipelines' ids; also the directory of their relative paths
    files: tuple[Path, ...] = ()  # the files that it reads, which discovery must not read again


def validate_no_password(key: str, address: str) -> None:
    if has_password(address):
        message = f"The address in `{key}` contains a password. Put it in an environment variable, and use env://NAME."
        raise SettingError((key,), message, "plaintext-secret")
