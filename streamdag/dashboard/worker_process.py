"""The main module of a worker process, which forks a child for each query.

Planning may fork and previews run polars, so neither can run in the multithreaded server. This process only imports
and forks. It reads requests from stdin, writes results to stdout, and exits at the end of stdin.
"""

import gc
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import Any

from streamdag.dashboard import overview, pipeline_details
from streamdag.dashboard.queries import ProjectReference, Query, QueryResult, QueryType
from streamdag.errors import NotFoundError, StreamdagError
from streamdag.planner.planner import Planner
from streamdag.process.channel import Channel, ChildExitedError
from streamdag.process.supervision import describe_exit_status, wait_for_exit
from streamdag.redaction import registry

_QUERY_HANDLERS: dict[QueryType, Callable[..., Any]] = {
    QueryType.OVERVIEW: overview.build_overview,
    QueryType.SPEC: pipeline_details.describe_spec,
    QueryType.WINDOWS: pipeline_details.describe_windows,
    QueryType.TABLES: pipeline_details.preview_tables,
    QueryType.DIFF: pipeline_details.compare_versions,
}


def main() -> None:
    channel = Channel.from_standard_streams()
    gc.freeze()
    for project_reference, query, temporary_directory, timeout in channel:
        # The child stays in this process group, so that the server kills both on a timeout.
        if not (pid := os.fork()):
            status = 1
            try:
                signal.alarm(timeout + 5)  # in case the server, which enforces the timeout, has exited
                tempfile.tempdir = temporary_directory
                channel.send_reply(_execute_query(project_reference, query))
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        if status := wait_for_exit(pid):
            channel.send_reply(
                QueryResult(error=ChildExitedError(f"The query's process {describe_exit_status(status)}."))
            )


def _execute_query(project_reference: ProjectReference, query: Query) -> QueryResult:
    try:
        planner = Planner(project_reference.open_project())
        arguments = list(query.arguments)
        for pipeline in planner.graph.pipelines.values():
            pipeline.register_secrets()
        if query.pipeline_id is not None:
            if query.pipeline_id not in planner.graph.pipelines:
                raise NotFoundError(f"There is no pipeline {query.pipeline_id}.", code="unknown-pipeline")
            arguments.insert(0, planner.graph.pipelines[query.pipeline_id])
        value = _QUERY_HANDLERS[query.query_type](planner, *arguments)
        return QueryResult(value, cpu_seconds=time.process_time(), secrets=registry.list_secrets())
    except StreamdagError as error:
        return QueryResult(error=error, secrets=registry.list_secrets())
    except OSError as error:
        return QueryResult(error=StreamdagError(str(error), code="io-error"))


if __name__ == "__main__":
    main()
