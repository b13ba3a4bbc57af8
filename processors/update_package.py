from typing import Any

from streamdag import Execution, Package, StepTraits, processor


@processor(traits=StepTraits(execution=Execution.ROW_WISE, fields_read=(), fields_written=()))
def update_package(package: Package, /, **properties: Any) -> None:
    """Set each parameter as a property of the package, such as its `name` or `title`. `resources` is ignored."""
    package.descriptor.update(properties)
