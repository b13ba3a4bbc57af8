"""Key sets for a step's resources, including those of parent tables that other pipelines publish."""

import os
from collections.abc import Iterator

from streamdag.columnar.batch import Batch, bind_batches
from streamdag.errors import DataError, SpecError, format_suggestion
from streamdag.model.descriptor import Descriptor, get_streamed_resources
from streamdag.model.keys import Key, drop_orphaned_keys, get_declared_keys, resolve_keys
from streamdag.sdk.context import StepContext
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.resolver import AddressResolver
from streamdag.validation.key_sets import KeySets
lazy from streamdag.formats.datapackage.stored_package import StoredPackage


def request_key_check(context: StepContext, resources: list[Descriptor]) -> KeySets:
    """Have the sink check the keys of `resources`. Pass each of their batches to the result's `spill_batch`."""
    for key in drop_orphaned_keys(resources):
        context.log_notice(f"The {key} is left out, as {key.parent!r} was not loaded whole.")
    key_sets = create_key_sets(context, resources)
    context.outputs.key_sets.append(key_sets)
    return key_sets


def create_key_sets(context: StepContext, resources: list[Descriptor], keys: list[Key] | None = None) -> KeySets:
    """Return the key sets for `keys`, by default all keys. Those of parents in other pipelines are already spilled."""
    external_keys = {key.parent: key for resource in resources for key in get_declared_keys(resource) if key.pipeline}
    parents = [_open_external_parent(context, key) for key in external_keys.values()]
    key_sets = KeySets(resolve_keys([*resources, *(parent for parent, _ in parents)], keys), context.run_directory)
    for parent, batches in parents:
        for batch in bind_batches(batches, parent):
            key_sets.spill_batch(batch)
    return key_sets


def _open_external_parent(context: StepContext, key: Key) -> tuple[Descriptor, Iterator[Batch]]:
    """Return the published table that `key` references, named `key.parent`, without its keys and constraints."""
    dependencies = context.task.run.dependencies
    if key.pipeline not in dependencies:
        raise SpecError(
            f"The {key} must be declared in the spec, in a step's `foreignKeys`, so that the planner can resolve it.",
            code="undeclared-foreign-key",
        )
    path = dependencies[key.pipeline]
    if not path or not os.path.exists(path):
        raise DataError(
            f"The {key} cannot be checked until {key.pipeline} has published a package.", code="parent-not-published"
        )
    # A separate tracker, because a tracked input would make the parent's pipeline run first.
    package = StoredPackage(os.path.relpath(path), AddressResolver(InputTracker(), context.run_directory, {}))
    tables = {table["name"]: table for table in get_streamed_resources(package.descriptor)}
    name = key.descriptor["reference"]["resource"]
    if name not in tables:
        raise SpecError(
            f"The {key} refers to no table that {key.pipeline} publishes. {format_suggestion(name, tables)}",
            code="unknown-resource",
        )
    schema = tables[name]["schema"]
    unconstrained_schema = {
        **schema,
        "fields": [{**field, "constraints": {}} for field in schema["fields"]],
        "primaryKey": [],
        "uniqueKeys": [],
        "foreignKeys": [],
    }
    batches = package.read_batches(tables[name], context.batch_bytes, context.create_spool)
    return {"name": key.parent, "schema": unconstrained_schema}, batches
