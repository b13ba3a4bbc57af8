"""An index of the pipelines that write each dataset. Its ids are those of `PipelineDatasets.inputs` and `outputs`."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from glob import has_magic

from streamdag.model.datasets import DatasetId
from streamdag.model.table_loads import TableWrite
from streamdag.spec.datasets import compile_glob
from streamdag.spec.pipeline import Pipeline
from streamdag.storage.addresses import DESCRIPTOR_FILE

_LAKE_DATA_FILE = "part-0.parquet"  # a typical name


class DatasetWriters:
    def __init__(self, pipelines: Iterable[Pipeline], published: Mapping[str, Collection[DatasetId]]) -> None:
        """`published` has the datasets that each pipeline's last run wrote."""
        self._published = published
        self._writers: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by location and table
        self._package_writers: dict[str, list[Pipeline]] = defaultdict(list)  # by directory
        self._table_directories: set[str] = set()
        for pipeline in pipelines:
            dataset_ids = list(published.get(pipeline.id, ()))
            for output in pipeline.datasets.outputs:
                dataset_ids.append(output.id)
                if isinstance(output.write, TableWrite):
                    dataset_ids.append(output.quarantine_id)
                    if not output.id.table:
                        self._table_directories.add(output.id.location)
            for dataset_id in dataset_ids:
                self._writers[dataset_id.location][dataset_id.table].add(pipeline.id)
            for directory in pipeline.datasets.output_directories:
                self._package_writers[directory].append(pipeline)

    def find_writers(self, dataset_id: DatasetId) -> set[str]:
        """Return the pipelines that write the dataset itself. A package may be identified by its directory."""
        location = dataset_id.location
        tables = self._writers.get(location) or self._writers.get(f"{location}/{DESCRIPTOR_FILE}")
        return tables.get(dataset_id.table, set()) if tables else set()

    def find_overlapping_writers(self, dataset_id: DatasetId) -> set[str]:
        """Return the pipelines that write a database or a lake table that contains the dataset, or a table in it."""
        location = dataset_id.location
        if tables := self._writers.get(location):
            if dataset_id.table:
                return tables.get("", set())
            return {writer for table, writers in tables.items() if table for writer in writers}
        while self._table_directories and location != (location := os.path.dirname(location)):
            if location in self._table_directories:
                return self._writers[location][""]
        return set()

    def find_glob_writers(self, pattern: str) -> set[str]:
        """Return the pipelines that wrote a match of `pattern`, or whose first dump to a directory may create one."""
        segments = pattern.split("/")
        literal_count = next(index for index, segment in enumerate(segments) if has_magic(segment))
        prefix = "/".join([*segments[:literal_count], ""])
        locations = self._sorted_locations
        candidates = locations[bisect_left(locations, prefix) : bisect_left(locations, f"{prefix[:-1]}0")]  # "/" + 1
        if not candidates:
            return set()
        matches_file = compile_glob(pattern).match
        parents = ["/".join(segments[:count]) for count in range(literal_count + 1, len(segments))]
        parent_patterns = list(map(compile_glob, parents))
        writers: set[str] = set()
        for location in candidates:
            directory, name = os.path.split(location)
            if matches_file(location):
                writers.update(*self._writers[location].values())
            elif name == DESCRIPTOR_FILE and any(parent.match(directory) for parent in parent_patterns):
                descriptor = DatasetId(location)
                writers.update(
                    writer.id
                    for writer in self._package_writers.get(directory, ())
                    if descriptor not in self._published.get(writer.id, ())
                )
            elif location in self._table_directories and matches_file(os.path.join(location, _LAKE_DATA_FILE)):
                writers.update(self._writers[location][""])
        return writers

    def iter_possible_writers(self, path: str, reader: Pipeline) -> Iterator[str]:
        """Yield the pipelines that dump to the nearest directory above `path`, and whose next run may create it."""
        directory = path
        while directory != (directory := os.path.dirname(directory)):
            writers = self._package_writers.get(directory, [])
            if reader in writers:
                return
            for writer in writers:
                contains_spec = writer.directory.is_relative_to(directory)
                if not os.path.exists(path) or not (contains_spec or writer.id in self._published):
                    yield writer.id
            if writers:
                return

    @cached_property
    def _sorted_locations(self) -> list[str]:
        return sorted(self._writers)
