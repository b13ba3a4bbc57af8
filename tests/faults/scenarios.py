"""The projects under test, and a model of the rows that each publishes from the old and the new input."""

from collections.abc import Mapping
from typing import NamedTuple

from support.project import dump, set_types, step

OLD = "old"
NEW = "new"
COLUMNS = ("id", "value", "sequence")
_WINDOW_STARTS = ["2024-01-01T00:00:00+00:00", "2024-01-02T00:00:00+00:00"]
_ROW_COUNT = 300


def create_input_rows(version):
    """Return the input rows of `version`. The NEW rows update half of the OLD keys, and add as many keys."""
    first_key = 0 if version == OLD else _ROW_COUNT // 2
    sequence_offset = 0 if version == OLD else 1000
    keys = range(first_key, first_key + _ROW_COUNT)
    return [(str(key), f"{version} {key}", str(key + sequence_offset)) for key in keys]


def get_expected_rows(write_mode, version, *, is_first_run):
    """Return the rows of a table, or None if it must not exist."""
    if is_first_run and version == OLD:
        return None
    if is_first_run or version == OLD or write_mode == "overwrite":
        return create_input_rows(version)
    all_rows = create_input_rows(OLD) + create_input_rows(NEW)
    return all_rows if write_mode == "append" else list({row[0]: row for row in all_rows}.values())


class Output(NamedTuple):
    destination: str  # directory, zip, sqlite, postgresql, delta or iceberg
    path: str  # for PostgreSQL, the table's name
    write_mode: str = "overwrite"
    sql_parameters: Mapping[str, str] = frozendict()  # more parameters of `dump_to_sql`

    def resolve_path(self, root, window_start):
        return root / self.path.replace("${window.since}", window_start or "")

    def create_dump_step(self):
        options = {"mode": self.write_mode}
        if self.write_mode == "merge_upsert":
            options["keys"] = ["id"]
        sql_table = {"resource-name": "t", **options}
        match self.destination:
            case "directory":
                return dump(self.path)
            case "zip":
                return step("dump_to_zip", **{"out-file": self.path})
            case "delta":
                return step("dump_to_delta", resource="t", path=self.path, **options)
            case "iceberg":
                warehouse, namespace, table = self.path.rsplit("/", 2)
                return step("dump_to_iceberg", resource="t", path=warehouse, table=f"{namespace}.{table}", **options)
            case "sqlite":
                engine = f"sqlite:///{self.path}"
                return step("dump_to_sql", engine=engine, tables={"t": sql_table}, **self.sql_parameters)
        return step("dump_to_sql", tables={self.path: sql_table}, **self.sql_parameters)


class Scenario(NamedTuple):
    outputs: list[Output]
    old_resources: tuple[str, ...] = ("t",)
    new_resources: tuple[str, ...] = ("t",)
    has_cached_step: bool = False  # the step is user code, and the pipeline also has a check
    has_windows: bool = False
    is_first_run: bool = False  # the project has never run, so OLD means that no output exists
    retries: int = 0

    @property
    def has_watermark(self):
        return any(output.write_mode == "append" for output in self.outputs)

    @property
    def window_starts(self):
        """The window start of each atomic publication, or `[None]` for a pipeline without windows."""
        return _WINDOW_STARTS if self.has_windows else [None]

    def uses_destination(self, destination):
        return any(output.destination == destination for output in self.outputs)

    def get_resource_names(self, version):
        return self.old_resources if version == OLD else self.new_resources

    def write_project(self, project, version):
        """Write the spec, and `version` of the input files."""
        if self.has_watermark:
            file_stems = [version]
            steps = [step("load", from_="in/*.csv", name="t", watermark="sequence")]
        elif self.has_windows:
            file_stems = _WINDOW_STARTS
            steps = [step("load", from_="in/${window.since}.csv", name="t")]
        else:
            file_stems = self.get_resource_names(version)
            steps = [step("load", from_=f"in/{name}.csv", name=name) for name in file_stems]
        csv_text = "".join(f"{','.join(row)}\n" for row in [COLUMNS, *create_input_rows(version)])
        for stem in file_stems:
            project.write(f"in/{stem}.csv", csv_text)
        settings = {"retries": self.retries}
        if self.has_windows:
            settings["windows"] = {"cron": "@daily", "begin": "2024-01-01", "end": "2024-01-03"}
        if self.has_cached_step:
            steps += [{**project.write_row_script("user_step", "pass"), "cache": True}, set_types(id="integer")]
            settings["checks"] = [{"row_count": {"max_drop": "10%"}}]
        steps += [output.create_dump_step() for output in self.outputs]
        project.write_pipelines(p={"pipeline": steps, **settings})


_PACKAGE = Output("directory", "out/package")
# `updated_column` makes the step write a temporary SQLite file of keys in the run's directory.
_SQLITE_WITH_KEY_SET = Output("sqlite", "out/a.db", "merge_upsert", sql_parameters={"updated_column": "updated"})
# A scenario's name is part of the seed of its trials.
SCENARIOS = {
    "files": Scenario(
        [_PACKAGE, Output("zip", "out/package.zip")], old_resources=("t", "u", "v"), new_resources=("t", "u", "w")
    ),
    "cached": Scenario([_PACKAGE, _SQLITE_WITH_KEY_SET], has_cached_step=True),
    "sqlite": Scenario([Output("sqlite", "out/a.db", "append"), Output("sqlite", "out/b.db", "merge_upsert")]),
    "postgresql": Scenario([Output("postgresql", "replaced"), _PACKAGE]),
    "postgresql-grows": Scenario(
        [
            Output("postgresql", "appended", "append"),
            Output("postgresql", "merged", "merge_upsert"),
            Output("sqlite", "out/a.db", "append"),
        ]
    ),
    "delta": Scenario([Output("delta", "out/replaced"), _PACKAGE]),
    "delta-grows": Scenario([Output("delta", "out/appended", "append"), Output("delta", "out/merged", "merge_upsert")]),
    "windows": Scenario([Output("directory", "out/${window.since}"), Output("sqlite", "out/a.db")], has_windows=True),
    "iceberg": Scenario([Output("iceberg", "out/lake/default/replaced"), _PACKAGE]),
    "iceberg-grows": Scenario(
        [
            Output("iceberg", "out/lake/default/appended", "append"),
            Output("iceberg", "out/lake/default/merged", "merge_upsert"),
        ]
    ),
    "first": Scenario([_PACKAGE, Output("sqlite", "out/a.db"), Output("postgresql", "replaced")], is_first_run=True),
    "first-grows": Scenario(
        [Output("delta", "out/appended", "append"), Output("iceberg", "out/lake/default/merged", "merge_upsert")],
        is_first_run=True,
    ),
}
