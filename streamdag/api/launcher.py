"""The process that runs pipelines for the Python API, because a caller that has used polars cannot fork.

It handles one `RunRequest`, sends events as notifications, and is interrupted when its stdin closes.
"""

import os
from contextlib import suppress

from streamdag.api.running import RunRequest
from streamdag.distributed.pool_selection import get_pool_class
from streamdag.executor.orchestrator import Orchestrator
from streamdag.model.events import RunResult
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.process.channel import Channel
from streamdag.process.supervision import interrupt_on_parent_exit
from streamdag.publish.journal import recover_project


def main() -> None:
    channel = Channel.from_standard_streams()

    def run_pipelines(request: RunRequest) -> list[tuple[RunResult, str | None]]:
        """Return the result of each pipeline, with the path of the package that it publishes."""
        interrupt_on_parent_exit(channel.read_fd)
        project = Project(request.root, request.instance, request.variables)
        recover_project(project)
        planner = Planner(project, request.definitions)
        orchestrator = Orchestrator(planner, request.options, channel.send, get_pool_class(request.is_distributed))
        return [
            (result, planner.upstream.get_package_path(result.pipeline))
            for result in orchestrator.run(request.selector)
        ]

    with suppress(KeyboardInterrupt, EOFError):
        channel.reply(run_pipelines, channel.receive())
    os._exit(0)  # unloading polars would take 5% of a small run


if __name__ == "__main__":
    main()
