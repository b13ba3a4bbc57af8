"""A resource in the processor API: its descriptor, its rows and their lineage."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.field import Field, parse_schema_fields
from streamdag.columnar.rows import BatchBuilder, Row, iterate_rows
from streamdag.columnar.spool import Spool
from streamdag.errors import SpecError, format_suggestion
from streamdag.model.descriptor import Descriptor, resolve_name_case
from streamdag.model.frozen_mappings import thaw_mappings
from streamdag.model.increments import Increment
from streamdag.model.traces import FieldUse
from streamdag.sdk.context import StepContext
from streamdag.sdk.row_functions import apply_function
from streamdag.sdk.stored_tables import describe_stored_table
from streamdag.sdk.tracing import Derivation

Table = Batch | pl.DataFrame | pl.LazyFrame
# Rows, tables, or any mix of them.
Content = Table | Iterable[Mapping[str, Any] | Table]
# For lineage: a field of the resource itself, or another resource and one of its fields.
Origin = str | tuple["Resource", str]


class _SharedBatches:
    """Batches that are streamed to a single reader, and spooled to disk if there is more than one."""

    def __init__(self, content: Content, context: StepContext) -> None:
        items = [content] if isinstance(content, Table) else content
        self._batches: Iterable[Batch] | None = BatchBuilder(items, context.batch_bytes)
        self._spool_directory = context.run_directory
        self.reader_count = 1  # the next step, until the rows are replaced

    def read(self, resource_name: str) -> Iterable[Batch]:
        batches = self._batches
        if batches is None:
            raise SpecError(
                f"The rows of {resource_name!r} have already been consumed. "
                "Call `rows` or `batches` before the processor's function returns.",
                code="rows-consumed",
            )
        if isinstance(batches, Spool):
            return batches
        self._batches = Spool(batches, self._spool_directory) if self.reader_count > 1 else None
        return self._batches or batches


class Resource:
    """A resource's descriptor and its rows. The rows are read only after the processor's function has returned."""

    def __init__(
        self, context: StepContext, descriptor: Descriptor, content: Content = (), input_name: str | None = None
    ) -> None:
        """`input_name` is the resource's name in the trace, if it is part of the step's input."""
        self.descriptor = descriptor
        self.derivation = Derivation(input_name)
        self.is_unchanged = input_name is not None  # it has the input's rows
        self.increment: Increment | None = None  # set if it has only some of its source's rows
        self._context = context
        self._batches = _SharedBatches(content, context)

    @property
    def descriptor(self) -> Descriptor:
        return self._descriptor

    @descriptor.setter
    def descriptor(self, descriptor: Descriptor) -> None:
        self._descriptor: Descriptor = thaw_mappings(descriptor)

    @property
    def name(self) -> str:
        return str(self.descriptor["name"])

    @property
    def schema(self) -> Descriptor:
        if isinstance(self.descriptor["schema"], frozendict):
            thaw_mappings(self.descriptor)
        schema: Descriptor = self.descriptor["schema"]
        return schema

    @property
    def fields(self) -> dict[str, Field]:
        """The current fields by name. To change one, change `schema`."""
        return parse_schema_fields(self.schema)

    def get_field(self, name: str) -> Field:
        """Return the field `name`, or raise if it is not declared."""
        if name not in (fields := self.fields):
            raise SpecError(
                f"Resource {self.name!r} has no field {name!r}. {format_suggestion(name, fields)}", code="unknown-field"
            )
        return fields[name]

    def add_field(self, name: str, type: str = "string", **properties: Any) -> None:
        """Declare a field. It replaces any field with the same name."""
        fields = self.schema["fields"]
        index = next((index for index, field in enumerate(fields) if field["name"] == name), len(fields))
        fields[index : index + 1] = [{"name": name, "type": type, **properties}]

    def resolve_field_paths(self, paths: Iterable[str]) -> list[str]:
        """Return the fields that format placeholders such as `zip[0]` refer to. `#` is the row number, not a field."""
        names = (
            path if not re.search(r"[.\[#]", path) or path in self.fields else re.split(r"[.\[]", path)[0]
            for path in paths
        )
        return [name for name in names if name != "#" or name in self.fields]

    def replace(self, content: Content) -> None:
        """Send `content` instead of the current rows."""
        self._set_content(self._context.increments.watch_output(content) if self.increment else content)

    def _set_content(self, content: Content) -> None:
        self._batches.reader_count -= 1
        self._batches = _SharedBatches(content, self._context)
        self.is_unchanged = False

    def batches(self) -> Iterator[Batch]:
        """Return the current rows, bound to the current schema. They are still sent on, unless they are replaced."""
        return self._context.increments.watch_input(self.name, self._read_batches(), self.increment)

    def _read_batches(self) -> Iterator[Batch]:
        shared_batches = self._batches
        name = self.name
        shared_batches.reader_count += 1

        def read_batches() -> Iterator[Batch]:
            yield from shared_batches.read(name)

        return bind_batches(read_batches(), self.descriptor)

    def rows(self) -> Iterator[Row]:
        """Return the current rows, with values of their declared types."""
        return iterate_rows(self.batches(), typed=True)

    def map_batches(self, function: Callable[[Batch], Table | None]) -> None:
        """Replace each batch with the result of `function`. None drops the batch."""
        self._set_content(apply_function(function, self._read_batches()))

    def map_rows(self, function: Callable[[Row], Mapping[str, Any] | None]) -> None:
        """Replace each row with the result of `function`. None drops the row."""
        self._set_content(apply_function(function, iterate_rows(self._read_batches(), typed=True)))

    def read_output(self) -> Iterable[Batch]:
        """Return the batches for the next step. They can be read once."""
        return self._batches.read(self.name)

    def derive(
        self,
        fields: Mapping[str, Iterable[Origin]],
        *,
        copied: bool | Collection[str] = False,
        by: Iterable[Origin] = (),
    ) -> None:
        """Declare, for lineage, the origins of each of `fields`.

        `copied` means that the values of all or of the named fields are unchanged. The fields in `by` only select them.
        """
        derived = {}
        sources: dict[str, str | None] = {}
        selecting_uses = self._list_selecting_uses(by)
        for name, origins in fields.items():
            pairs = self._qualify_origins(origins)
            is_copied = copied if isinstance(copied, bool) else name in copied
            uses = [
                use
                for table, origin in pairs
                for use in table.derivation.list_uses(origin, "copied" if is_copied else "computed")
            ]
            others = dict.fromkeys(table.derivation for table, _ in pairs if table is not self)
            derived[name] = [*uses, *selecting_uses, *self.derivation.list_row_uses(others)]
            sources[name] = pairs[0][1] if is_copied and len(pairs) == 1 and pairs[0][0] is self else None
        self.derivation.derived |= derived
        if self.increment:
            unchanged = {name: name for name in self.increment.origins}
            self.increment = self.increment.copy_fields(self._context.increments.step, unchanged | sources)

    def choose_rows(self, by: Iterable[Origin]) -> None:
        """Declare, for lineage, that the fields in `by` determine the set of rows or their order."""
        self.derivation.rows += self._list_selecting_uses(by)
        if self.increment and not self._context.task.traits.spills:
            self.increment = self.increment.filter_rows(self._context.increments.step)

    def read_from(self, address: str, /, **options: Any) -> None:
        """Declare, for lineage, that the fields are the columns at `address`, which is read with `options`."""
        location = self._context.sources.resolve_location(address)
        self.derivation = Derivation(source=describe_stored_table(address, location, options))
        if options.get("origin_field"):
            self.derive({options["origin_field"]: ()})

    def _qualify_origins(self, origins: Iterable[Origin]) -> list[tuple[Resource, str]]:
        return [(self, origin) if isinstance(origin, str) else origin for origin in origins]

    def _list_selecting_uses(self, origins: Iterable[Origin]) -> list[FieldUse]:
        pairs = self._qualify_origins(origins)
        other_rows = {table: None for table, _ in pairs if table is not self}
        return [
            use for table, name in (*pairs, *other_rows.items()) for use in table.derivation.list_uses(name, "rows")
        ]


def resolve_field_name(resource: Resource, name: str) -> str:
    """Return the declared name of the field `name`, which may differ in letter case."""
    return resource.get_field(resolve_name_case(name, resource.fields)).name
