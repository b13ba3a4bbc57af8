"""Minimal records for tests that fill a state directly."""

import json
import time

from streamdag.model.codec import decode_record, encode_record
from streamdag.model.run_inputs import RunInputs
from streamdag.model.run_records import SpecSettings, Success, WatermarkStatus, WindowSuccess


def round_trip(record):
    """Return `record` as it is read from a store."""
    return decode_record(json.loads(json.dumps(encode_record(record))), type(record))


def create_success(**overrides):
    settings = SpecSettings(
        variable_digests={},
        environment_digest="environment",
        constraints="fail",
        watermark_status=WatermarkStatus.NONE,
        has_windows=False,
        checks_digest="checks",
        streamdag_version="0.1.0",
    )
    defaults = {
        "run_id": "run",
        "started_at": time.time(),
        "step_digests": (),
        "settings": settings,
        "inputs": RunInputs(),
        "upstream_versions": {},
        "outputs": {},
        "table_loads": (),
        "is_finalized": True,
        "package_path": None,
        "version": "version",
        "stats": {},
    }
    return Success(**defaults | overrides)


def create_window_success(applied_at):
    return WindowSuccess(
        applied_at=applied_at,
        version="version",
        spec_digest="spec",
        streamdag_version="0.1.0",
        files={},
        upstream_versions={},
    )
