"""The primary, unique and foreign keys that a package declares."""

from collections.abc import Callable
from typing import Any, Literal

from streamdag.errors import SpecError, format_suggestion, format_value
from streamdag.model.descriptor import ABSENT_PARENTS, INFERRED, NUMERIC_TYPES, Descriptor, clear_inferred_properties
from streamdag.model.record import frozen_record

type KeyType = Literal["primary key", "unique key", "foreign key"]


@frozen_record
class Key:
    key_type: KeyType
    resource: str
    fields: tuple[str, ...]
    parent: str = ""
    parent_fields: tuple[str, ...] = ()
    pipeline: str = ""  # the pipeline that publishes the parent, if the parent is in another package

    @property
    def columns(self) -> list[tuple[str, str]]:
        """The resource name and field name of each column of the key, including the parent's."""
        return [(self.resource, name) for name in self.fields] + [(self.parent, name) for name in self.parent_fields]

    @property
    def descriptor(self) -> Descriptor:
        """This foreign key as an entry of a schema's `foreignKeys`."""
        parent = "" if self.parent == self.resource else self.parent.removeprefix(f"{self.pipeline}#")
        reference = {"resource": parent, "fields": list(self.parent_fields)}
        return {
            "fields": list(self.fields),
            "reference": reference | ({"pipeline": self.pipeline} if self.pipeline else {}),
        }

    def __str__(self) -> str:
        target = f" to {self.parent!r} ({', '.join(self.parent_fields)})" if self.parent else ""
        return f"{self.key_type} ({', '.join(self.fields)}) of {self.resource!r}{target}"


def parse_key_fields(value: Any) -> tuple[str, ...]:
    """Return the field names in `value`. Table Schema allows a single name in place of a list."""
    if not isinstance(value, str | list | tuple):
        message = f"A key must be a field name or a list of field names; got {format_value(value)}."
        raise SpecError(message, code="invalid-table-key")
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def parse_foreign_key(resource: Descriptor, declaration: Any) -> Key:
    try:
        reference = declaration["reference"]
        parent = reference.get("resource") or resource["name"]
        if pipeline := reference.get("pipeline") or "":
            parent = f"{pipeline}#{parent}"
        return Key(
            "foreign key",
            resource["name"],
            parse_key_fields(declaration["fields"]),
            parent,
            parse_key_fields(reference["fields"]),
            pipeline,
        )
    except KeyError, TypeError, AttributeError:
        structure = "{fields: [...], reference: {resource: ..., fields: [...]}}"
        message = f"A foreign key of {resource['name']!r} must have the structure {structure}."
        raise SpecError(message, code="invalid-table-key") from None


def get_declared_keys(resource: Descriptor) -> list[Key]:
    name = resource["name"]
    schema = resource["schema"]
    primary_fields = parse_key_fields(schema.get("primaryKey") or [])
    unique_field_groups: list[tuple[str, ...]] = [
        (field["name"],) for field in schema["fields"] if field.get("constraints", {}).get("unique")
    ]
    unique_field_groups += [parse_key_fields(fields) for fields in schema.get("uniqueKeys") or []]
    return [
        *([Key("primary key", name, primary_fields)] if primary_fields else []),
        *(Key("unique key", name, fields) for fields in dict.fromkeys(unique_field_groups) if fields != primary_fields),
        *(parse_foreign_key(resource, declaration) for declaration in schema.get("foreignKeys") or []),
    ]


def get_key_fields(key: Key, resource: Descriptor, names: tuple[str, ...]) -> list[Descriptor]:
    """Return the fields of `resource` with these `names`. The error for an unknown name mentions `key`."""
    fields = {field["name"]: field for field in resource["schema"]["fields"]}
    for name in names:
        if name not in fields:
            raise SpecError(
                f"The {key} requires a field {name!r} in {resource['name']!r}. {format_suggestion(name, fields)}",
                code="unknown-field",
            )
    return [fields[name] for name in names]


def drop_orphaned_keys(resources: list[Descriptor]) -> list[Key]:
    """Remove and return the foreign keys of a partially loaded package whose parent table is absent or truncated."""
    absent_parents = {resource["name"]: resource.pop(ABSENT_PARENTS, {}) for resource in resources}

    def is_orphaned(key: Key) -> bool:
        is_loaded_later = key.parent in absent_parents and absent_parents[key.resource].get(key.parent) == "omitted"
        return key.parent in absent_parents[key.resource] and not is_loaded_later

    return drop_keys(resources, is_orphaned)


