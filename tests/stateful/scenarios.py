"""The settings that a history draws once, and the pipeline definition that they give."""

from datetime import datetime, timedelta
from typing import NamedTuple

from hypothesis import strategies as st

from support.project import step

START = datetime(2024, 1, 1)
HOURS_PER_DAY = 24
LOOK_BACK_HOURS = 2
MERGE_KEYS = frozendict(merge_upsert="id", merge_overwrite="category", scd2="id")
# Without a watermark or windows, `append` adds every row again by design. The other omitted modes are spec errors.
MODES_BY_LOADING = frozendict(
    watermark=("append", "append", "merge_upsert", "merge_upsert", "merge_overwrite", "scd2"),
    windows=("append", "overwrite", "merge_upsert", "merge_overwrite"),
    full=("overwrite", "overwrite", "merge_upsert", "merge_overwrite", "scd2"),
)
# A value that is repeated is drawn more often.
CHOICES = frozendict(
    loading=("watermark", "watermark", "watermark", "watermark", "windows", "windows", "full"),
    source=("file", "glob", "database"),
    state=("default", "default", "url", "redis"),
    on_error=("fail", "drop", "quarantine"),
    pipeline_count=(1, 1, 1, 2),
    is_fused=(True,) * 9 + (False,),
)
WATERMARK_CHOICES = frozendict(watermark=("hour", "at"), late_rows=("default", "default", "load", "skip", "look_back"))


def to_datetime(hour):
    return START + timedelta(hours=hour)


class Scenario(NamedTuple):
    target: str
    mode: str
    loading: str
    source: str
    state: str
    on_error: str
    pipeline_count: int
    is_fused: bool
    watermark: str | None = None  # the column
    late_rows: str | None = None
    window_hours: int = HOURS_PER_DAY
    # For `merge_overwrite` with a watermark on a glob: whether a new file repeats the earlier rows of its groups.
    has_whole_groups: bool | None = None

    @property
    def has_windows(self):
        return self.loading == "windows"

    @property
    def has_files_per_window(self):
        return self.has_windows and self.source == "glob"

    @property
    def key(self):
        return MERGE_KEYS.get(self.mode)

    def create_definition(self, source, target):
        steps = [
            step("load", name="t", **source.get_load_parameters(), **self._get_watermark_parameters()),
            step("set_types", types={"at": {"type": "datetime"}}),
        ]
        if self.has_windows and self.source == "file":
            condition = "\"at\" >= timestamp '${window.since}' and \"at\" < timestamp '${window.until}'"
            steps.append(step("sql", query=f"select * from t where {condition}", name="t"))
        steps.append(step("set_types", types={"amount": {"type": "integer"}}, on_error=self.on_error))
        options = {"mode": self.mode}
        if self.key:
            options["keys"] = [self.key]
        if self.mode == "scd2":
            options["effective_column"] = "at"
        definition = {"pipeline": [*steps, target.create_dump_step(options)]}
        if self.has_windows:
            cron = "@daily" if self.window_hours == HOURS_PER_DAY else f"0 */{self.window_hours} * * *"
            end = to_datetime(source.end_hour)
            definition["windows"] = {"cron": cron, "begin": str(START.date()), "end": str(end.date())}
        return definition

    def _get_watermark_parameters(self):
        parameters = {"watermark": self.watermark} if self.watermark else {}
        if self.late_rows == "look_back":
            parameters["look_back"] = f"{LOOK_BACK_HOURS}h" if self.watermark == "at" else LOOK_BACK_HOURS
        elif self.late_rows in ("load", "skip"):
            parameters["late_rows"] = self.late_rows
        return parameters


@st.composite
def draw_scenario(draw, target):
    settings = {name: draw(st.sampled_from(values)) for name, values in CHOICES.items()}
    mode = draw(st.sampled_from(MODES_BY_LOADING[settings["loading"]]))
    if settings["loading"] == "watermark":
        settings |= {name: draw(st.sampled_from(values)) for name, values in WATERMARK_CHOICES.items()}
        if (mode, settings["source"]) == ("merge_overwrite", "glob"):
            settings["has_whole_groups"] = draw(st.booleans())
    if mode == "overwrite":  # a table that is replaced has one writer
        settings["pipeline_count"] = 1
    return Scenario(target, mode, **settings)
