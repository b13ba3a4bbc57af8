from streamdag import Descriptor, Execution, Package, Selector, StepTraits, processor
from streamdag.sdk import update_descriptor


@processor(traits=StepTraits(execution=Execution.ROW_WISE))
def update_resource(package: Package, *, resources: Selector = None, metadata: Descriptor | None = None) -> None:
    """Set properties of resources.

    metadata: The properties. Foreign keys follow a resource that is renamed
    """
    for resource in package.select(resources, tables_only=False):
        update_descriptor(resource, metadata or {}, package.resources)
