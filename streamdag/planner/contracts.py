"""The contracts between a pipeline and its dependencies, in this project and in others."""

from collections.abc import Callable

from streamdag.errors import SpecError
from streamdag.model.time_windows import Contract
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.progress import PipelineProgress
from streamdag.spec.pipeline import Pipeline


class ContractResolver:
    def __init__(self, catalog: PipelineCatalog, get_instance_resolver: Callable[[str], ContractResolver]) -> None:
        self._catalog = catalog
        self._get_instance_resolver = get_instance_resolver
        self._progress: dict[tuple[str | None, str], PipelineProgress] = {}  # by project and pipeline id

    def invalidate_progress(self, pipeline_id: str) -> None:
        self._progress.pop((None, pipeline_id), None)

    def invalidate_all_progress(self) -> None:
        self._progress.clear()

    def get_progress(self, pipeline_id: str, project_name: str | None = None) -> PipelineProgress:
        if (project_name, pipeline_id) not in self._progress:
            self._progress[project_name, pipeline_id] = self._create_progress(pipeline_id, project_name)
        return self._progress[project_name, pipeline_id]

    def list_contracts(self, pipeline: Pipeline) -> list[tuple[Contract, PipelineProgress]]:
        """Return the declared contracts, and a default one for each other dependency if either side has windows."""
        dependencies = self._catalog.graph.declared_dependencies[pipeline.id]
        cross_instance = self._catalog.graph.cross_instance_references[pipeline.id]
        declared_names = {contract.upstream for contract in pipeline.depends_on.contracts}
        implicit = (Contract(name, None, None, None, ()) for name in dependencies if name not in declared_names)
        contracts = []
        for contract in (*pipeline.depends_on.contracts, *implicit):
            if contract.project:
                progress = self.get_progress("./" + contract.upstream.removeprefix("./"), contract.project)
            elif contract.upstream in dependencies:
                progress = self.get_progress(dependencies[contract.upstream])
            elif contract.upstream in cross_instance:
                upstream_id, instance = cross_instance[contract.upstream]
                progress = self._get_instance_resolver(instance).get_progress(upstream_id)
            else:
                continue  # the dependency is missing, and the run is forced
            is_explicit = contract.level or contract.project or contract.fresh_within is not None
            if is_explicit or pipeline.windows or progress.schedule:
                default_level = "encapsulate" if progress.schedule else "whole"
                contracts.append((contract._replace(level=contract.level or default_level), progress))
        return contracts

    def find_unmet_contract(self, pipeline: Pipeline) -> str | None:
        """Return the first violation that blocks `pipeline`, which has no windows."""
        for contract, progress in self.list_contracts(pipeline):
            if violation := progress.find_contract_violation(contract, None):
                return violation
        return None

    def _create_progress(self, pipeline_id: str, project_name: str | None) -> PipelineProgress:
        project = self._catalog.project
        if not project_name:
            schedule = self._catalog.graph.pipelines[pipeline_id].windows
            return PipelineProgress(project.state, pipeline_id, pipeline_id, schedule)
        if not project.shares_state:
            raise SpecError(
                f"A dependency on the project {project_name!r} requires a shared `state` URL.",
                code="invalid-dependency",
            )
        state = project.open_project_state(project_name)
        name = f"{pipeline_id} of {project_name}"
        if not (registration := state.registrations.get(pipeline_id)):
            raise SpecError(
                f"The dependency {name} is not registered. Correct its `pipeline` or `project`, "
                "or run `streamdag plan` in that project, which registers its pipelines.",
                code="invalid-dependency",
            )
        return PipelineProgress(state, pipeline_id, name, registration.windows)
