"""Registering pipelines in a shared store, so that other projects can depend on them and show their lineage."""

import os
from collections.abc import Iterable, Iterator

from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.spec.discovery import SPEC_FILE
from streamdag.spec.generators import SOURCE_SUFFIX
from streamdag.spec.pipeline import Pipeline
lazy from streamdag.model.registrations import PipelineRegistration, UpstreamEdge


def register_pipelines(catalog: PipelineCatalog, pipeline_ids: Iterable[str]) -> None:
    """Update the registrations of `pipeline_ids`, and delete those of pipelines that no longer exist."""
    if not catalog.project.shares_state:
        return
    repository = catalog.project.state.registrations
    stored = repository.get_all()
    pipelines = catalog.graph.pipelines
    current: dict[str, PipelineRegistration | None] = {
        name: build_registration(catalog, pipelines[name]) for name in pipeline_ids if not pipelines[name].errors
    }
    # A pipeline that seems to be missing may be in a spec that cannot be parsed at present.
    unparsed = tuple(f"{os.path.dirname(name)}/" for name in pipelines if name.endswith((SPEC_FILE, SOURCE_SUFFIX)))
    current |= {name: None for name in stored if name not in pipelines and not name.startswith(unparsed)}
    repository.save_all({name: record for name, record in current.items() if stored.get(name) != record})


def build_registration(catalog: PipelineCatalog, pipeline: Pipeline) -> PipelineRegistration:
    to_relative = catalog.project.to_relative_table_name
    inputs = pipeline.datasets.list_inputs()
    has_user_code = any(step.runs_user_code for step in pipeline.steps)
    return PipelineRegistration(
        windows=pipeline.windows,
        root=str(catalog.project.root),
        upstream=tuple(_iter_upstream_edges(catalog.graph, pipeline)),
        sources=pipeline.datasets.get_declared_sources(),
        reads=tuple(to_relative(str(dataset)) for dataset in inputs),
        writes=tuple(to_relative(str(dataset)) for dataset in pipeline.datasets.list_outputs()),
        user_code=has_user_code,
    )


def _iter_upstream_edges(graph: DependencyGraph, pipeline: Pipeline) -> Iterator[UpstreamEdge]:
    """Yield the dependency and constraint edges from `pipeline` to its upstream pipelines."""
    declared = graph.declared_dependencies[pipeline.id]
    levels = {contract.upstream: contract.level for contract in pipeline.depends_on.contracts if not contract.project}
    levels_by_id = {name: levels[reference] for reference, name in declared.items() if levels.get(reference)}
    for name in dict.fromkeys([*declared.values(), *graph.upstream[pipeline.id]]):
        yield UpstreamEdge(name, contract=levels_by_id.get(name))
    for name in graph.foreign_key_parents[pipeline.id].values():
        yield UpstreamEdge(name, type="constraint")
    for reference, (name, instance) in graph.cross_instance_references[pipeline.id].items():
        yield UpstreamEdge(
            name,
            instance=instance,
            type="dependency" if reference in pipeline.depends_on.pipelines else "constraint",
            contract=levels.get(reference),
        )
    for contract in pipeline.depends_on.contracts:
        if contract.project:
            yield UpstreamEdge("./" + contract.upstream.removeprefix("./"), contract.project, contract=contract.level)
