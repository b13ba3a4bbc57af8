"""`datapackage_pipelines.utilities.stat_utils`."""

from typing import Any

from streamdag.model.step_task import DPP_PACKAGE_URL_KEY, DPP_STATS_KEY

STATS_DPP_KEY = DPP_STATS_KEY
STATS_OUT_DP_URL_KEY = DPP_PACKAGE_URL_KEY


def user_facing_stats(stats: Any) -> dict[str, Any] | None:
    return {key: value for key, value in stats.items() if key != DPP_STATS_KEY} if isinstance(stats, dict) else None
