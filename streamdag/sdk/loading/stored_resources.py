"""Adding the resources of a stored data package to a package."""

from collections.abc import Callable, Mapping

from streamdag.columnar.batch import limit_batches
from streamdag.errors import NotFoundError, SpecError, StreamdagError
from streamdag.formats.datapackage.stored_package import StoredPackage
from streamdag.model.descriptor import ABSENT_PARENTS, STREAMED_FROM, STREAMING, Descriptor
from streamdag.model.parameter_types import Selector
from streamdag.sdk.package import Package
from streamdag.sdk.resource import Resource
from streamdag.sdk.schema_edits import update_descriptor
from streamdag.sdk.selection import select_indexes
from streamdag.sdk.stored_tables import describe_stored_table
from streamdag.validation.constraints import ConstraintChecker


def load_stored_resources(
    package: Package,
    url: str,
    *,
    resource: Selector = None,
    resources: Mapping[str, Descriptor | None] | None = None,
    limit_rows: int | None = None,
    stream: bool = True,
    required: bool = True,
    edit_package: Callable[[StoredPackage], None] | None = None,
) -> None:
    """Open the data package at `url`, and add the `resource` selection, or `resources` with changes to each."""
    if resource is not None and resources is not None:
        raise SpecError("Give either `resource`, or `resources` with the changes to each.", code="invalid-parameter")
    try:
        stored_package = StoredPackage(url, package.context.sources)
    except NotFoundError:
        if required:
            raise
        return
    if edit_package:
        edit_package(stored_package)
    selector = resource if resources is None else list(resources)
    add_stored_resources(
        package, stored_package, selector, changes=resources, row_limit=limit_rows, stream=stream, required=required
    )


def add_stored_resources(
    package: Package,
    stored_package: StoredPackage,
    selector: Selector,
    *,
    changes: Mapping[str, Descriptor | None] | None = None,
    row_limit: int | None = None,
    stream: bool = True,
    required: bool = True,
) -> None:
    """Append the resources that `selector` selects, cast to their schemas. `changes` edits descriptors by name."""
    names = [descriptor["name"] for descriptor in stored_package.resources]
    try:
        descriptors = [stored_package.resources[index] for index in select_indexes(selector, names)]
    except StreamdagError as error:
        if required:
            raise SpecError(f"{stored_package.name}: {error}", code=error.code) from None
        return
    selected_names = {descriptor["name"] for descriptor in descriptors}
    absent_parents = {
        name: "truncated" if name in selected_names else "omitted"
        for name in names
        if row_limit or name not in selected_names
    }
    resources = []
    for descriptor in descriptors:
        descriptor[STREAMING] &= stream
        resources.append(_append_resource(package, stored_package, descriptor, row_limit))
        if descriptor[STREAMING] and descriptor["schema"].get("foreignKeys"):
            descriptor[ABSENT_PARENTS] = absent_parents
    for resource in resources:
        update_descriptor(resource, (changes or {}).get(resource.name) or {}, resources)


def _append_resource(
    package: Package, stored_package: StoredPackage, descriptor: Descriptor, row_limit: int | None
) -> Resource:
    context = package.context
    has_rows = descriptor[STREAMING]
    batches = stored_package.read_batches(descriptor, context.batch_bytes, context.create_spool) if has_rows else ()
    descriptor[STREAMED_FROM] = stored_package.get_resource_address(descriptor)
    resource = package.append(descriptor, limit_batches(batches, row_limit))
    # Rows that are inline, or in several files, are identified by the package's address and the resource's name.
    options = {} if isinstance(descriptor.get("path"), str) else {"table": resource.name}
    resource.derivation.source = describe_stored_table("", descriptor[STREAMED_FROM], options)
    resource.derivation.source["packaged"] = True
    if has_rows:
        resource.map_batches(ConstraintChecker(resource.fields.values()))
    return resource