def resolve_keys(resources: list[Descriptor], keys: list[Key] | None = None) -> list[Key]:
    """Validate and return `keys`, by default all keys of `resources`. Linked fields get comparable types."""
    by_name = {resource["name"]: resource for resource in resources}
    keys = [key for resource in resources for key in get_declared_keys(resource)] if keys is None else keys
    pairs: list[tuple[Key, Descriptor, Descriptor]] = []
    for key in keys:
        fields = get_key_fields(key, by_name[key.resource], key.fields)
        if not key.parent:
            continue
        if key.parent not in by_name:
            raise SpecError(
                f"The {key} refers to no table in the package. {format_suggestion(key.parent, by_name)}",
                code="unknown-resource",
            )
        if len(key.fields) != len(key.parent_fields) or not key.fields:
            raise SpecError(f"The {key} must have as many fields as it references.", code="invalid-table-key")
        parent_fields = get_key_fields(key, by_name[key.parent], key.parent_fields)
        pairs += [(key, child, parent) for child, parent in zip(fields, parent_fields, strict=True)]
    while any(_align_field_types(*pair) for pair in pairs):  # a field may be in several keys
        pass
    return keys


def _align_field_types(key: Key, child: Descriptor, parent: Descriptor) -> bool:
    """Change inferred types so that `child` and `parent` are comparable, and return whether either changed.

    Otherwise inference could make equal cells compare unequal.
    """
    types = {child.get("type", "string"), parent.get("type", "string")}
    if len(types) == 1 or types <= NUMERIC_TYPES or "any" in types:
        return False
    inferred = [field for field in (child, parent) if INFERRED in field]
    if not inferred:
        operands = " with ".join(f"{field['name']!r} ({field.get('type', 'string')})" for field in (child, parent))
        message = f"The {key} compares {operands}. Declare one type for both with set_types."
        raise SpecError(message, code="key-type-mismatch")
    for field in inferred:
        clear_inferred_properties(field)
        if len(inferred) == 2:
            field.update({"type": "string", INFERRED: {"type": "string"}})
        else:
            field["type"] = (parent if field is child else child).get("type", "string")
    return True


def drop_keys(resources: list[Descriptor], should_drop: Callable[[Key], bool]) -> list[Key]:
    """Remove the keys that satisfy `should_drop` from the schemas of `resources`, and return them."""
    dropped = []
    for resource in resources:
        schema = resource.get("schema")
        if not isinstance(schema, dict):
            continue
        name = resource["name"]
        if schema.get("primaryKey") and should_drop(
            key := Key("primary key", name, parse_key_fields(schema["primaryKey"]))
        ):
            dropped.append(key)
            del schema["primaryKey"]
        for property_name in schema.keys() & {"foreignKeys", "uniqueKeys"}:
            for declaration in list(schema[property_name] or []):
                is_foreign = property_name == "foreignKeys"
                key = (
                    parse_foreign_key(resource, declaration)
                    if is_foreign
                    else Key("unique key", name, parse_key_fields(declaration))
                )
                if should_drop(key):
                    dropped.append(key)
                    schema[property_name].remove(declaration)
            if not schema[property_name]:
                del schema[property_name]
    return dropped


def rename_in_keys(resources: list[Descriptor], resource_name: str, renames: dict[str, str]) -> None:
    """Apply `renames` of the fields of the resource `resource_name` to every key that uses them."""

    def rename_fields(fields: Any) -> list[str]:
        return [renames.get(name, name) for name in parse_key_fields(fields)]

    for resource in resources:
        schema = resource.get("schema") or {}
        is_renamed_resource = resource["name"] == resource_name
        if is_renamed_resource and schema.get("primaryKey"):
            schema["primaryKey"] = rename_fields(schema["primaryKey"])
        if is_renamed_resource and schema.get("uniqueKeys"):
            schema["uniqueKeys"] = list(map(rename_fields, schema["uniqueKeys"]))
        for declaration in schema.get("foreignKeys") or []:
            if parse_foreign_key(resource, declaration).parent == resource_name:
                declaration["reference"]["fields"] = rename_fields(declaration["reference"]["fields"])
            if is_renamed_resource:
                declaration["fields"] = rename_fields(declaration["fields"])
