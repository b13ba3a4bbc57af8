"""Running a check in the test's own process, on literal tables."""

from importlib import import_module

import polars as pl

from streamdag.checks.tables import Tables
from streamdag.checks.versions.table import VersionTable
from streamdag.columnar.batch import Batch
from streamdag.compute.duckdb_engine import DuckDBEngine
from streamdag.errors import CheckFailed
from streamdag.model.config.diagnostics import Diagnostics
from streamdag.registry import ExtensionType, list_extensions
from streamdag.spec.checks import read_check


def create_table(types, rows, primary_key=()):
    """Return a `VersionTable` of `rows`, each a tuple of strings or None. `types` maps field names to types."""
    frame = pl.DataFrame(rows, schema=dict.fromkeys(types, pl.String), orient="row")
    fields = [{"name": name, "type": field_type} for name, field_type in types.items()]
    descriptor = {"name": "t", "schema": {"fields": fields, "primaryKey": list(primary_key)}}
    return VersionTable(descriptor, lambda: map(Batch.from_polars, frame.iter_slices(7)), lambda: None)


def run_check(directory, definition, new, old):
    """Return the failure message of the check that a spec's `definition` describes, or None if it passes."""
    diagnostics = Diagnostics()
    check = read_check(definition, ("checks", 0), directory, directory, diagnostics)
    assert not diagnostics.errors
    module = import_module(dict(list_extensions(ExtensionType.CHECK))[check.step.name])
    engine = DuckDBEngine(directory, 200_000_000)
    try:
        module.check(Tables(new, "new", engine), Tables(old, "old", engine), **check.step.parameters)
    except CheckFailed as failure:
        return str(failure)
    return None
