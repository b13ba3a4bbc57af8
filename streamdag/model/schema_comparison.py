"""The comparison of two schemas, for diffs, checks and table loads."""

from collections.abc import Mapping
from typing import NamedTuple


class TypeChange[Type](NamedTuple):
    old: Type
    new: Type


class SchemaDifference[Type](NamedTuple):
    """The fields that differ, by name. `removed` is in the old schema's order; the others are in the new schema's."""

    added: Mapping[str, Type]
    removed: Mapping[str, Type]
    changed: Mapping[str, TypeChange[Type]]

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.changed)


def compare_schemas[Type](*, old: Mapping[str, Type], new: Mapping[str, Type]) -> SchemaDifference[Type]:
    """Compare two mappings from field names to types. The order of the fields is not a difference."""
    return SchemaDifference(
        added={name: new[name] for name in new if name not in old},
        removed={name: old[name] for name in old if name not in new},
        changed={name: TypeChange(old[name], new[name]) for name in new if name in old and old[name] != new[name]},
    )
