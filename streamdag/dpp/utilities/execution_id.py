"""`datapackage_pipelines.utilities.execution_id`."""

from uuid import uuid4


def gen_execution_id() -> str:
    return str(uuid4())
