"""Reading a project's specs in process."""

from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.variables import Instance
from support.project import step

NO_OP = step("update_package")


def depend_on(*upstream, steps=(NO_OP,), **keys):
    """Return the definition of a pipeline that depends on the pipelines `upstream`."""
    return {"dependencies": [{"pipeline": name} for name in upstream], "pipeline": list(steps), **keys}


def build_graph(project):
    return DependencyGraph(discover_pipelines(project.root, Instance()), {}, {})


def read_pipeline(project, *steps, **keys):
    """Write `steps` and `keys` as the pipeline ./p, and return it."""
    project.write_pipelines(p={"pipeline": list(steps), **keys})
    return build_graph(project).pipelines["./p"]


def list_error_codes(pipeline):
    return [error.code for error in pipeline.errors]


def assert_spec_error(errors, code, *values):
    """Assert that the only one of `errors` has `code`, and names each of `values`."""
    __tracebackhide__ = True
    assert [error.code for error in errors] == [code], errors
    for value in values:
        assert str(value) in errors[0].message, errors
