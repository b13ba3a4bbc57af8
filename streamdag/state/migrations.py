"""The conversion of JSON values from format 1, which streamdag 0.1.0 wrote, to format 2.

A repository converts a value when it reads it, and stores format 2 when it next writes that record. So there is no
migration pass that a crash could interrupt, reading needs no write access, and a value remains readable if a command of
the earlier release writes it after the upgrade. A record type that has no function here has the same layout in both.
"""

from typing import Any

from streamdag.model.run_inputs import UNSTABLE_DIGEST
from streamdag.storage.addresses import redact_address
from streamdag.storage.urls import strip_url

type JsonObject = dict[str, Any]

_VARIABLE_PREFIX = "its variable "
_WATERMARK_STATUSES = {None: "none", "kept": "active", "moved": "rewound"}


def migrate_success(success: JsonObject) -> JsonObject:
    inputs = success["inputs"]
    return {
        "run_id": success["run"],
        "started_at": success["started"],
        "step_digests": success["steps"],
        "settings": _migrate_settings(success["settings"]),
        "inputs": {
            **inputs,
            "files": _migrate_digests(inputs["files"]),
            "urls": list(map(_redact_url, inputs["urls"])),
        },
        "upstream_versions": {redact_address(name): version for name, version in success["upstream"].items()},
        "outputs": success["outputs"],
        "table_loads": [_migrate_table_load(load) for load in success["tables"]],
        "is_finalized": success["finalized"],
        "package_path": success["package"],
        "version": success["version"],
        "stats": success["stats"],
    }


def migrate_window(window: JsonObject) -> JsonObject:
    record = {"until": window["until"], "error": window.get("error"), "is_running": window.get("running", False)}
    if "version" in window:
        spec_digest, _, streamdag_version = window["spec"].partition("@")
        record["last_success"] = {
            "applied_at": window["at"],
            "version": window["version"],
            "spec_digest": spec_digest,
            "streamdag_version": streamdag_version or "0.1.0",
            "files": _migrate_digests(window["files"]),
            "upstream_versions": window["upstream"],
            "glob_inputs": window.get("globs"),
        }
    return record


def migrate_watermarks(watermarks: JsonObject) -> JsonObject:
    return {load_name: _migrate_watermark(watermark) for load_name, watermark in watermarks.items()}


def migrate_provider_watermarks(record: JsonObject) -> JsonObject:
    return {"known_values": record["known"], "updated_ns": record.get("noted")}


def migrate_lineage(lineage: JsonObject) -> JsonObject:
    return {
        "run_id": lineage["run"],
        "directory": lineage["folder"],
        "traces": list(map(_migrate_trace, lineage["steps"])),
    }


def migrate_version_history(history: JsonObject) -> JsonObject:
    held = history["held"]
    return {
        "retained": [_migrate_version(version) for version in history["kept"]],
        "held": held and {"version": _migrate_version(held["version"]), "reason": held["why"]},
    }


def migrate_journal(journal: JsonObject) -> JsonObject:
    """Convert `journal` from format 1. The values in `changes` stay in format 1, and recovery stores them unchanged."""
    loads = journal["loads"]
    return {
        "pipeline_id": loads["pipeline"],
        "pipeline_directory": loads["folder"],
        "moves": journal["moves"],
        "table_loads": [_migrate_table_load(load) for load in loads["tables"]],
        "obsolete_paths": journal["obsolete"],
        "changes": journal["changes"],
        "snapshot": journal.get("snapshot"),
    }


def _migrate_trace(trace: JsonObject) -> JsonObject:
    def rename_keys(record: JsonObject, **new_keys: str) -> JsonObject:
        return {new_keys.get(key, key): value for key, value in record.items()}

    return {
        **rename_keys(trace, gone="removed_tables", spared="unchanged_tables"),
        "changed": {name: rename_keys(change, was="input_name") for name, change in trace["changed"].items()},
        "written": [rename_keys(table, to="target", headed="fields_by_title") for table in trace["written"]],
    }


def _migrate_settings(settings: JsonObject) -> JsonObject:
    return {
        "variable_digests": {
            label.removeprefix(_VARIABLE_PREFIX): digest
            for label, digest in settings.items()
            if label.startswith(_VARIABLE_PREFIX)
        },
        "environment_digest": settings["its `environment`"],
        "constraints": settings["its `constraints`"],
        "watermark_status": _WATERMARK_STATUSES[settings.get("its watermark")],
        "has_windows": settings["its `windows`"] == "True",
        "checks_digest": settings["its `checks`"],
        "streamdag_version": settings["streamdag's version"],
    }


def _redact_url(url: JsonObject) -> JsonObject:
    """Remove a literal token from the address. The spec supplies it when the URL is checked."""
    return {**url, "address": redact_address(url["address"]), "name": strip_url(url["name"])}


def _migrate_digests(digests: JsonObject) -> JsonObject:
    return {path: UNSTABLE_DIGEST if value == "changed during the run" else value for path, value in digests.items()}


def _migrate_watermark(watermark: JsonObject) -> JsonObject:
    field_names = [field["name"] for field in watermark["fields"]]
    return {
        "columns": watermark["columns"],
        "column_watermarks": {
            column: {
                "position_type": column_watermark["kind"],
                "highest": column_watermark["highest"],
                "lower_bound": column_watermark["floor"],
                "digest_bound": column_watermark["floor"],
                "is_queryable": column_watermark["queryable"],
                "time_format": column_watermark.get("form"),
            }
            for column, column_watermark in watermark["marks"].items()
        },
        "boundaries": [{**boundary, "columns": field_names} for boundary in watermark["boundaries"]],
        "files": watermark["files"],  # with their queries, which the digests of an `origin_field` contain
        "fields": watermark["fields"],
        "provider_values": watermark.get("given", {}),
        "reloads_boundary": watermark.get("again", False),
    }


def _migrate_version(version: JsonObject) -> JsonObject:
    lineage = version.get("lineage")
    return {
        "success": migrate_success(version),
        "lineage": lineage and migrate_lineage(lineage),
        "watermarks": migrate_watermarks(version.get("watermarks", {})),
    }


def _migrate_table_load(load: JsonObject) -> JsonObject:
    profiles = load.get("profiles")
    return {
        **{key: load[key] for key in ("address", "schema", "table", "resource", "mode", "digest", "columns")},
        "destination": load.get("lake", "sql"),
        "options": {key: load[key] for key in ("catalog", "compression") if key in load},
        "merge_keys": load["update_keys"],
        "effective_column": load.get("effective"),
        "window": load.get("window"),
        "primary_key": load["primary"],
        "unique_keys": load["unique"],
        "indexes": load["indexes"],
        "foreign_keys": [[key["columns"], key["table"], key["parent_columns"]] for key in load["foreign"]],
        "partition_by": load.get("partition_by", []),
        "is_quarantine": load.get("rejected", False),
        "rows_path": load["file"],
        "row_count": load["rows"],
        "empty_columns": load["empty"],
        "profiles": profiles
        and {name: {**profile, "narrower_type": profile.get("narrower_kind")} for name, profile in profiles.items()},
        "scales": load.get("scales", {}),
    }
