"""Resolution of a selector, such as `+./a,./reports/%`, to pipeline ids."""

from collections.abc import Sequence

from streamdag.errors import UsageError, format_suggestion
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.spec.discovery import SPEC_FILE


def select_pipelines(
    selector: str, graph: DependencyGraph, *, dirty: bool = False, stages: Sequence[str] = ()
) -> dict[str, bool]:
    """Return the selected ids in topological order, each with whether it runs even if it is clean."""
    unconditional_ids: set[str] = set()
    dirty_only_ids: set[str] = set()
    for term in map(str.strip, selector.split(",")):
        pattern = term if _normalize_id(term) in graph.pipelines else term.removeprefix("+").removesuffix("+")
        matches = _match_ids(pattern, graph)
        selected_ids = dirty_only_ids if dirty or pattern == "dirty" else unconditional_ids
        selected_ids.update(matches)
        if pattern != term and term.startswith("+"):
            selected_ids |= graph.find_ancestors(matches)
        if pattern != term and term.endswith("+"):
            selected_ids |= graph.find_descendants(matches)
    selected_ids = unconditional_ids | dirty_only_ids
    if stages:
        selected_ids &= _select_by_stage(stages, graph)
    return {pipeline_id: pipeline_id in unconditional_ids for pipeline_id in graph.order if pipeline_id in selected_ids}


def _select_by_stage(stages: Sequence[str], graph: DependencyGraph) -> set[str]:
    stage_by_id = {pipeline.id: pipeline.stage for pipeline in graph.pipelines.values() if pipeline.stage}
    known_stages = sorted(set(stage_by_id.values()))
    failed_providers = _list_failed_providers(graph)
    for stage in stages:
        if not failed_providers and stage.casefold() not in map(str.casefold, known_stages):
            message = f"No active dataflow has the stage {stage!r}. {format_suggestion(stage, known_stages)}"
            raise UsageError(message, code="unknown-stage")
    folded_stages = set(map(str.casefold, stages))
    matches = (pipeline_id for pipeline_id, stage in stage_by_id.items() if stage.casefold() in folded_stages)
    return {*matches, *failed_providers}


def _list_failed_providers(graph: DependencyGraph) -> list[str]:
    """Return the ids of the pipelines that report an unreadable provider, which might have defined any dataflow."""
    return [
        pipeline.id
        for pipeline in graph.pipelines.values()
        if pipeline.dataflow and pipeline.dataflow.has_provider_failed
    ]


def _normalize_id(pattern: str) -> str:
    return "./%" if pattern == ".%" else "./" + pattern.removeprefix("./")


def _match_ids(pattern: str, graph: DependencyGraph) -> list[str]:
    all_ids = graph.pipelines
    if not all_ids:
        message = f"Unknown pipeline {pattern}: no {SPEC_FILE} under this directory defines any."
        raise UsageError(message, code="unknown-pipeline")
    if pattern in ("all", "dirty"):
        return list(all_ids)
    normalized = _normalize_id(pattern)
    if is_prefix := normalized.endswith("%"):
        matches = [pipeline_id for pipeline_id in all_ids if pipeline_id.startswith(normalized[:-1])]
    else:
        matches = [normalized] if normalized in all_ids else []
    if (is_prefix or not matches) and (failed_providers := _list_failed_providers(graph)):
        return list(dict.fromkeys([*matches, *failed_providers]))
    if matches:
        return matches
    # The pipeline may be in a spec that could not be parsed.
    if (invalid_spec_id := f"{normalized.rpartition('/')[0]}/{SPEC_FILE}") in all_ids:
        return [invalid_spec_id]
    raise UsageError(f"Unknown pipeline {pattern}. {format_suggestion(normalized, all_ids)}", code="unknown-pipeline")
