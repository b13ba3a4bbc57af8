"""Changes to a resource that keep the package's keys consistent."""

from collections.abc import Collection, Iterable
from copy import deepcopy

from streamdag.errors import SpecError, format_list
from streamdag.model.descriptor import Descriptor, find_duplicates
from streamdag.model.keys import Key
from streamdag.sdk.package import Package
from streamdag.sdk.resource import Resource


def remove_fields(package: Package, table: Resource, names: Collection[str]) -> None:
    """Remove the fields `names` from the schema and from the rows. As in dpp, undeclared columns are removed too."""
    remove_from_schema(package, table, names)
    retained_names = list(table.fields)
    table.map_batches(lambda batch: batch.keep_columns(retained_names))


def remove_from_schema(package: Package, table: Resource, names: Collection[str]) -> None:
    """Remove the fields `names` from the schema, and every key that includes one of them."""
    table.schema["fields"] = [field for field in table.schema["fields"] if field["name"] not in names]

    def has_removed_field(key: Key) -> bool:
        return any(resource == table.name and name in names for resource, name in key.columns)

    package.drop_keys(has_removed_field, "its field was removed")


def validate_unique_names(table: Resource, new_names: Iterable[str]) -> None:
    """Raise if `new_names`, the fields that `table` is about to have, contains a duplicate."""
    if duplicates := find_duplicates(new_names):
        raise SpecError(
            f"More than one field of {table.name!r} would be named {format_list(duplicates)}.", code="duplicate-field"
        )


def update_descriptor(resource: Resource, properties: Descriptor, referrers: Iterable[Resource]) -> None:
    """Set `properties` on `resource`. If they rename it, update the foreign keys of `referrers`."""
    old_name = resource.name
    resource.descriptor.update(deepcopy(properties))
    if resource.name == old_name:
        return
    for referrer in referrers:
        for key in referrer.descriptor.get("schema", {}).get("foreignKeys", []):
            if key["reference"].get("resource") == old_name and not key["reference"].get("pipeline"):
                key["reference"]["resource"] = resource.name
