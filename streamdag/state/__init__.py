"""The records that streamdag stores between runs, and the stores that hold them."""

from pathlib import Path

from streamdag.errors import SpecError, format_list
from streamdag.registry import ExtensionType, find_extension, list_extension_names
from streamdag.state.store import Store
from streamdag.state.stores.sqlite import SqliteStore
from streamdag.storage.credentials import register_url
from streamdag.storage.urls import parse_url

DEFAULT_INSTANCE = "default"


def open_store(url: str | None, root: Path, project: str | None, instance: str = DEFAULT_INSTANCE) -> Store:
    """Open the store at `url`, or else the project's own SQLite file. In the former, `project` defaults to `root`."""
    if url is None:
        return SqliteStore(root / ".streamdag" / "state.db", "", instance)
    if parsed_url := parse_url(url):
        register_url(parsed_url)
    scheme, separator, _ = url.partition("://")
    extension = find_extension(ExtensionType.STORE, scheme) if separator else None
    if not extension:
        prefixes = format_list(f"{name}://" for name in list_extension_names(ExtensionType.STORE))
        raise SpecError(f"A state URL must start with one of {prefixes}.", code="invalid-state-url")
    store: Store = extension.open_store(url, root, project or str(root), instance)
    return store
