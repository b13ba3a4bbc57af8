"""A pipeline's record of its tables, and its comparison with them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from streamdag.connectors.destination import get_table_destination
from streamdag.connectors.target_verification import LoadPolicy, TargetVerifier, get_table_key
from streamdag.errors import ConflictError, StreamdagError
from streamdag.model.load_marks import LoadRecord, TargetRecord, Writer
from streamdag.model.run_records import Success, WatermarkStatus
from streamdag.model.table_loads import TableLoad
from streamdag.model.watermarks import Watermark
from streamdag.planner.catalog import PipelineCatalog
from streamdag.planner.project import Project
from streamdag.planner.reasons import Cause, Reason
from streamdag.planner.spec_digests import compute_step_digests
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.rules.incremental import list_complete_resources
from streamdag.spec.table_targets import resolve_table_target
from streamdag.storage.addresses import redact_address
from streamdag.storage.input_tracker import digest_value

_WINDOW_BOUND = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}[+-][\d:]{5}")


def read_target_record(project: Project, pipeline_id: str) -> TargetRecord:
    """Return the stored record. For a run of streamdag 0.1.0, derive one from its success."""
    state = project.state
    if record := state.targets.get(pipeline_id):
        return record
    if not (success := state.successes.get(pipeline_id)):
        return TargetRecord()
    runs = state.list_runs(pipeline_id)
    # `accept` and `rollback` publish a success under a run id of their own.
    run_id = next((run.run for run in runs if run.status == "succeeded" or run.run == success.run_id), success.run_id)
    had_rows = len(success.table_loads) == 1 and any(run.stats.get("count_of_rows") for run in runs)
    has_watermark = bool(state.watermarks.get(pipeline_id))
    loads = []
    for load in success.table_loads:
        load_record = replace(
            build_load_record(load, run_id),
            is_exact=load.row_count > 0,
            has_watermark=has_watermark and not load.is_overwrite,
        )
        is_accumulating = had_rows and not (load.is_overwrite or load.window or load.row_count)
        loads.append(replace(load_record, min_row_count=1) if is_accumulating else load_record)
    return TargetRecord(tuple(loads), is_rewound=success.settings.watermark_status is WatermarkStatus.REWOUND)


def create_verifier(project: Project, pipeline: Pipeline, policy: LoadPolicy) -> TargetVerifier:
    """Create the verifier of a run, which knows no other pipeline."""
    record = read_target_record(project, pipeline.id)
    watermarks = (project.state.watermarks.get(pipeline.id) or {}).values()
    # A watermark that only has a provider's values is an operator's choice of where to start.
    if any(watermark.provider_values and not watermark.column_watermarks for watermark in watermarks):
        record = replace(record, is_rewound=True)
    reads = (read for step in pipeline.steps for read in step.traits.datasets_read)
    sources = {(_WINDOW_BOUND.sub("", redact_address(read.address)), read.table or "") for read in reads}
    return replace(
        _create_planning_verifier(project, pipeline.id, record),
        policy=policy,
        source_digest=digest_value(sorted(sources))[:16],
        has_watermark=any(step.watermark_name for step in pipeline.steps),
        complete_resources=frozenset(list_complete_resources(pipeline)),
        refresh_command=project.format_command("run", pipeline.id, "--full-refresh"),
        reset_command=project.format_command("watermark", pipeline.id, "--reset"),
    )


def add_peers(verifier: TargetVerifier, catalog: PipelineCatalog) -> TargetVerifier:
    """Return `verifier` with the identities of the project's other pipelines, present and former."""
    project = catalog.project
    other_ids = catalog.graph.pipelines.keys() - {verifier.writer.pipeline}
    peers = {project.get_writer_id(other_id): other_id for other_id in other_ids}
    peers |= {_get_legacy_writer_id(project, other_id): other_id for other_id in other_ids}
    run_ids = {pipeline_id: success.run_id for pipeline_id, success in catalog.successes.items()}
    peers |= {run_ids[other_id]: other_id for other_id in other_ids & run_ids.keys()}
    former_ids = run_ids.keys() - catalog.graph.pipelines.keys()
    former_run_ids = {load.run_id for former_id in former_ids for load in read_target_record(project, former_id).loads}
    return replace(verifier, peers=peers, former_run_ids=frozenset(former_run_ids))


