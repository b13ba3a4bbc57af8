"""The dumpers of dataflows, which write to their targets directly: their staging, and their overwrite policy."""

import functools
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from streamdag.model.overwrite_policy import OverwritePolicy
from streamdag.sdk.context import StepContext
from streamdag.storage.addresses import DESCRIPTOR_FILE
from streamdag.storage.package_files import read_package_files

# Attributes that are added to a dumper.
_CAN_BE_STAGED = "streamdag_can_be_staged"
_IS_STAGED = "streamdag_is_staged"
_ZIP_TARGET = "streamdag_zip_target"


def guard_flow_dumps() -> None:
    """Patch the dumpers of dataflows, if it is imported. Each is then staged, or else reports that it is not."""
    if not ((dataflows := sys.modules.get("dataflows")) and (context := StepContext.current)):
        return
    policy = context.task.output.overwrite_policy

    def start_dump(original: Callable[..., Any], dumper: Any) -> Any:
        if policy.is_restricted:
            _validate_dumper(dataflows, dumper, policy, context.task.parameters)
        if not hasattr(dumper, _CAN_BE_STAGED):
            _report_direct_write(context, dumper)
        return original(dumper)

    def write_package_file(original: Callable[..., Any], dumper: Any, source: str, path: str) -> Any:
        if not hasattr(dumper, _IS_STAGED):
            return original(dumper, source, path)
        return _stage_copy(context, source, os.path.join(dumper.out_path, path))

    def open_zip(original: Callable[..., Any], dumper: Any, out_file: str, **options: Any) -> None:
        """The constructor truncates its file, so it gets a temporary one."""
        original(dumper, os.path.join(tempfile.mkdtemp(dir=context.run_directory), "package.zip"), **options)
        setattr(dumper, _ZIP_TARGET, out_file)

    def close_zip(original: Callable[..., Any], dumper: Any) -> None:
        original(dumper)
        if hasattr(dumper, _IS_STAGED):
            _stage_copy(context, dumper.out_file.name, getattr(dumper, _ZIP_TARGET))
        elif hasattr(dumper, _ZIP_TARGET):
            shutil.copyfile(dumper.out_file.name, getattr(dumper, _ZIP_TARGET))

    _wrap_method(dataflows.processors.dumpers.dumper_base.DumperBase, "_process", start_dump)
    _wrap_method(dataflows.dump_to_path, "write_file_to_output", write_package_file)
    _wrap_method(dataflows.dump_to_zip, "__init__", open_zip)
    _wrap_method(dataflows.dump_to_zip, "finalize", close_zip)


def open_staged_stream(flow: Any) -> Any:
    """Return the data stream of `flow`, whose dumps to files are published with the run."""
    last_link = flow._chain()
    if not (context := StepContext.current):
        return last_link._process()
    dumpers = list(_iter_stageable_dumpers(sys.modules["dataflows"], last_link))
    for dumper, _ in dumpers:
        setattr(dumper, _CAN_BE_STAGED, True)
    stream = last_link._process()
    for dumper, may_be_read in dumpers:
        targets = _list_targets(dumper)
        if may_be_read and not _overwrites_foreign_file(context, targets):
            _report_direct_write(context, dumper)
            continue
        setattr(dumper, _IS_STAGED, True)
        for path in targets:
            context.outputs.supersede_file(path)
    return stream


def _iter_stageable_dumpers(dataflows: Any, link: Any) -> Iterator[tuple[Any, bool]]:
    """Yield each dumper up to `link`, except subclasses, and whether a later link may read its files."""
    may_be_read = False
    while isinstance(link, dataflows.DataStreamProcessor):
        may_be_read |= _may_read_files(dataflows, link)
        if type(link) is dataflows.dump_to_path or (type(link) is dataflows.dump_to_zip and hasattr(link, _ZIP_TARGET)):
            yield link, may_be_read
        link = link.source


def _overwrites_foreign_file(context: StepContext, targets: list[Path]) -> bool:
    """Return whether one of `targets` exists outside the package at the last of them. It may be a source."""
    with context.pause_input_tracking():
        package_paths = read_package_files(str(targets[-1])).paths
        return any(path.exists() and os.path.realpath(path) not in package_paths for path in targets)


def _report_direct_write(context: StepContext, dumper: Any) -> None:
    context.log_notice(
        f"The flow's {type(dumper).__name__} is not staged: it writes at once, even if the run then fails. "
        "A dump from `datapackage_pipelines.lib` is published with the run."
    )


def _may_read_files(dataflows: Any, link: Any) -> bool:
    """Return whether `link` runs user code after its last row."""
    if isinstance(link, dataflows.helpers.row_processor):
        return False
    implementation = getattr(link, "func", type(link))
    is_library_code = str(getattr(implementation, "__module__", "")).startswith(("dataflows.", "streamdag."))
    return not is_library_code or isinstance(link, dataflows.finalizer)


def _list_targets(dumper: Any) -> list[Path]:
    if hasattr(dumper, _ZIP_TARGET):
        return [Path(getattr(dumper, _ZIP_TARGET))]
    paths = [resource.source for resource in dumper.datapackage.resources if resource.name in dumper.file_formatters]
    return [Path(dumper.out_path, path) for path in (*paths, DESCRIPTOR_FILE)]


def _stage_copy(context: StepContext, source: str, target: str) -> str:
    """Stage a copy of `source` for `target`, and return `target`."""
    with context.pause_input_tracking():
        file = context.stage_file(Path(target))
        file.copy_from(source)
        context.outputs.moves.append(file.close())
    return target


def _validate_dumper(dataflows: Any, dumper: Any, policy: OverwritePolicy, parameters: Any) -> None:
    if isinstance(dumper, dataflows.dump_to_path):
        policy.validate_package_target(str(dumper.out_path))
    elif isinstance(dumper, dataflows.dump_to_zip):
        policy.validate_package_target(str(getattr(dumper, _ZIP_TARGET, dumper.out_file.name)))
    elif isinstance(dumper, dataflows.dump_to_sql):
        for resource_name, table in dumper.converted_resources.items():
            if table.get("mode", "rewrite") == "rewrite":
                policy.validate_table_rewrite([resource_name])
                policy.validate_window_target(table["table-name"])
    else:
        policy.validate_custom_dumper(dumper, parameters)


def _wrap_method(owner: type, method_name: str, wrapper: Callable[..., Any]) -> None:
    """Replace the method with `wrapper`, whose first argument is the original method."""
    original = inspect.unwrap(getattr(owner, method_name))  # so that a second call replaces the first

    @functools.wraps(original)
    def call_wrapper(*arguments: Any, **options: Any) -> Any:
        return wrapper(original, *arguments, **options)

    setattr(owner, method_name, call_wrapper)
