"""Staging and publishing table loads in the test's process, through the Destination contract."""

from streamdag.columnar.batch import Batch
from streamdag.columnar.column import Column
from streamdag.columnar.field import Field
from streamdag.connectors.destination import StagingContext, TransactionContext, get_table_destination
from streamdag.connectors.target_verification import LoadPolicy, TargetVerifier
from streamdag.model.load_marks import Writer
from streamdag.model.table_loads import TableTarget

WRITER = Writer("writer", "default", "", "./p")


def create_staging_context(directory):
    return StagingContext(directory, 1 << 20, "the target", lambda notice: None)


def stage_columns(target, fields, columns, directory):
    """Stage `columns`, a list of cells for each of the field descriptors `fields`, and return the load's target."""
    fields = {descriptor["name"]: Field(descriptor) for descriptor in fields}
    cells = {name: Column.from_python(list(column)) for name, column in zip(fields, columns, strict=True)}
    batch = Batch(cells, len(columns[0]), fields=fields)
    batch = batch.replace_columns({name: batch.get_cast_column(name) for name in fields})
    destination = get_table_destination(target.write.destination)
    batches = destination.stage_batches(target, list(fields.values()), [batch], create_staging_context(directory))
    assert next(batches) is batch
    try:
        next(batches)
    except StopIteration as stop:
        return TableTarget(target.location, stop.value)
    raise AssertionError("stage_batches yielded more batches than it received.")


def create_context(run_id="run", verifier=None, **context):
    """By default the load is forced, because there is no state."""
    return TransactionContext(
        run_id, verifier or TargetVerifier(writer=WRITER, policy=LoadPolicy(force=True)), **context
    )


def open_transactions(*targets, **context):
    return get_table_destination(targets[0].write.destination).open_transactions(targets, create_context(**context))


def publish_targets(*targets, **context):
    with open_transactions(*targets, **context) as transactions:
        for transaction in transactions:
            transaction.prepare()
        for transaction in transactions:
            transaction.commit()
