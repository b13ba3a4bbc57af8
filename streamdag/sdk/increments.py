"""Following increments through one step, by its traits and by observing user code."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, repeat
from typing import Any, Protocol

import polars as pl

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.columnar.rows import BatchBuilder
from streamdag.columnar.spool import Spool
from streamdag.errors import SpecError, format_list, format_value
from streamdag.model.descriptor import Descriptor, resolve_name_case
from streamdag.model.identifiers import matches_name_pattern
from streamdag.model.increments import INVALID_INCREMENT, Increment
from streamdag.model.keys import parse_key_fields
from streamdag.model.step_results import LookupDigests
from streamdag.model.step_task import StepTask
from streamdag.model.traits import Execution
from streamdag.sdk.outputs import StepOutputs
lazy from streamdag.compute.duckdb_engine import DuckDBEngine
lazy from streamdag.compute.row_keys import TupleKey
lazy from streamdag.compute.row_sorting import sort_by_fields
lazy from streamdag.sdk.watermarks.row_digests import digest_rows

_COLLECTS_ROWS = "outputs rows after it has read all of its input"


class _StepServices(Protocol):
    """The members of `StepContext` that its `IncrementTracker` uses."""

    task: StepTask
    outputs: StepOutputs

    @property
    def engine(self) -> DuckDBEngine: ...

    @property
    def batch_bytes(self) -> int: ...

    def create_spool(self) -> Spool: ...


class IncrementTracker:
    """Derives the increments of a step's output from those of its input.

    Undeclared user code counts as row-wise if it outputs each row while it is still reading its input. A sort or an
    aggregate can output its last row only after the input has ended.
    """

    def __init__(self, context: _StepServices) -> None:
        self._context = context
        task = context.task
        self._traits = task.traits
        self.step = task.name if task.position is None else f"step {task.position + 1} ({task.name})"
        # One for each streamed resource. `Package` sets the outputs; with dpp's API they are matched by name.
        self.inputs: list[Increment | None] = []
        self.outputs: list[Increment | None] | None = None
        self.source: Increment | None = None  # the one that the step itself loads
        self.input_names: list[str] = []
        self._is_declared = task.traits.is_valid_on_increment or task.traits.grouping is not None
        self.is_observing = task.is_user_code and not self._is_declared
        self.watched: Increment | None = None
        self.watches_contents = False  # whether the contents that the step sends come directly from user code
        self._open_count = 0
        self._has_ended = False
        self._input_keys: Spool | None = None
        self._lookup_digests: dict[str, str] = {}

    def receive(
        self, increments: Sequence[Increment | None], resources: list[Descriptor], contents: list[Iterator[Batch]]
    ) -> list[Iterator[Batch]]:
        """Record the `increments` of the streamed `resources`, and return their `contents`."""
        self.inputs = list(increments) or [None] * len(resources)
        self.input_names = [resource["name"] for resource in resources]
        for index, (increment, resource) in enumerate(zip(increments, resources, strict=False)):
            if increment and (names := self._get_removed_order(increment, resource)):
                # The position of a row is all that will show which of a key's rows is the highest.
                contents[index] = sort_by_fields(bind_batches(contents[index], resource), names, self._context.engine)
                self.inputs[index] = replace(increment, row_order="ascending")
            if increment and (names := self._get_observed_keys(increment)):
                self._input_keys = self._input_keys or self._context.create_spool()
                contents[index] = _record_keys(bind_batches(contents[index], resource), names, self._input_keys)
        return contents

    def send(
        self, resources: list[Descriptor], contents: Iterable[Iterable[Any]]
    ) -> tuple[tuple[Increment | None, ...], Iterable[Iterable[Any]]]:
        """Return the increments of the streamed `resources` that the step sends, and their `contents`."""
        self._validate_source()
        if not any(increments := self.match_outputs(resources)):
            return (), contents
        # The runtime reports more contents than resources.
        return tuple(increments), map(
            self._validate_content,
            chain(increments, repeat(None)),
            chain(resources, repeat({})),
            contents,
            strict=False,
        )

    def match_outputs(self, resources: list[Descriptor]) -> list[Increment | None]:
        """Return the increment of each of the streamed `resources` that the step sends."""
        if self.outputs is None:
            inputs = dict(zip(self.input_names, self.inputs, strict=True))
            first = next(filter(None, self.inputs), None)
            increments = (inputs.get(resource["name"], first) for resource in resources)
            self.outputs = [
                increment and self.apply_traits(increment, resource, is_changed=True)
                for increment, resource in zip(increments, resources, strict=True)
            ]
        return self.outputs

    def apply_traits(
        self, increment: Increment, resource: Descriptor, *, is_changed: bool, derived: Collection[str] = ()
    ) -> Increment:
        """Return `increment` as the step sends it. The step has declared the origins of the fields in `derived`."""
        traits = self._traits
        sources: dict[str, str | None] = {name: name for name in _get_field_types(resource)}
        if is_changed and traits.applies_to(resource["name"]):
            if traits.execution is Execution.BLOCKING and not self._is_declared:
                increment = increment.require_all_rows(self.step, "is blocking, so it needs all rows")
            if not self._context.task.is_standard:
                increment = self._apply_declared_grouping(increment, resource["schema"])
                renames = {
                    new_name: name
                    for pattern, new_name in traits.fields_renamed.items()
                    for name in increment.origins
                    if matches_name_pattern(pattern, name)
                }
                changes = renames | dict.fromkeys(traits.fields_written or ())
                sources |= {name: changes[name] for name in sources if name in changes and name not in derived}
        return increment.copy_fields(self.step, sources)

    def _validate_content(self, increment: Increment | None, resource: Descriptor, content: Any) -> Any:
        """Return `content`, which raises at its end if user code has output a merge key that it did not receive."""
        if increment and self.watches_contents:
            content = self.watch_output(content)
        if not (increment and self._input_keys and (names := self._get_observed_keys(increment))):
            return content
        batches = bind_batches(BatchBuilder(content, self._context.batch_bytes), resource)
        return self._compare_keys(batches, names, self._input_keys)

    def _validate_source(self) -> None:
        source = self._traits.source
        if source and source.watermark_columns and not self.source:
            raise SpecError(
                f"{self.step} declares the `watermark` {format_list(source.watermark_columns)}, but does not apply it, "
                "so every run would load all rows again. Pass `watermark_columns` to `add_source_resource`.",
                code="invalid-traits",
            )

    def watch_input(self, name: str, batches: Iterator[Batch], increment: Increment | None) -> Iterator[Batch]:
        """Return `batches`, which user code is about to read."""
        if not increment:
            return self.record_lookup(name, batches) if self.is_observing and any(self.inputs) else batches
        if not self._context.task.is_user_code:
            return batches
        self.watched = increment
        return self._observe_input(batches) if self.is_observing else batches

    def record_lookup(self, name: str, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield the `batches` of the complete resource `name`, and report their digest, which ignores their order."""
        total = 0
        for batch in batches:
            if len(batch) and batch.columns:
                total += int(digest_rows(batch.columns).cast(pl.Int128).sum())
            yield batch
        self._lookup_digests[name] = f"{total:x}"
        self._context.outputs.result = LookupDigests(self._lookup_digests)

    def watch_output(self, content: Any) -> Any:
        """Return `content`, which user code derives from an increment."""
        is_table = isinstance(content, Batch | pl.DataFrame | pl.LazyFrame)
        return self._observe_output(content) if self.is_observing and not is_table else content

    def validate_not_collected(self) -> None:
        """Raise if the step has read an increment to its end, before it has output any of its changes."""
        if self._has_ended:
            self._reject(_COLLECTS_ROWS)

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Do not observe the readers and contents that are created inside this context manager."""
        was_observing, self.is_observing = self.is_observing, False
        yield
        self.is_observing = was_observing

    def _observe_input(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        is_open = False
        for batch in batches:
            if not is_open:
                is_open = True
                self._open_count += 1
            yield batch
        if is_open:
            self._open_count -= 1
        self._has_ended = True

    def _observe_output(self, items: Iterable[Any]) -> Iterator[Any]:
        initial_count = self._open_count
        for item in items:
            if self._has_ended and not self._open_count:
                self._reject(_COLLECTS_ROWS)
            yield item
        if self._open_count > initial_count and not self._has_ended:
            self._reject("stops before the end of its input")

    def _reject(self, reason: str) -> None:
        if not (self.watched and self.is_observing):
            return
        if name := self.watched.watermark:
            problem = f"but gets only the rows that are past the `watermark` of {name!r}. Remove the `watermark`"
        else:
            problem = "but gets the rows of one file at a time. Move it after the `split`"
        raise SpecError(
            f"{self.step.capitalize()} {reason}, {problem}; or, if its output for a row does not depend on other rows, "
            "set `row_wise: true` on the step.",
            code=INVALID_INCREMENT if name else "invalid-split",
        )

    def _apply_declared_grouping(self, increment: Increment, schema: Descriptor) -> Increment:
        if self._traits.spills:
            increment = replace(increment, row_order=None)
        if not (grouping := self._traits.grouping):
            return increment
        declared_keys = grouping.keys or parse_key_fields(schema.get("primaryKey") or []) or increment.origins
        keys, latest_by = (
            [resolve_name_case(name, increment.origins) for name in names]
            for names in (declared_keys, grouping.latest_by)
        )
        return increment.group_rows(self.step, keys, "row" if latest_by else "window", latest_by)

    def _get_removed_order(self, increment: Increment, resource: Descriptor) -> list[str]:
        """Return the watermark's fields, if the step removes one and a merge needs the rows in their order."""
        if increment.row_order or not (increment.rule and increment.rule.row_order):
            return []
        names = increment.get_order_fields(_get_field_types(resource))
        return names if self._traits.applies_to(resource["name"]) and any(map(self._traits.removes, names)) else []

    def _get_observed_keys(self, increment: Increment) -> list[str]:
        """Return the fields by which `increment` has whole groups, if the step may change them without declaring it."""
        if not self._context.task.is_user_code or self._traits.fields_written is not None:
            return []
        names = {origin: name for name, origin in increment.origins.items()}
        keys = sorted(increment.group_keys or ())
        return [names[origin] for origin in keys] if all(origin in names for origin in keys) else []

    def _compare_keys(self, batches: Iterable[Batch], names: list[str], input_keys: Spool) -> Iterator[Batch]:
        output_keys = self._context.create_spool()
        yield from _record_keys(batches, names, output_keys)
        for frame in self._context.engine.run_query(
            "select key from output anti join input using (key) limit 1",
            output=(batch.to_polars() for batch in output_keys),
            input=(batch.to_polars() for batch in input_keys),
        ):
            key = format_value(frame["key"][0].partition("\0")[0])
            raise SpecError(
                f"{self.step.capitalize()} changes the merge key {format_list(names)} to {key}, so the load with the "
                "`watermark` cannot read the other rows of that key. Declare the key in the `fields_written` of the "
                "step's traits, write it to a new field, or remove the `watermark`.",
                code=INVALID_INCREMENT,
            )


def _record_keys(batches: Iterable[Batch], names: list[str], spool: Spool) -> Iterator[Batch]:
    key = TupleKey(names)
    for batch in batches:
        keys = Batch.from_polars(pl.DataFrame({"key": key(batch, nulls_match=True).unique()}))
        yield from (batch for _ in spool.record_batches([keys]))


def _get_field_types(resource: Descriptor) -> dict[str, str]:
    return {field["name"]: field.get("type", "string") for field in resource["schema"]["fields"]}
