"""The Source contract: a dataset that a step can read as a table."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from streamdag.model.datasets import DatasetId
from streamdag.registry import ExtensionType, convert_plugin_errors, find_extension, list_extensions
from streamdag.storage.addresses import is_remote_file, redact_address
from streamdag.storage.dataset_ids import identify_dataset
from streamdag.storage.input_tracker import digest_value
from streamdag.storage.resolver import AddressResolver
lazy from streamdag.formats.table import ReadRequest, Table

# The only partition of a source that is not partitioned.
WHOLE_SOURCE = ""
_DEFAULT_SOURCE = "filesystem"


class Source(ABC):
    """An extension's module defines a subclass named `Source`. Planning imports it, so its imports should be lazy."""

    def __init__(self, address: str, options: Mapping[str, Any], resolver: AddressResolver) -> None:
        self.address = address
        self.options = options  # the step's parameters
        self.resolver = resolver
        self.location = resolver.resolve_location(address)  # with variables and secrets expanded
        self.name = resolver.get_display_name(address)  # for messages; it has no secret

    @classmethod
    def accepts(cls, location: str, options: Mapping[str, Any]) -> bool:
        """Return whether a built-in source reads `location`. A plugin's source is selected by URL scheme instead."""
        return False

    @classmethod
    def get_dataset_id(cls, location: str, table: str = "") -> DatasetId:
        """Return the id of `table` at `location`, which is an absolute path or a URL."""
        return identify_dataset(location, table, base_directory="/")

    def list_partitions(self) -> Sequence[str]:
        """Return the names of the parts that can be read independently, in the order of their rows."""
        return [WHOLE_SOURCE]

    def get_fingerprint(self, partition: str) -> Any:
        """Return a JSON value that changes whenever the rows of `partition` do, or None if there is none."""
        return None

    @abstractmethod
    def read_table(self, partition: str, request: ReadRequest) -> Table:
        """Return the rows of `partition`. The limit and the bounds in `request` are hints: the caller applies them."""

    def get_partition_version(self, partition: str) -> Any:
        """Return what a watermark stores to skip `partition` while it is unchanged, or None if it must be read.

        The partition's name has no query, and may be a variable's, so the version also identifies the location.
        """
        fingerprint = self.get_fingerprint(partition)
        return None if fingerprint is None else digest_value((redact_address(self.location), fingerprint))

    @classmethod
    def has_changed(cls, location: str, version: Mapping[str, Any]) -> bool:
        """Return whether the source at `location` no longer has the `version` that a run recorded."""
        return bool(_digest_fingerprints(cls, location, version["table"]) != version["fingerprint"])

    def get_partition_name(self, partition: str) -> str:
        """Return the name under which a watermark stores the fingerprint of `partition`."""
        return f"{self.name} {partition}".strip()

    def track_inputs(self) -> None:
        """Record the source's fingerprint as an input of the run. Without one, the step is uncheckable."""
        table = self.options.get("table")
        if digest := _digest_fingerprints(type(self), self.location, table):
            self.resolver.record_url(self.address, "", {"table": table, "fingerprint": digest})
        else:
            self.resolver.input_tracker.unchecked.add(f"read {self.name}, which has no fingerprint")


def find_source_class(location: str, options: Mapping[str, Any]) -> type[Source]:
    """Return the built-in source that accepts `location`, or else the plugin for its URL scheme, or else files."""
    builtin_modules = dict(list_extensions(ExtensionType.SOURCE, with_plugins=False))
    builtins: dict[str, type[Source]] = {name: import_module(module).Source for name, module in builtin_modules.items()}
    for source_class in builtins.values():
        if source_class.accepts(location, options):
            return source_class
    scheme, separator, _ = location.partition("://")
    may_be_plugin = separator and not is_remote_file(location) and scheme.lower() not in builtins
    plugin = find_extension(ExtensionType.SOURCE, scheme.lower()) if may_be_plugin else None
    return plugin.Source if plugin else builtins[_DEFAULT_SOURCE]


def create_source(address: str, options: Mapping[str, Any], resolver: AddressResolver) -> Source:
    return find_source_class(resolver.resolve_location(address), options)(address, options, resolver)


def has_source_changed(location: str, version: Mapping[str, Any]) -> bool:
    """Return whether the source at `location` no longer has the `version` that `Source.track_inputs` recorded."""
    source_class = find_source_class(location, {})
    with convert_plugin_errors(source_class.__module__):
        return source_class.has_changed(location, version)


def _digest_fingerprints(source_class: type[Source], location: str, table: str | None) -> str | None:
    # State stores no other option, as any may be secret. A run and a plan must pass the same ones.
    source = source_class(location, {"table": table} if table else {}, AddressResolver.create_untracked())
    fingerprints = {partition: source.get_fingerprint(partition) for partition in source.list_partitions()}
    return None if None in fingerprints.values() else digest_value(fingerprints)
