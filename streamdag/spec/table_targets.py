"""Resolving the address of a table write, which state stores without credentials, through the pipeline's spec."""

from dataclasses import replace

from streamdag.model.table_loads import TableLoad, TableTarget, TableWrite
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import expand_address, redact_address
lazy from streamdag.connectors.destination import get_table_destination


def redact_load(load: TableLoad, rows_path: str = "") -> TableLoad:
    """Return `load` as state stores it: without the credentials in its address, and with `rows_path`."""
    return replace(load, address=redact_address(load.address), rows_path=rows_path)


def resolve_table_target[Write: TableWrite](pipeline: Pipeline, write: Write) -> TableTarget[Write]:
    # An address that a step writes takes precedence, because another step may read the same database as another user.
    written_addresses = (output.address for step in pipeline.steps for output in step.traits.datasets_written)
    if address := next((address for address in written_addresses if redact_address(address) == write.address), None):
        location = expand_address(address, pipeline.step_environment)
    else:
        location = pipeline.resolve_stored_address(write.address)
    destination = get_table_destination(write.destination)
    return TableTarget(destination.resolve_location(location, str(pipeline.directory)), write)
