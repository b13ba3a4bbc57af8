"""The queries about one pipeline: its spec, its windows, its tables and their diff."""

import json
from dataclasses import asdict
from keyword import iskeyword

lazy import yaml

from streamdag.dashboard.field_origins import get_field_origins
from streamdag.dashboard.queries import Json
from streamdag.errors import StreamdagError
from streamdag.executor.preload import import_pyarrow_without_numpy
from streamdag.lineage.columns import ColumnLineage
from streamdag.model.descriptor import to_json
from streamdag.model.version_locations import VersionLocations
from streamdag.planner.planner import Planner
from streamdag.publish import version_locations
from streamdag.publish.diff_selection import DiffSide, select_diff_sides
from streamdag.redaction import map_strings, redact
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.step import Check, Step
lazy from streamdag.checks.versions.diff import diff_versions
lazy from streamdag.checks.versions.preview import preview_table
lazy from streamdag.checks.versions.reader import open_temporary_engine, open_version_pair

_MEMORY_BYTES = 400_000_000
_MAX_TABLES = 50
_MAX_ROWS = 100
_MAX_CELLS = 10_000
_MAX_CELL_LENGTH = 300
_MAX_TRACED_FIELDS = 300
_DIFF_SAMPLE_COUNT = 10
_WINDOWS_PER_PAGE = 1500


def describe_spec(planner: Planner, pipeline: Pipeline) -> Json:
    """Return the parsed spec, with variables substituted and without the keys that can contain secrets."""
    definition = {
        "title": pipeline.definition.title,
        "description": pipeline.definition.description,
        "schedule": pipeline.definition.crontab and {"crontab": pipeline.definition.crontab},
        "windows": pipeline.windows and {"cron": pipeline.windows.cron, "timezone": pipeline.windows.timezone},
        "dependencies": _describe_dependencies(pipeline),
        "sources": pipeline.definition.sources,
        "pipeline": list(map(_describe_step, pipeline.steps)),
        "checks": list(map(_describe_check, pipeline.checks)),
    }
    redacted = redact(json.loads(to_json(_omit_empty_values(definition))))
    text = yaml.safe_dump(redacted, sort_keys=False, allow_unicode=True, width=100)
    # An invalid spec may have no line numbers; its errors include their own locations.
    return {"definition": redacted, "text": text, "where": "" if pipeline.errors else pipeline.format_location(())}


def _describe_dependencies(pipeline: Pipeline) -> list[Json]:
    upstreams_with_contracts = {contract.upstream for contract in pipeline.depends_on.contracts if not contract.project}
    return [
        *(
            _omit_empty_values({"pipeline": contract.upstream, "project": contract.project, "contract": contract.level})
            for contract in pipeline.depends_on.contracts
        ),
        *({"pipeline": name} for name in pipeline.depends_on.pipelines if name not in upstreams_with_contracts),
        *({"datapackage": address} for address in pipeline.depends_on.packages),
    ]


def _describe_check(check: Check) -> Json:
    properties = {"tables": check.tables, "against": check.against, "on_failure": check.is_warning_only and "warn"}
    return _describe_step(check.step) | _omit_empty_values(properties)


def _describe_step(step: Step) -> Json:
    # A parameter that is a Python keyword, such as `from`, is stored with a trailing underscore.
    parameters = {
        key[:-1] if iskeyword(str(key)[:-1]) and key[-1] == "_" else key: value
        for key, value in step.parameters.items()
    }
    if isinstance(headers := parameters.get("http_headers"), dict):
        parameters["http_headers"] = dict.fromkeys(headers, "…")
    flags = {"cache": step.cache, "validate": step.validate, "split": step.split}
    properties = {"code": step.code, "exec": step.command, **flags, "inputs": step.inputs, "parameters": parameters}
    definition = _omit_empty_values({"run": step.name, **properties})
    if step.lineage is not None:  # an empty lineage is a declaration too
        definition["lineage"] = step.lineage
    return definition


def _omit_empty_values(properties: Json) -> Json:
    return {key: value for key, value in properties.items() if value}


def describe_windows(planner: Planner, pipeline: Pipeline, page: int) -> Json:
    """Return one page of window states. Page 0 has the latest windows."""
    if not pipeline.windows or planner.graph.list_errors(pipeline):
        raise StreamdagError(f"{pipeline.id} has no windows, or its spec is invalid.", code="no-windows")
    states = planner.change_detector.plan_windows(pipeline).list_states()
    format_timestamp = pipeline.windows.format_timestamp
    end = max(0, len(states) - page * _WINDOWS_PER_PAGE)
    return {
        "cron": pipeline.windows.cron,
        "timezone": pipeline.windows.timezone,
        "has_earlier": end > _WINDOWS_PER_PAGE,
        "windows": [
            {
                "since": format_timestamp(state.window.since),
                "until": format_timestamp(state.window.until),
                "status": state.status,
                "reason": str(state.reason or ""),
            }
            for state in states[max(0, end - _WINDOWS_PER_PAGE) : end]
        ],
    }


def preview_tables(planner: Planner, pipeline: Pipeline) -> Json:
    import_pyarrow_without_numpy()
    with open_temporary_engine(_MEMORY_BYTES) as engine:
        locations = version_locations.locate_published(planner, pipeline.id)
        tables, _ = open_version_pair(locations, VersionLocations(), engine)
        previews = [
            preview_table(name, table, _get_row_limit(len(table.fields)))
            for name, table in list(tables.items())[:_MAX_TABLES]
        ]
    lineage = ColumnLineage(planner)
    return {
        "tables": [
            {
                **asdict(preview),
                "rows": map_strings(preview.rows, _truncate_cell, convert_key=str),
                "origins": [
                    get_field_origins(lineage, pipeline.id, preview.name, field["name"])
                    for field in preview.schema["fields"][:_MAX_TRACED_FIELDS]
                ],
            }
            for preview in previews
        ],
        "left_out": len(tables) - len(previews),
    }


def _get_row_limit(field_count: int) -> int:
    return max(1, min(_MAX_ROWS, _MAX_CELLS // max(1, field_count)))


def compare_versions(planner: Planner, pipeline: Pipeline) -> Json:
    new, old = select_diff_sides(planner, pipeline)
    import_pyarrow_without_numpy()
    with open_temporary_engine(_MEMORY_BYTES) as engine:
        new_tables, old_tables = open_version_pair(new.locations, old.locations, engine)
        table_diffs = list(diff_versions(new_tables, old_tables, engine, _DIFF_SAMPLE_COUNT))
    return {
        "new": _describe_diff_side(new),
        "old": _describe_diff_side(old),
        "notes": new.notes,
        "accept": None if new.status == "published" else planner.project.format_command("accept", pipeline.id),
        "tables": [
            {**asdict(table_diff), "samples": map_strings(table_diff.samples, _truncate_cell, convert_key=str)}
            for table_diff in table_diffs
        ],
    }


def _describe_diff_side(side: DiffSide) -> Json:
    return {"status": side.status, "started": side.version and side.version.started_at}


def _truncate_cell(cell: str) -> str:
    return f"{cell[:_MAX_CELL_LENGTH]}…" if len(cell) > _MAX_CELL_LENGTH else cell
