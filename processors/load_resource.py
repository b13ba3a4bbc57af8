from streamdag import Address, DatasetRead, Descriptor, Package, Selector, SourceTraits, StepTraits, processor
from streamdag.sdk import load_stored_resources


def get_traits(url: str, required: bool) -> StepTraits:
    return StepTraits(datasets_read=[DatasetRead(url, is_required=required)], source=SourceTraits())


@processor(traits=get_traits)
def load_resource(
    package: Package,
    *,
    url: Address,
    resource: Selector = None,
    resources: dict[str, Descriptor | None] | None = None,
    limit_rows: int | None = None,
    log_progress_rows: int | None = None,
    stream: bool = True,
    required: bool = True,
) -> None:
    """Add resources from a data package, cast to their schemas.

    Columns are matched to fields by name, in any order and letter case, and a short row is an error. A foreign key
    whose parent is not loaded, or is truncated by a limit, is omitted from the dump, with a notice.

    url: The address of its `datapackage.json`, its directory or its zip file
    resource: Which resources, as `resources` does elsewhere
    resources: Instead, a mapping from each name to changes to its descriptor
    limit_rows: The maximum number of rows to read from each resource
    log_progress_rows: Accepted for compatibility with dpp, and ignored; progress is always shown
    stream: If false, adds the descriptors without rows
    required: If false, a missing package or resource adds nothing
    """
    load_stored_resources(
        package, url, resource=resource, resources=resources, limit_rows=limit_rows, stream=stream, required=required
    )
