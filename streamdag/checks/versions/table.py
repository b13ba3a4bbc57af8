"""One table of one version."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.model.descriptor import Descriptor
from streamdag.model.keys import parse_key_fields
from streamdag.model.schema_comparison import SchemaDifference, compare_schemas


@dataclass(frozen=True, eq=False)
class VersionTable:
    descriptor: Descriptor
    read: Callable[[], Iterable[Batch]]  # returns batches that are not yet bound to `descriptor`
    get_known_row_count: Callable[[], int | None]  # returns None if counting requires reading the rows
    # Foreign keys to other pipelines, which reading a package removes from `descriptor`.
    external_foreign_keys: Sequence[Descriptor] = ()

    @cached_property
    def fields(self) -> dict[str, Field]:
        return parse_schema_fields(self.descriptor["schema"])

    @property
    def field_types(self) -> dict[str, str]:
        return {name: field.type for name, field in self.fields.items()}

    @property
    def primary_key(self) -> tuple[str, ...]:
        return parse_key_fields(self.descriptor["schema"].get("primaryKey") or [])

    @cached_property
    def row_count(self) -> int:
        known_count = self.get_known_row_count()
        return sum(map(len, self.read())) if known_count is None else known_count

    def read_batches(self) -> Iterator[Batch]:
        return bind_batches(self.read(), self.descriptor)


def compare_table_schemas(*, old: VersionTable | None, new: VersionTable | None) -> SchemaDifference[str]:
    """Compare the field types, without reading rows. A table that is None has no fields."""
    return compare_schemas(old=old.field_types if old else {}, new=new.field_types if new else {})
