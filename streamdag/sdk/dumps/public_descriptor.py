"""The form in which a package's descriptor is published: without secrets, and with the user's metadata unchanged."""

from collections.abc import Callable, Collection
from typing import Any
from urllib.parse import unquote_plus

from streamdag.model.descriptor import STREAMED_FROM, Descriptor
from streamdag.redaction import redact
from streamdag.storage import credentials
from streamdag.storage.addresses import INCOMPLETE_URL, QUERY_DIGEST, SECRET_PLACEHOLDER
from streamdag.storage.urls import Url, parse_url

_ADDRESS_KEYS = (STREAMED_FROM, "path", "url")
# These properties are data or define how it is parsed. Redacting any value in them would corrupt the package.
_STRUCTURAL_KEYS = frozenset(
    {
        *("name", "type", "format", "encoding", "mediatype", "profile", "dialect", "data", "constants"),
        *("primaryKey", "uniqueKeys", "foreignKeys", "streamdag:foreignKeys"),
        *("constraints", "categories", "missingValues", "trueValues", "falseValues"),
    }
)


def redact_descriptor(
    package: Descriptor, copied_names: Collection[str], log_notice: Callable[[str], None]
) -> Descriptor:
    """Return a copy of `package` for publishing. `copied_names` names the resources whose data the package holds."""
    resources = [
        _redact_addresses(resource, resource["name"] in copied_names, log_notice) for resource in package["resources"]
    ]
    package = {**package, "resources": resources}
    _register_passwords(package)
    if redact(package, is_metadata=True) is package:
        return package
    names = _list_names(resources)
    metadata = {key: value for key, value in package.items() if key != "resources"}
    redacted_resources = [_redact_table(resource, names) for resource in resources]
    return {**redact(metadata, is_metadata=True, public_values=names), "resources": redacted_resources}


def _redact_addresses(resource: Descriptor, is_copied: bool, log_notice: Callable[[str], None]) -> Descriptor:
    """Remove the credentials and the query of each address. Data that was not copied retains a public query."""
    redacted_resource = {key: value for key, value in resource.items() if key != "http_headers"}

    def redact_address(address: Any, locates_data: bool) -> Any:
        if isinstance(address, list):
            return [redact_address(part, locates_data) for part in address]
        if not isinstance(address, str) or not (url := parse_url(address)):
            return address
        retains_query = locates_data and _has_public_query(url)
        credentials.register_url(url, is_address=not retains_query)
        public_url = url._replace(userinfo="", query=url.query if retains_query else "")
        public_address = redact(str(public_url), is_metadata=True)
        if locates_data and public_address != address:
            log_notice(
                f"Resource {resource['name']!r} was not copied into the package, and its URL is published without "
                f"its credentials or query: {public_address}. To publish its data, stream it or give it a local `path`."
            )
            if public_address != str(url._replace(userinfo="")):  # another query may select other data
                redacted_resource[INCOMPLETE_URL] = True
        return public_address

    has_remote_path = "://" in str(resource.get("path"))
    for key in (key for key in _ADDRESS_KEYS if key in resource):
        locates_data = not is_copied and "data" not in resource and (key == "path" or not has_remote_path)
        redacted_resource[key] = redact_address(resource[key], locates_data)
    return redacted_resource


def _has_public_query(url: Url) -> bool:
    """Return whether every query value is the name of a variable, or a short or common value such as `csv`."""
    for name, encoded_value in url.list_parameters():
        value = unquote_plus(encoded_value)
        is_sensitive = credentials.is_sensitive_parameter(name, value) or QUERY_DIGEST.fullmatch(value)
        is_long_text = credentials.is_plain_text(value) and not credentials.is_common_value(value)
        if (is_sensitive or is_long_text) and not SECRET_PLACEHOLDER.fullmatch(value):
            return False
    return redact(url.query, is_metadata=True) == url.query


def _register_passwords(value: Any) -> None:
    """Register the password of each string in `value` that is a URL, such as the `path` of one of its `sources`."""
    if isinstance(value, str):
        if "://" in value and len(value.split()) == 1 and (url := parse_url(value)) and url.userinfo:
            credentials.register_url(url._replace(query="", fragment=""), is_address=False)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in _STRUCTURAL_KEYS:
                _register_passwords(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _register_passwords(item)


def _list_names(resources: list[Descriptor]) -> set[str]:
    """Return the names of resources and fields. They are public even if a variable such as SORT_KEY holds one."""
    fields = (field for resource in resources for field in _get_fields(resource))
    return {str(item.get("name")) for item in (*resources, *fields)}


def _get_fields(resource: Descriptor) -> list[Descriptor]:
    schema = resource.get("schema")
    fields = schema.get("fields") if isinstance(schema, dict) else None
    return fields if isinstance(fields, list) and all(isinstance(field, dict) for field in fields) else []


def _redact_table(descriptor: Descriptor, names: set[str]) -> Descriptor:
    """Redact a resource, a schema or a field. A `path` that is a URL is redacted already."""
    structure = {key: value for key, value in descriptor.items() if key in _STRUCTURAL_KEYS or key == "path"}
    if fields := _get_fields(descriptor):
        schema = {key: value for key, value in descriptor["schema"].items() if key != "fields"}
        redacted_fields = [_redact_table(field, names) for field in fields]
        structure["schema"] = {**_redact_table(schema, names), "fields": redacted_fields}
    metadata = {key: value for key, value in descriptor.items() if key not in structure}
    return {**redact(metadata, is_metadata=True, public_values=names), **structure}
