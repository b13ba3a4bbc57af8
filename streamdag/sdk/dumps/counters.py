"""The row counts, sizes and hashes that a dump stores in a package's descriptor."""

from collections.abc import Mapping
from functools import reduce
from pathlib import PurePosixPath
from typing import Any

from streamdag.errors import SpecError
from streamdag.model.descriptor import Descriptor

COUNTER_PROPERTIES = {"rowcount": "count_of_rows", "bytes": "bytes", "hash": "hash"}


class PackageCounters:
    def __init__(self, property_names: Mapping[str, str | None]) -> None:
        """`property_names` is the parameter `counters`: the property of each counter, or None to omit it."""
        self._property_names = resolve_counter_properties(property_names)
        self.totals = {"rowcount": 0, "bytes": 0}
        self.counted_resources: set[str] = set()

    def add(self, resource: Descriptor, name: str, value: int) -> None:
        """Set the counter `name` of `resource`, and add `value` to the package's total."""
        self.counted_resources.add(resource["name"])
        self.totals[name] += value
        self.store(resource, "resource", name, value)

    def store(self, descriptor: Descriptor, scope: str, name: str, value: object) -> None:
        """Set a counter whose `scope` is `resource` or `datapackage`, and remove the value of an earlier dump."""
        descriptor.pop(COUNTER_PROPERTIES[name], None)
        set_nested_value(descriptor, self._property_names[f"{scope}_{name}"], value)


def resolve_counter_properties(overrides: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the property of every counter, by a key such as `resource_bytes`. Keys of `overrides` may use a hyphen."""
    return {
        f"{scope}_{name}": overrides.get(f"{scope}_{name}", overrides.get(f"{scope}-{name}", default_property))
        for scope in ("datapackage", "resource")
        for name, default_property in COUNTER_PROPERTIES.items()
    }


def add_digest_to_path(path: str, digest: str) -> str:
    """Return `path` with `digest` as the file's directory, as `add_filehash_to_path` requests."""
    return str(PurePosixPath(path).parent / digest / PurePosixPath(path).name)


def get_nested_value(descriptor: Descriptor, name: str | None, default: Any = None) -> Any:
    """Return the property at the dotted path `name`, or `default`."""
    *parent_keys, key = (name or "").split(".")
    return reduce(lambda mapping, parent_key: mapping.get(parent_key, {}), parent_keys, descriptor).get(key, default)


def set_nested_value(descriptor: Descriptor, name: str | None, value: object) -> None:
    """Set the property at the dotted path `name`, such as `stats.rows`. A `value` of None removes the property."""
    if name is None:
        return
    *parent_keys, key = name.split(".")
    parent = reduce(lambda mapping, parent_key: mapping.setdefault(parent_key, {}), parent_keys, descriptor)
    if not isinstance(parent, dict):
        message = f"The counter {name!r} cannot be stored, because {parent_keys[-1]!r} is not a mapping."
        raise SpecError(message, code="invalid-parameter")
    if value is None:
        parent.pop(key, None)
    else:
        parent[key] = value
