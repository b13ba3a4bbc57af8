"""streamdag's processor API: the package that a step modifies."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from streamdag.columnar.batch import Batch
from streamdag.errors import SpecError, StreamdagError, format_suggestion
from streamdag.model.descriptor import STREAMED_FROM, STREAMING, Descriptor
from streamdag.model.frozen_mappings import thaw_mappings
from streamdag.model.keys import Key, drop_keys
from streamdag.model.parameter_types import Selector
from streamdag.sdk.context import StepContext
from streamdag.sdk.resource import Content, Resource
from streamdag.sdk.selection import select_indexes


class Package:
    """What a step receives, modifies in place, and sends to the next step."""

    def __init__(self, context: StepContext, received: tuple[Descriptor, list[Any]] | None = None) -> None:
        """`received` is a descriptor and the rows of its streamed resources; by default, the step's input."""
        self.context = context
        descriptor, contents = received or context.stream.receive()
        self.descriptor: Descriptor = thaw_mappings(descriptor)
        self.stats: dict[str, Any] = {}
        input_names = iter(() if received else context.tracer.input_fields)
        self.resources = [
            Resource(context, resource, contents.pop(0) if resource.get(STREAMING) else (), next(input_names, None))
            for resource in self.descriptor["resources"]
        ]
        if not received:
            for resource, increment in zip(self.select(), context.increments.inputs, strict=True):
                resource.increment = increment
        self._end_actions: list[Callable[[], None]] = []

    def __getitem__(self, name: str) -> Resource:
        return self.select([name], tables_only=False)[0]

    def get_table(self, name: str) -> Resource:
        """Return the resource `name`, or raise if it has no rows."""
        if not (tables := self.select([name])):
            raise SpecError(
                f"Resource {name!r} has no rows. Add an earlier step that streams remote resources.",
                code="resource-not-streamed",
            )
        return tables[0]

    def select(self, selector: Selector = None, *, tables_only: bool = True) -> list[Resource]:
        """Return the resources that `selector` selects; with `tables_only`, only those that have rows."""
        names = [resource.name for resource in self.resources]
        resources = [self.resources[index] for index in select_indexes(selector, names)]
        if isinstance(selector, list):
            for name in sorted(set(selector).difference(names)):
                self.notice(f"There is no resource {name!r} to process. {format_suggestion(name, names)}")
        return [resource for resource in resources if resource.descriptor.get(STREAMING) or not tables_only]

    def add(self, name: str, fields: Mapping[str, str], content: Content) -> Resource:
        """Add a table. `fields` maps each field's name to its type."""
        schema = {"fields": [{"name": field, "type": field_type} for field, field_type in fields.items()]}
        return self.append({"name": name, "path": f"{name}.csv", "schema": schema, STREAMING: True}, content)

    def append(
        self, descriptor: Descriptor, content: Content | None = None, *, after: Resource | None = None
    ) -> Resource:
        """Add a resource with `descriptor`, at the end or directly after `after`."""
        # A table that user code adds after it has asked for the rows of an increment may be derived from them.
        increments = self.context.increments
        if increment := None if content is None else increments.watched:
            content = increments.watch_output(content)
        resource = Resource(self.context, descriptor, () if content is None else content)
        resource.increment = increment
        if content is not None:
            resource.descriptor.setdefault(STREAMING, True)
        self.resources.insert(self.resources.index(after) + 1 if after else len(self.resources), resource)
        return resource

    def remove(self, resource: Resource) -> None:
        """Remove `resource`, and the foreign keys that refer to it."""
        self.resources.remove(resource)
        resource.replace(())
        if all(other.name != resource.name for other in self.resources):
            self.drop_keys(lambda key: key.parent == resource.name, "its parent was removed")

    def drop_keys(self, is_invalid: Callable[[Key], bool], reason: str) -> None:
        """Remove each key for which `is_invalid` is true, and log a notice that ends with `reason`."""
        for key in drop_keys([resource.descriptor for resource in self.resources], is_invalid):
            self.notice(f"The {key} is dropped, because {reason}.")

    def notice(self, text: str) -> None:
        """Log a line that is shown even without --verbose."""
        self.context.log_notice(text)

    def at_end(self, function: Callable[[], None]) -> None:
        """Call `function` after the last row, before the stats are sent."""
        self._end_actions.append(function)

    def declare_lineage(self) -> None:
        """Declare that the step's calls of `derive` and `choose_rows` describe all its changes."""
        self.context.tracer.is_complete = True

    def sync_descriptor(self) -> Descriptor:
        """Update the descriptor's `resources` from `self.resources`, and return the descriptor."""
        descriptor: Descriptor = thaw_mappings(self.descriptor)
        descriptor["resources"] = [thaw_mappings(resource.descriptor) for resource in self.resources]
        self.descriptor = descriptor
        return descriptor

    def list_contents(self) -> Iterator[Iterable[Batch]]:
        """Return the batches of each streamed resource, for the next step. They can be read once."""
        return (resource.read_output() for resource in self.select())

    def run_end_actions(self) -> None:
        for action in self._end_actions:
            action()

    def send(self) -> None:
        def get_final_stats() -> dict[str, Any]:
            self.run_end_actions()
            finish_table_loads(self.context)
            return self.stats

        descriptor = self.sync_descriptor()
        self._record_lineage()
        self._record_increments()
        self.context.stream.send(descriptor, self.list_contents(), get_final_stats)

    def _record_increments(self) -> None:
        tracker = self.context.increments
        tables = self.select()
        if not all(table.is_unchanged for table in tables):
            tracker.validate_not_collected()
        tracker.outputs = [
            table.increment
            and tracker.apply_traits(
                table.increment, table.descriptor, is_changed=not table.is_unchanged, derived=table.derivation.derived
            )
            for table in tables
        ]

    def _record_lineage(self) -> None:
        tracer = self.context.tracer
        task = self.context.task
        if task.is_standard:
            tracer.is_complete = True
            for resource in self.select():
                # A table that a standard step adds without lineage is the source that its parameters describe.
                if STREAMED_FROM in resource.descriptor and not resource.derivation.build_change():
                    with suppress(StreamdagError):
                        resource.read_from(resource.descriptor[STREAMED_FROM], **task.parameters)
        elif not tracer.is_complete and task.traits.determines_lineage:
            tracer.is_complete = True
            for resource in self.resources:
                if (name := resource.derivation.input_name) and not resource.is_unchanged:
                    resource.derivation.apply_traits(tracer.input_fields[name], task.traits)
        tracer.derivations = [resource.derivation for resource in self.resources]
        tracer.unchanged_tables = [
            name for resource in self.resources if resource.is_unchanged and (name := resource.derivation.input_name)
        ]


def call_processor(context: StepContext, function: Callable[..., object]) -> None:
    """Call a `@processor` function on the step's input, and send the result."""
    package = Package(context)
    if function(package, **context.task.parameters) is not None:
        raise SpecError(
            "A @processor function changes the package in place: it may not return a value, yield, or be async. "
            "Pass the new rows to map_rows, map_batches or replace.",
            code="invalid-processor",
        )
    package.send()


def finish_table_loads(context: StepContext) -> None:
    """Validate the table loads that the step has staged against its overwrite policy, and record their lineage."""
    loads = context.outputs.loads
    rewritten = (load.resource for load in loads if load.is_overwrite and not load.is_quarantine)
    context.task.output.overwrite_policy.validate_table_rewrite(rewritten)
    for load in loads:
        context.tracer.record_load(load, context.sources.resolve_location(load.address))
