"""The tables that a pipeline reads through views. Only the database knows them, so a run records them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from streamdag.errors import StreamdagError
from streamdag.model.datasets import DatasetId
from streamdag.model.traits import DatasetRead
from streamdag.planner.catalog import PipelineCatalog
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import expand_address, is_database_url
lazy from streamdag.connectors.sql.connection import resolve_database_url
lazy from streamdag.connectors.sql.views import open_view_reader


def find_view_tables(catalog: PipelineCatalog, pipeline: Pipeline) -> tuple[DatasetId, ...]:
    """Return the tables behind the views that `pipeline` reads, with locations as state stores them."""
    tables: set[DatasetId] = set()
    for read in (read for step in pipeline.steps for read in step.traits.datasets_read if read.table or read.query):
        with suppress(StreamdagError, ValueError):  # the step reports an invalid address or a failed connection
            tables.update(_iter_view_tables(catalog, pipeline, read))
    to_relative = catalog.project.to_relative_path
    return tuple(replace(table, location=to_relative(table.location)) for table in sorted(tables))


def _iter_view_tables(catalog: PipelineCatalog, pipeline: Pipeline, read: DatasetRead) -> Iterator[DatasetId]:
    writers = catalog.graph.writers
    pending = [table for table in pipeline.datasets.identify_read(read) if not writers.find_writers(table)]
    location = expand_address(read.address, pipeline.step_environment)
    if not (pending and is_database_url(location) and writers.find_overlapping_writers(DatasetId(pending[0].location))):
        return
    if "://" not in pending[0].location and not os.path.exists(pending[0].location):
        return  # connecting would create the SQLite file
    visited = set(pending)
    with open_view_reader(resolve_database_url(location, str(pipeline.directory))) as read_view_query:
        while pending:
            if query := read_view_query(pending.pop().table):
                tables = set(pipeline.datasets.identify_read(DatasetRead(read.address, query=query))) - visited
                visited |= tables
                pending += tables
                yield from tables
