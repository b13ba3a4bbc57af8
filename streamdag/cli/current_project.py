"""The project in the current directory, with the instance and the variables from the command line."""

from pathlib import Path

from streamdag.cli.options import get_instance_options
from streamdag.errors import UsageError
from streamdag.planner.planner import Planner
from streamdag.planner.project import Project
from streamdag.planner.selectors import select_pipelines
from streamdag.publish.journal import recover_project
from streamdag.spec.pipeline import Pipeline


def open_project() -> Project:
    options = get_instance_options()
    return Project(Path.cwd(), options.name, options.variables)


def open_recovered_project() -> Project:
    """Open the project, and complete any publication that a crash interrupted."""
    project = open_project()
    recover_project(project)
    return project


def create_planner() -> Planner:
    return Planner(open_recovered_project())


def select_one_pipeline(planner: Planner, selector: str) -> Pipeline:
    pipeline_ids = list(select_pipelines(selector, planner.graph))
    if len(pipeline_ids) != 1:
        message = f"The command requires exactly one pipeline; {selector} matches {len(pipeline_ids)}."
        raise UsageError(message, code="invalid-argument")
    return planner.graph.pipelines[pipeline_ids[0]]
