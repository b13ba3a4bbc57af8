"""Tracking the database tables that steps read by their marks, in place of a whole database."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from streamdag.errors import StreamdagError
from streamdag.model.database_schemes import find_database_scheme
from streamdag.model.query_tables import find_query_tables
from streamdag.model.run_inputs import UrlInput
from streamdag.model.traits import DatasetRead
from streamdag.planner.project import Project
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import expand_address, get_sqlite_path, is_database_url
from streamdag.storage.input_tracker import InputTracker
from streamdag.storage.urls import strip_url
lazy from streamdag.connectors.sql.connection import resolve_database_url
lazy from streamdag.connectors.sql.table_versions import digest_tables

type _TableInput = tuple[UrlInput, str | None]  # with the path of a SQLite file


class TableInputs:
    """Create it before the steps start, so that a load during the run makes the pipeline dirty."""

    def __init__(self, project: Project, pipeline: Pipeline) -> None:
        self._project = project
        self._pipeline = pipeline
        self._inputs: dict[int, _TableInput] = {}  # by step index
        for index, step in enumerate(() if pipeline.windows else pipeline.steps):
            if step.traits.source and len(step.traits.datasets_read) == 1 and not (step.runs_user_code or step.inputs):
                with suppress(StreamdagError):  # the step reports an invalid address or a failed connection
                    if table_input := self._create_input(step.traits.datasets_read[0]):
                        self._inputs[index] = table_input
        # User code may read any table of a SQLite file, which the pipeline's own load then changes.
        self._target_inputs: list[_TableInput] = []
        if not pipeline.windows and any(step.runs_user_code for step in pipeline.steps):
            outputs = pipeline.datasets.outputs
            for address in {
                output.write.address for output in outputs if os.path.isfile(output.id.location) and output.id.table
            }:
                with suppress(StreamdagError):
                    self._target_inputs += filter(None, [self._create_input(DatasetRead(address))])

    def apply_to(self, trackers: Mapping[int, InputTracker]) -> dict[int, InputTracker]:
        """Return `trackers`, by step index, with each fingerprint in place of the database that the step tracked."""
        results = dict(trackers)
        for index in self._inputs.keys() & trackers.keys():
            results[index] = replace(_replace_database(trackers[index], *self._inputs[index]), unchecked=set())
        for url_input, path in self._target_inputs:
            for index, tracker in results.items():
                if tracker.is_user_code and path in tracker.files and path not in tracker.written:
                    results[index] = _replace_database(tracker, url_input, path)
        return results

    def _create_input(self, read: DatasetRead) -> _TableInput | None:
        pipeline = self._pipeline
        if not is_database_url(location := expand_address(read.address, pipeline.step_environment)):
            return None
        url = resolve_database_url(location, str(pipeline.directory))
        path = get_sqlite_path(url)
        tables = [read.table] if read.table else []
        if read.query and (query_tables := find_query_tables(read.query, find_database_scheme(url))).is_certain:
            tables = list(query_tables.names)
        writes_file = any(output.id.location == path for output in pipeline.datasets.outputs)
        writer_id = self._project.get_writer_id(pipeline.id) if writes_file else None
        if (tables or writer_id) and (fingerprint := digest_tables(url, tables, writer_id)):
            name = f"{', '.join(tables)} in {strip_url(read.address)}" if tables else strip_url(read.address)
            version = {"tables": tables, "writer": writer_id, "fingerprint": fingerprint}
            return UrlInput(read.address, "", name, version, is_table=True), path
        return None


def _replace_database(tracker: InputTracker, url_input: UrlInput, path: str | None) -> InputTracker:
    """Return `tracker` with `url_input` in place of the SQLite file at `path`."""
    database_files = (path, f"{path}-wal")
    return replace(
        tracker,
        files={name: value for name, value in tracker.files.items() if os.path.realpath(name) not in database_files},
        statuses={name: value for name, value in tracker.statuses.items() if name not in database_files},
        urls=[*tracker.urls, url_input],
    )
