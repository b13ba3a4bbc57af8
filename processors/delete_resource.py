from streamdag import Execution, Package, Selector, StepTraits, processor
from streamdag.sdk import SpecError


@processor(traits=StepTraits(execution=Execution.ROW_WISE, fields_read=(), fields_written=()))
def delete_resource(package: Package, *, resources: Selector) -> None:
    """Remove resources, and the foreign keys that refer to them."""
    if resources is None:
        raise SpecError("`resources` must select the resources to delete; got null.", code="missing-parameter")
    for resource in package.select(resources, tables_only=False):
        package.remove(resource)
