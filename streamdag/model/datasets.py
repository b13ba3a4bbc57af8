"""The identity of a dataset: a file, a package, a SQL table, a lake table or a plugin's dataset."""

from dataclasses import dataclass

QUARANTINE_SUFFIX = "_rejected"  # of the name of a table of quarantined rows


@dataclass(frozen=True, order=True, slots=True)
class DatasetId:
    """Equal for every reader and writer of one dataset. `storage.dataset_ids.identify_dataset` normalizes one.

    `location` is a path, a `path#member` in a zip, or a URL with no user, password or query. A package is identified by
    its descriptor or its zip, and a lake table by its directory.
    """

    location: str
    table: str = ""  # if `location` holds several: folded as its database folds names, and without the default schema

    def __str__(self) -> str:
        return f"{self.location}#{self.table}" if self.table else self.location
