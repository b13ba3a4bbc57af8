"""Listing of metadata providers: the `*.metadata.*` files, and the entries under `metadata` in the settings."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from streamdag.errors import StreamdagError, format_list
from streamdag.metadata.base import BaseMetadataProvider
from streamdag.metadata.file_provider import DOCUMENT_SUFFIXES, MAX_FILE_BYTES, FileProvider
from streamdag.metadata.providers import ProviderSetup
from streamdag.metadata.records import Record, SettingError, SettingsReader, parse_text
from streamdag.model.config.diagnostics import KeyPath
from streamdag.registry import ExtensionType, list_extensions
from streamdag.spec.settings import SETTINGS_FILE
from streamdag.spec.yaml_file import YamlFile
from streamdag.state import DEFAULT_INSTANCE


class ProviderConfig(NamedTuple):
    """How to open a provider. Each use opens and closes it, as no connection may be open across a fork."""

    id: str  # of the pipeline that reports the provider's errors
    id_prefix: str  # of the pipelines' ids; also the directory of their relative paths
    open: Callable[[], BaseMetadataProvider]
    instance: str = DEFAULT_INSTANCE  # whose watermarks the provider stores


def list_providers(root: Path, files: list[tuple[str, str]], entries: list[Any]) -> Iterator[ProviderConfig]:
    """Yield a provider for each of the settings' `entries`, and then for each of `files` that no entry names."""
    settings_file = YamlFile(root / SETTINGS_FILE, SETTINGS_FILE)
    configured_paths: set[str] = set()
    for index, entry in enumerate(entries):
        record = Record(entry, partial(_format_entry_location, settings_file, index))
        with record.locate_errors():
            settings = SettingsReader(entry)
            key, address, module = _find_provider_type(settings)
            instance = settings.get("watermark_instance", parse_text) or DEFAULT_INSTANCE
            setup: ProviderSetup = module.configure_provider(address, settings, root)
            settings.reject_unknown_keys()
        configured_paths.update(map(os.path.realpath, setup.files))
        provider_id = f"./{SETTINGS_FILE}#{index + 1}" if index else f"./{SETTINGS_FILE}"
        yield ProviderConfig(provider_id, setup.id_prefix, partial(_open_provider, setup, record, key), instance)
    for prefix, name in files:
        path = root / prefix / name
        if os.path.realpath(path) not in configured_paths and not _is_unrelated_file(path):
            open_provider = partial(FileProvider, prefix.removeprefix("./") + name, root=root)
            yield ProviderConfig(prefix + name, prefix, open_provider)


def _find_provider_type(settings: SettingsReader) -> tuple[str, str, ModuleType]:
    """Return the key in `settings` that names a provider type, its value, and the type's module."""
    for with_plugins in (False, True):  # listing plugins is slow
        module_names = dict(list_extensions(ExtensionType.PROVIDER, with_plugins=with_plugins))
        if addresses := settings.get_options(dict.fromkeys(module_names, parse_text)):
            break
    if len(addresses) != 1:
        message = f"A provider must have exactly one of the keys {format_list(module_names)}."
        raise SettingError((), message, "conflicting-settings" if addresses else "missing-key")
    [(key, address)] = addresses.items()
    return key, address, import_module(module_names[key])


def _open_provider(setup: ProviderSetup, record: Record, key: str) -> BaseMetadataProvider:
    try:
        return setup.open()
    except StreamdagError as error:
        raise StreamdagError(f"{record.format_location((key,))}: {error}", code=error.code) from None


def _is_unrelated_file(path: Path) -> bool:
    """Other tools describe `x.csv` in `x.metadata.json`. Return False for an empty or unreadable file."""
    with suppress(OSError):
        if path.suffix in DOCUMENT_SUFFIXES and path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            content = path.read_bytes().replace(b"\0", b"").strip()  # the file may be UTF-16
            return bool(content) and not re.search(rb"(?i)dataflow|connection_?(s|name|id)", content)
    return False


def _format_entry_location(settings_file: YamlFile, index: int, key_path: KeyPath) -> str:
    return settings_file.describe_location(("metadata", index, *key_path))
