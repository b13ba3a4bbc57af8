from streamdag import Package, Selector, processor
from streamdag.sdk import has_unread_source, stream_remote_resource


@processor
def stream_remote_resources(
    package: Package, *, resources: Selector = None, ignore_missing: bool = False, limit_rows: int | None = None
) -> None:
    """Read the rows of resources that `add_resource` added.

    Every field is a string, unless the resource has a `schema`. Repeated headers become `a`, `a_1`. Notes at the end
    of a CSV file, which are rows of one cell such as `Source: the census`, are dropped.

    ignore_missing: If true, a missing file yields a resource with no rows. An empty `url` always does
    limit_rows: The maximum number of rows to read from each resource
    """
    for resource in package.select(resources, tables_only=False):
        if has_unread_source(resource):
            stream_remote_resource(package, resource, ignore_missing=ignore_missing, row_limit=max(0, limit_rows or 0))
