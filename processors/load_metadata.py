from streamdag import Address, Package, SourceTraits, StepTraits, processor
from streamdag.sdk import StoredPackage


@processor(traits=StepTraits(source=SourceTraits()))
def load_metadata(package: Package, *, url: Address) -> None:
    """Copy the properties of a data package, other than its resources.

    url: The address of its `datapackage.json`, its directory or its zip file
    """
    package.descriptor.update(StoredPackage(url, package.context.sources).descriptor)