def detect_table_changes(project: Project, pipeline: Pipeline, success: Success) -> Iterator[Reason]:
    """Yield a reason for each table of `success` that differs from its record."""
    verifier = _create_planning_verifier(project, pipeline.id, read_target_record(project, pipeline.id))
    for load in {get_table_key(load): load for load in success.table_loads}.values():
        try:
            state = get_table_destination(load.destination).read_table_state(resolve_table_target(pipeline, load))
            if mismatch := verifier.find_mismatch(load, state):
                yield Reason(Cause.TABLE_CHANGED, load.table, mismatch)
        except StreamdagError as error:
            yield Reason(Cause.UNREADABLE, detail=str(error).partition("\n")[0].removesuffix("."))


def has_steps_changed(success: Success, step_digests: Sequence[str], get_digest: Callable[[str], str | None]) -> bool:
    """Return whether the steps, or the Python files and lookup files that they read, differ from those of `success`."""
    code_digests = (
        (path, digest)
        for path, digest in success.inputs.files.items()
        if path.endswith(".py") or path in success.lookup_files
    )
    is_code_changed = any(digest and get_digest(path) not in (None, digest) for path, digest in code_digests)
    return is_code_changed or tuple(step_digests) != success.step_digests


def has_older_rows(
    project: Project, pipeline: Pipeline, success: Success, get_digest: Callable[[str], str | None]
) -> bool:
    """Return whether the tables have rows that the present steps of `pipeline` did not produce."""
    is_changed = has_steps_changed(success, compute_step_digests(project, pipeline), get_digest)
    return is_changed or read_target_record(project, pipeline.id).has_older_rows


def validate_full_refresh(project: Project, pipeline: Pipeline, watermarks: Mapping[str, Watermark]) -> None:
    """Raise if the rows that `watermarks` cover are in no table, so that a full refresh could not replace them."""
    has_tables = any(step.traits.table_writes for step in pipeline.steps)
    if watermarks and not (has_tables or read_target_record(project, pipeline.id).loads):
        raise ConflictError(
            f"--full-refresh replaces the rows of tables, and {pipeline.id} writes none. Remove the rows that it "
            f"has loaded, and then run {project.format_command('watermark', pipeline.id, '--reset')}.",
            code="unsupported",
        )


def flag_increments(
    pipeline: Pipeline, loads: Iterable[TableLoad], watermarks: Mapping[str, Watermark]
) -> list[TableLoad]:
    """Return the `loads` of a run that started from `watermarks`, with `is_increment` set on the partial ones."""
    complete_resources = list_complete_resources(pipeline)
    # A source with no watermark yet is read whole, unless its resource may receive the rows of another.
    if not any(step.traits.concatenates_resources or step.runs_user_code for step in pipeline.steps):
        source_names = (step.traits.source.resource_name for step in pipeline.steps if step.traits.source)
        complete_resources.update(name for name in source_names if name and name not in watermarks)
    return [
        replace(load, is_increment=not (load.is_overwrite or load.resource in complete_resources)) for load in loads
    ]


def _create_planning_verifier(project: Project, pipeline_id: str, record: TargetRecord) -> TargetVerifier:
    return TargetVerifier(
        writer=Writer(project.get_writer_id(pipeline_id), project.instance.name, project.declared_name, pipeline_id),
        record=record,
        legacy_writer_id=_get_legacy_writer_id(project, pipeline_id),
        known_run_ids=frozenset(run.run for run in project.state.list_runs(pipeline_id)),
    )


def _get_legacy_writer_id(project: Project, pipeline_id: str) -> str:
    return digest_value((str(project.root), pipeline_id))


def build_load_record(load: TableLoad, run_id: str) -> LoadRecord:
    min_row_count = min(load.row_count, 1) if load.mode.is_keyed else load.row_count
    return LoadRecord(load, run_id, load.digest, min_row_count)
