"""Importing modules once, before forking. The process that does so must never run polars, pyarrow or DuckDB work."""

import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from streamdag.model.step_task import EXEC_STEP, FLOW_STEP
from streamdag.registry import ExtensionType, import_builtin, list_extensions
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.step import Step
from streamdag.storage.addresses import VARIABLE_PREFIX, is_database_url

_MODULES_BY_STEP_TYPE = {FLOW_STEP: "dataflows", EXEC_STEP: "streamdag.runtime.exec_step"}
# Nearly every run imports these lazily, which each of its processes would otherwise repeat.
_COMMON_MODULES = (
    "streamdag.connectors.filesystem.destination",
    "streamdag.formats.readers.csv",
    "streamdag.formats.readers.tabulator",
    "streamdag.model.journal",
    "streamdag.publish.transactions",
    "streamdag.storage.archives",
)


def preload_modules(pipeline: Pipeline, *, may_run_user_code: bool) -> None:
    """Import what the steps of `pipeline` need. `may_run_user_code` covers every pipeline that this process forks."""
    gc.disable()  # imports create little garbage
    if not may_run_user_code:
        import_pyarrow_without_numpy()
    import_module("streamdag.executor.window_runner" if pipeline.window else "streamdag.executor.runner")
    if any(step.runs_user_code for step in pipeline.all_steps):
        import_module("streamdag.runtime.tracking.audit_hook")
        import_module("streamdag.runtime.tracking.syscall_observer")
    for step in pipeline.all_steps:
        with suppress(Exception):  # the step imports it again, and reports the error or the missing extra
            if module_name := step.processor.module:
                import_module(_MODULES_BY_STEP_TYPE.get(module_name, module_name))
            else:
                import_builtin(ExtensionType.STEP_API, "dpp").preload_modules()
    source_modules = [module_name for _, module_name in list_extensions(ExtensionType.SOURCE, with_plugins=False)]
    for module_name in (*_COMMON_MODULES, *source_modules):
        import_module(module_name)
    if pipeline.window:  # otherwise every window would import these again
        for module_name in _iter_deferred_modules(pipeline.all_steps):
            with suppress(ModuleNotFoundError):
                import_module(module_name)
    if pipeline.checks:
        import_module("streamdag.checks.runner")
    gc.freeze()  # so that the children's collectors do not copy the shared pages
    gc.enable()


def import_pyarrow_without_numpy() -> None:
    """Import pyarrow, and prevent it from importing numpy.

    Importing numpy takes longer than a small run, and only user code needs it.
    """
    if not {"numpy", "pyarrow"} & sys.modules.keys():
        sys.modules["numpy"] = None  # type: ignore[assignment]
        import_module("pyarrow")
        del sys.modules["numpy"]


def _iter_deferred_modules(steps: list[Step]) -> Iterator[str]:
    """Yield the modules that `steps` and their runner probably import during a run."""
    if any(step.traits.table_writes for step in steps):
        yield "streamdag.connectors.staging"
    if any(step.traits.spills for step in steps):
        yield "duckdb"
        yield "streamdag.compute.duckdb_engine"
    addresses = [read.address for step in steps for read in step.traits.datasets_read]
    addresses += [write.address for step in steps for write in step.traits.datasets_written]
    if any(is_database_url(address) or address.startswith(VARIABLE_PREFIX) for address in addresses):
        yield "streamdag.connectors.sql.sqlite"
        yield "streamdag.connectors.sql.batches"
        yield "streamdag.connectors.sql.reader"
