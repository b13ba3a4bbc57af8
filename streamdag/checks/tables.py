"""The arguments `new` and `old` of a check."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import polars as pl

from streamdag.checks.versions.table import VersionTable, compare_table_schemas
from streamdag.columnar.frames import spill_to_lazy_frame
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.errors import SpecError, format_suggestion
from streamdag.model.descriptor import Descriptor


class Tables(Mapping[str, pl.LazyFrame]):
    """The tables of one version, by name. A table is read when it is first accessed."""

    def __init__(
        self,
        tables: dict[str, VersionTable],
        version_name: str,
        engine: DuckDBEngine,
        pause_input_tracking: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """`version_name` is `new` or `old`. The tables' own files must not be tracked as inputs of the check."""
        self.stored = tables
        self.engine = engine
        self._version_name = version_name
        self._pause_input_tracking = pause_input_tracking
        self._frames: dict[str, pl.LazyFrame] = {}

    def __getitem__(self, name: str) -> pl.LazyFrame:
        if name not in self._frames:
            table = self._get_table(name)
            with self._pause_input_tracking():
                directory = Path(tempfile.mkdtemp(dir=self.engine.directory))
                self._frames[name] = spill_to_lazy_frame(iter(table.read()), table.descriptor, directory)
        return self._frames[name]

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def schema(self, name: str) -> Descriptor:
        """Return the Table Schema of the table `name`, without reading rows."""
        return copy.deepcopy(dict(self._get_table(name).descriptor["schema"]))

    def row_count(self, name: str) -> int:
        """Return the row count of the table `name`. No rows are read if its descriptor has the count."""
        with self._pause_input_tracking():
            return self._get_table(name).row_count

    def list_missing_fields(self, field_names: Sequence[str], old: Tables) -> list[str]:
        """Return a failure for each of `field_names` that was removed since `old`, so a check cannot pass vacuously."""
        if not self.stored:
            return [f"The table {name} is missing." for name in old]
        failures = []
        for name, old_table in old.stored.items():
            removed = compare_table_schemas(old=old_table, new=self.stored.get(name)).removed
            for field_name in filter(removed.__contains__, field_names):
                if name in self:
                    failures.append(f"{name} no longer has {field_name!r}.")
                else:
                    failures.append(f"The table {name}, which had {field_name!r}, is missing.")
        return failures

    def select_fields(self, field_names: Sequence[str], old: Tables) -> dict[str, list[str]]:
        """Return the `field_names` that each table has, omitting tables with none. Empty `field_names` means all."""
        known = dict.fromkeys(name for side in (self, old) for table in side.stored.values() for name in table.fields)
        if unknown := [name for name in field_names if name not in known]:
            raise SpecError(
                f"No {self._version_name} table has a field {unknown[0]!r}. {format_suggestion(unknown[0], known)}",
                code="unknown-field",
            )
        selected = {
            table_name: [name for name in field_names or table.fields if name in table.fields]
            for table_name, table in self.stored.items()
        }
        return {table_name: names for table_name, names in selected.items() if names}

    def _get_table(self, name: str) -> VersionTable:
        if name not in self.stored:
            hint = format_suggestion(name, self.stored) if self.stored else "There are none before the first run."
            raise KeyError(f"There is no {self._version_name} table {name!r}. {hint}")
        return self.stored[name]
