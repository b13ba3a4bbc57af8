"""Running a processor outside a pipeline, as a project's tests and scripts do."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from streamdag.errors import SpecError, StreamdagError
from streamdag.model.config.diagnostics import Diagnostics
from streamdag.model.step_task import MemoryBudget, ProcessorProgram, RunScope, StepTask
from streamdag.model.table_loads import TableLoad
from streamdag.runtime.reports import Notice
from streamdag.sdk.workspace import DEFAULT_BATCH_BYTES
from streamdag.spec.signatures.reader import read_signature
from streamdag.storage.staging import FileMove, remove_staging_directories

_MEMORY_BYTES = 500_000_000


def create_standalone_task() -> StepTask:
    """Return the task of a step outside a run. Its temporary directory is removed when the process exits."""
    directory = Path(tempfile.mkdtemp(prefix="streamdag-"))
    atexit.register(remove_temporary_files, directory)
    budget = MemoryBudget(DEFAULT_BATCH_BYTES, _MEMORY_BYTES)
    return StepTask(RunScope(directory), budget, ProcessorProgram(Path("<standalone>")), is_user_code=True)


def remove_temporary_files(directory: Path) -> None:
    remove_staging_directories(directory)
    shutil.rmtree(directory, ignore_errors=True)


def log_notice(report: object) -> None:
    if isinstance(report, Notice):
        logging.getLogger("streamdag").warning(report.text)


def publish_files(moves: Iterable[FileMove], loads: Sequence[TableLoad]) -> None:
    if loads:
        message = f"The table {loads[0].table!r} can be written only by a pipeline. Run this step in one."
        raise StreamdagError(message, code="unsupported")
    for move in moves:
        move.apply()


def validate_parameters(script: Path, parameters: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Validate `parameters` against the signature of `script`. Return the converted values, and the unknown keys."""
    if (signature := read_signature(script)) is None:
        return dict(parameters), []
    diagnostics = Diagnostics()
    arguments = signature.parameters.validate(dict(parameters), ("parameters",), diagnostics)
    if diagnostics.errors:
        message = "\n".join(f"{script.stem}: {error.message}" for error in diagnostics.errors)
        raise SpecError(message, code=diagnostics.errors[0].code)
    return arguments, [key_path[1] for key_path in diagnostics.unknown_keys if len(key_path) == 2]
