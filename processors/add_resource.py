from typing import Any

from streamdag import Address, Package, SourceTraits, StepTraits, processor
from streamdag.sdk import ADDRESS, STREAMED_FROM


@processor(traits=StepTraits(source=SourceTraits()))
def add_resource(package: Package, /, *, name: str, url: Address, **properties: Any) -> None:
    """Add a resource that refers to a file. `stream_remote_resources` reads it, or a dump copies it to its `path`.

    Any other parameter becomes a property of the resource: a `path`, a `schema`, the options of `load` for its format,
    and `constants`, a mapping from additional columns to their constant values.

    name: The resource's name
    url: An address
    """
    location = package.context.sources.resolve_location(url)
    descriptor = {"name": name, "path": "_", **properties, STREAMED_FROM: location}
    if location != url:  # a dump publishes the address, because the location may contain a secret
        descriptor[ADDRESS] = [url, location]
    package.append(descriptor)
