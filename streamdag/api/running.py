"""`streamdag.run`."""

import datetime
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from streamdag.api.outcomes import Outcome, Outcomes, RunFailed
from streamdag.errors import UsageError
from streamdag.executor.console import ConsoleReporter
from streamdag.model.options import FullRefresh, RunOptions, parse_memory_size, parse_stage_names
from streamdag.process.channel import ChildProcess
from streamdag.sdk.workspace import TemporaryWorkspace


class RunRequest(NamedTuple):
    root: Path
    instance: str | None
    variables: dict[str, Any]
    selector: str
    definitions: dict[str, Any]  # a spec that is in no file
    options: RunOptions
    is_distributed: bool


def run(
    pipelines: str | list[str] | Mapping[str, Any] = "dirty",
    *,
    root: str | os.PathLike[str] = ".",
    instance: str | None = None,
    vars: Mapping[str, Any] | None = None,
    dirty: bool = False,
    force: bool = False,
    full_refresh: bool = False,
    use_cache: bool = True,
    concurrency: int | None = None,
    distributed: bool = False,
    fuse: bool = False,
    stage: str | list[str] = "",
    memory: str = "1GB",
    since: str | datetime.date | None = None,
    until: str | datetime.date | None = None,
    verbose: bool = False,
    check: bool = True,
) -> Outcomes:
    """Run the pipelines that match a selector, or those of a spec given as a dict, as `streamdag run` does.

    The dict maps names to definitions, or is one definition. Unless `check` is false, a failure raises RunFailed.
    """
    if not os.path.isdir(root):
        raise UsageError(f"`root` must be a directory; got {root}.", code="invalid-argument")
    selector, definitions = _parse_pipelines(pipelines)
    if not selector:
        raise UsageError("`pipelines` must name at least one pipeline.", code="invalid-argument")
    if concurrency is not None and concurrency < 1:
        raise UsageError(f"`concurrency` must be at least 1; got {concurrency}.", code="invalid-argument")
    if distributed and definitions:
        raise UsageError("With `distributed`, `pipelines` must be a selector, not a dict.", code="invalid-argument")
    workspace = TemporaryWorkspace()
    options = RunOptions(
        dirty=dirty,
        force=force,
        full_refresh=FullRefresh.create() if full_refresh else None,
        use_cache=use_cache,
        concurrency=concurrency,
        memory=parse_memory_size(memory),
        stream_directory=workspace.path,
        since=None if since is None else str(since),
        until=None if until is None else str(until),
        stages=parse_stage_names(stage),
        fuse=fuse,
    )
    request = RunRequest(Path(root).resolve(), instance, dict(vars or {}), selector, definitions, options, distributed)
    _require_picklable(request)
    with closing(ChildProcess.spawn("streamdag's launcher", "streamdag.api.launcher")) as launcher:
        results = launcher.request(request, on_notification=ConsoleReporter(sys.stderr, verbose).show)
    outcomes = Outcomes(
        Outcome(result, package_path, options.get_stream_path(result.pipeline), workspace)
        for result, package_path in results
    )
    if check and not outcomes.success:
        raise RunFailed(outcomes)
    return outcomes


def _parse_pipelines(pipelines: str | list[str] | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the selector, and the definitions by name if `pipelines` is a spec."""
    if isinstance(pipelines, str):
        return pipelines, {}
    if isinstance(pipelines, list):
        return ",".join(pipelines), {}
    definitions = {"main": dict(pipelines)} if isinstance(pipelines.get("pipeline"), list) else dict(pipelines)
    return ",".join(f"./{name}" for name in definitions), definitions


def _require_picklable(request: RunRequest) -> None:
    try:
        pickle.dumps(request)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        message = f"A spec may contain only values that YAML can represent: {error}"
        raise UsageError(message, code="invalid-argument") from None
