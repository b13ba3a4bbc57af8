"""`datapackage_pipelines.lib.load_resource`."""

from types import SimpleNamespace
from typing import Any

from streamdag.dpp.wrapper import get_step_context, get_unread_items, ingest
from streamdag.formats.datapackage.stored_package import StoredPackage
from streamdag.sdk.loading.stored_resources import load_stored_resources
from streamdag.sdk.package import Package

_PARAMETERS = ("url", "resource", "resources", "limit_rows", "stream", "required")


class _PackageAdapter:
    """The members of datapackage's `Package` that subclasses of dpp's loader use."""

    def __init__(self, descriptor: dict[str, Any]) -> None:
        self.descriptor = descriptor

    @property
    def resources(self) -> list[Any]:
        return [
            SimpleNamespace(name=resource["name"], descriptor=resource, commit=self.commit)
            for resource in self.descriptor["resources"]
        ]

    def get_resource(self, name: str) -> Any:
        return next((resource for resource in self.resources if resource.name == name), None)

    @property
    def resource_names(self) -> list[str]:
        return [resource.name for resource in self.resources]

    def add_resource(self, descriptor: dict[str, Any]) -> None:
        self.descriptor["resources"].append(descriptor)

    def remove_resource(self, name: str) -> None:
        self.descriptor["resources"] = [
            resource for resource in self.descriptor["resources"] if resource["name"] != name
        ]

    def commit(self) -> None:
        """Do nothing, as changes apply immediately."""


class ResourceLoader:
    """The processor `load_resource`. A subclass may modify its `parameters`, or the package that it reads."""

    def __init__(self) -> None:
        self.parameters, self.dp, self.res_iter = ingest()

    def process_datapackage(self, package: Any) -> Any:
        return package

    def __call__(self) -> None:
        def edit_package(stored: StoredPackage) -> None:
            stored.resources = self.process_datapackage(_PackageAdapter(stored.descriptor)).descriptor["resources"]

        parameters = {key.replace("-", "_"): value for key, value in self.parameters.items()}
        arguments = {key: parameters[key] for key in _PARAMETERS if key in parameters}
        package = Package(get_step_context(), (self.dp, list(map(get_unread_items, self.res_iter))))
        load_stored_resources(package, edit_package=edit_package, **arguments)
        package.send()
