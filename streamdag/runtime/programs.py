"""Execution of each type of `Program`."""

import copy
import linecache
import os
import sys
import types
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from streamdag.errors import StreamdagError
from streamdag.model.step_task import (
    CheckProgram,
    ExecProgram,
    FlowProgram,
    GatherProgram,
    ProcessorProgram,
    ReplayProgram,
    SinkProgram,
)
from streamdag.registry import ExtensionType, import_builtin
from streamdag.runtime.import_mode import apply_requested_import_mode
from streamdag.runtime.replay_step import run_replay_step
from streamdag.runtime.sink_step import run_sink_step
from streamdag.runtime.step_runtime import StepRuntime
from streamdag.sdk.context import StepContext
from streamdag.sdk.decorators import find_processor
from streamdag.sdk.package import call_processor
from streamdag.storage.addresses import is_remote_file
lazy from streamdag.checks.runner import run_check
lazy from streamdag.runtime.exec_step import run_exec_step
lazy from streamdag.runtime.gather_step import run_gather_step
lazy from streamdag.runtime.tracking.audit_hook import InputAuditor
lazy from streamdag.runtime.wrapper_relay import run_wrapped


def execute_task(runtime: StepRuntime) -> None:
    """Run the step with its inputs tracked. For user code this installs hooks that last as long as the process."""
    if runtime.task.wrapper:
        run_wrapped(runtime, runtime.task.wrapper)
        return
    _track_declared_inputs(runtime.context)
    is_exec_step = isinstance(runtime.task.program, ExecProgram)
    runtime.context.input_tracker.is_user_code = runtime.task.is_user_code or is_exec_step
    with _host_user_code(runtime.context) if runtime.task.is_user_code else nullcontext():
        run_program(runtime)


def run_program(runtime: StepRuntime) -> None:
    context = runtime.context
    match program := runtime.task.program:
        case ProcessorProgram():
            namespace = _load_namespace(context, program, "__main__")
            # A script that uses dpp's API has sent its stream by now.
            if not runtime.is_sent and (function := find_processor(namespace)):
                call_processor(context, function)
        case CheckProgram():
            run_check(context, program.request, _load_namespace(context, program.processor, "__check__"))
        case FlowProgram():
            import_builtin(ExtensionType.STEP_API, "dpp").run_flow(program.module)
        case ExecProgram():
            run_exec_step(context, program.command)
        case SinkProgram():
            run_sink_step(runtime, program)
        case ReplayProgram():
            run_replay_step(runtime, program)
        case GatherProgram():
            run_gather_step(runtime, program)


def _track_declared_inputs(context: StepContext) -> None:
    for address in context.task.declared_inputs:
        location = context.sources.resolve_location(address)
        if is_remote_file(location):
            context.sources.track_url(address)
        elif context.sources.is_malformed_variable(address) or not context.input_tracker.track_pattern(location):
            context.log_notice(f"No file matches {address!r} in the step's `inputs`.")
    if context.task.declared_inputs:
        context.input_tracker.declared = copy.deepcopy(context.input_tracker)


@contextmanager
def _host_user_code(context: StepContext) -> Iterator[None]:
    program = context.task.program
    program = program.processor if isinstance(program, CheckProgram) else program
    if isinstance(program, ProcessorProgram) and program.module is None and program.code is None:
        import_directory = str(program.script.parent)
    else:
        import_directory = os.getcwd()
    auditor = InputAuditor(context)
    # The pipeline's `environment` may have set PYTHONPATH after this interpreter started.
    python_path = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[: 0 if sys.flags.safe_path else 1] = [import_directory, *python_path]
    import_builtin(ExtensionType.STEP_API, "dpp").install()
    auditor.start()
    context.pause_input_tracking = auditor.pause
    context.collect_inputs = auditor.collect_inputs
    try:
        with apply_requested_import_mode():
            yield
    finally:  # a failed step's inputs are recorded too, and an unpublished one explains the failure
        auditor.finish()
        context.input_tracker.validate_reads()


def _load_namespace(context: StepContext, program: ProcessorProgram, module_name: str) -> dict[str, Any]:
    """Import a standard module, or execute a user's file as `python FILE` would, under `module_name`."""
    if program.module:
        return vars(import_module(program.module))
    script = str(program.script)
    module = sys.modules["__main__"] = sys.modules[module_name] = types.ModuleType(module_name)
    module.__file__ = script
    sys.argv = [script]
    if program.code is None:
        context.input_tracker.track_file(script)
    else:  # tracebacks read their source lines from this cache
        linecache.cache[script] = (len(program.code), None, program.code.splitlines(keepends=True), script)
    source = program.script.read_bytes() if program.code is None else program.code
    try:
        exec(compile(source, script, "exec", optimize=0), vars(module))  # keeps assertions under PYTHONOPTIMIZE
    except SystemExit as system_exit:
        if system_exit.code:
            raise StreamdagError(f"The step called exit({system_exit.code!r}).", code="user-code") from None
    return vars(module)
