"""The current versions and locations of a pipeline's dependencies."""

from collections.abc import Callable

from streamdag.errors import StreamdagError
from streamdag.model.time_windows import Window
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.contracts import ContractResolver
from streamdag.planner.package_versions import PackageVersions
from streamdag.spec.pipeline import Pipeline, to_address_reference
from streamdag.state.repositories import State


class UpstreamResolver:
    def __init__(
        self,
        catalog: PipelineCatalog,
        contracts: ContractResolver,
        packages: PackageVersions,
        get_instance_state: Callable[[str], State],
    ) -> None:
        self._catalog = catalog
        self._contracts = contracts
        self._packages = packages
        self._get_instance_state = get_instance_state

    def get_versions(self, pipeline: Pipeline, *, required: bool) -> dict[str, str | None]:
        """Return the version of each declared dependency, or None if it has none.

        With `required`, a `datapackage:` dependency that cannot be read is an error.
        """
        graph = self._catalog.graph
        versions: dict[str, str | None] = {}
        for references in (graph.declared_dependencies, graph.foreign_key_parents):
            for upstream_id in references[pipeline.id].values():
                success = self._catalog.successes.get(upstream_id)
                versions[upstream_id] = success.version if success else None
        if not pipeline.windows:  # a window is compared only with the upstream windows that overlap it
            versions |= {progress.name: progress.version for _, progress in self._contracts.list_contracts(pipeline)}
        for upstream_id, instance in graph.cross_instance_references[pipeline.id].values():
            success = self._get_instance_state(instance).successes.get(upstream_id)
            versions[f"{upstream_id}@{instance}"] = success.version if success else None
        for address in pipeline.depends_on.packages:
            try:
                versions[to_address_reference(address)] = self._packages.get_dependency_version(pipeline, address)
            except StreamdagError:
                if required:
                    raise
                versions[to_address_reference(address)] = None
        return versions

    def get_package_path(self, pipeline_id: str, window: Window | None = None) -> str | None:
        """Return the descriptor that the pipeline published, or that its spec names if state has no record of it."""
        pipelines = self._catalog.graph.pipelines
        if pipeline_id in pipelines and (bind_window := pipelines[pipeline_id].bind_window):
            if not window or window not in self._contracts.get_progress(pipeline_id).records:
                return None
            return next(reversed(bind_window(window).datasets.output_packages), None)
        if success := self._catalog.successes.get(pipeline_id):
            return success.package_path and self._catalog.project.to_absolute_path(success.package_path)
        return next(reversed(pipelines[pipeline_id].datasets.output_packages), None)
