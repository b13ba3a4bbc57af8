"""`datapackage_pipelines.utilities.resources`: predicates and accessors for a resource's descriptor."""

from typing import Any

from streamdag.model.descriptor import STREAMED_FROM, STREAMING, Descriptor

PROP_STREAMING = STREAMING
PROP_STREAMED_FROM = STREAMED_FROM
PATH_PLACEHOLDER = "_"


def is_a_url(path: Any) -> bool:
    return isinstance(path, str) and path.startswith(("http://", "https://"))


def tabular(descriptor: Descriptor) -> bool:
    return "schema" in descriptor


def streaming(descriptor: Descriptor) -> bool:
    return bool(descriptor.get(STREAMING))


def streamable(descriptor: Descriptor) -> bool:
    return STREAMED_FROM in descriptor and not streaming(descriptor)


def get_path(descriptor: Descriptor) -> str | None:
    """Return the resource's path, or the first of several."""
    path = descriptor.get("path")
    return next(iter(path), None) if isinstance(path, list) else path
