"""A project under test, and the oracle: a run leaves the rows of a full run from nothing, or fails and changes none."""

from collections import Counter
from copy import deepcopy

from stateful import model
from stateful.pipelines import BAD_ROW, CORRECTED_ROW, LATE_ROW, MISMATCH, MISSING_COLUMN, Pipeline
from stateful.sources import DROPPED_COLUMN
from stateful.state_stores import STATE_CLASSES
from stateful.targets import QUARANTINE_TABLE, TABLE, TARGET_CLASSES, SqlTarget

from support.project import Project

FULL_REFRESH = ("all", "--full-refresh")
_CAUSES_BY_CODE = frozendict(
    {"cast-failed": BAD_ROW, "changed-row": CORRECTED_ROW, "late-row": LATE_ROW, "schema-mismatch": MISSING_COLUMN}
)


class History:
    def __init__(self, directory, scenario, services, counts):
        self.directory = directory
        self.scenario = scenario
        self.services = services
        self.counts = counts
        self.log = [repr(scenario)]
        self.pipelines = [Pipeline(index, scenario) for index in range(scenario.pipeline_count)]
        self.has_renamed_pipeline = False
        self.target_backups = []
        self.state_backups = []
        self._create_project("tested", STATE_CLASSES[scenario.state])

    def _create_project(self, name, state_class):
        self.project = Project(self.directory / name / "project")
        if self.scenario.is_fused:
            self.project.environment["STREAMDAG_FUSE"] = "1"
        self.target = TARGET_CLASSES[self.scenario.target](self.project, self.services)
        self.state = state_class(self.project, self.services)

    def change_scenario(self, **settings):
        self.scenario = self.scenario._replace(**settings)
        for pipeline in self.pipelines:
            pipeline.source.scenario = self.scenario

    def permit_mismatch(self):
        """Permit a refusal of any pipeline, because the state may no longer describe the target."""
        for pipeline in self.pipelines:
            pipeline.refusal_causes.add(MISMATCH)

    def drop_target(self):
        for table in (TABLE, QUARANTINE_TABLE):
            self.target.drop(table)
        self.permit_mismatch()

    def back_up(self):
        self.log.append(f"back up the target and the state as number {len(self.target_backups)}")
        self.target_backups.append((self.target.back_up(), deepcopy([item.exemptions for item in self.pipelines])))
        self.state_backups.append(self.state.back_up())

    def restore_target(self, index):
        backup, all_exemptions = self.target_backups[index]
        self.target.restore(backup)
        for pipeline, exemptions in zip(self.pipelines, all_exemptions, strict=True):
            pipeline.exemptions |= exemptions

    def run(self, *arguments, kill_point=None):
        """Run `streamdag run ARGUMENTS`, check the target, and resolve each refusal as its message advises."""
        is_refresh = "--full-refresh" in arguments
        old_records = self._read_records()
        result = self._run_command("run", *arguments, "--json", kill_point=kill_point)
        for pipeline in self.pipelines:
            pipeline.record_run()
        if result.is_killed:
            self._check_killed_run(old_records, kill_point, is_refresh)
            return
        self.counts["runs"] += 1
        failures = {entry["id"]: entry for entry in result.parse_json() if not entry["success"]}
        assert result.status == bool(failures), result.output
        self.counts["refusals" if failures else "successes"] += 1
        records = self._read_records()
        for pipeline in self.pipelines:
            if pipeline.id in failures:
                self._check_refusal(pipeline, failures[pipeline.id])
                self._check_atomicity(pipeline, old_records[pipeline], records[pipeline], has_failed=True)
            elif arguments[0] in (pipeline.id, "all", "dirty"):
                if is_refresh:
                    pipeline.record_full_refresh()
                self._check_success(pipeline, records[pipeline])
            else:
                _assert_equal(records[pipeline], old_records[pipeline])
        if failures:
            self._resolve_refusal(arguments, next(iter(failures.values())))

    def check_full_run(self):
        """Compare a real run from nothing with the model, and with the target unless any of its rows are exempt."""
        tested_records = self._read_records()
        self.log.append("create a new project with the same sources, an empty target and no state")
        self._create_project("reference", STATE_CLASSES["default"])
        result = self._run_command("run", "all")
        assert result.status == 0, result.output
        for pipeline, records in self._read_records().items():
            self._check_rows(pipeline, records, model.Exemptions())
            if not pipeline.exemptions.has_exempt_rows:
                self.counts["direct comparisons with a full run"] += 1
                _assert_equal(tested_records[pipeline], records, pipeline.exemptions)

    def _run_command(self, *arguments, kill_point=None):
        definitions = {}
        for pipeline in self.pipelines:
            pipeline.source.write(self.project)
            definitions[pipeline.name] = self.scenario.create_definition(pipeline.source, self.target)
        self.project.write_pipelines(**definitions)
        result = self.services.run_command(self.project, arguments, kill_point)
        outcome = f"killed at {kill_point}" if result.is_killed else f"exit status {result.status}"
        self.log.append(f"$ streamdag {' '.join(arguments)}  # {outcome}")
        assert "Traceback" not in result.output, result.output
        return result

    def _read_records(self):
        """Return the target's records by the pipeline whose source has their category."""
        records = map(model.normalize_record, self.target.read_rows(TABLE))
        groups = model.group_records(records, lambda record: record["category"].partition("-")[0])
        records_by_pipeline = {pipeline: groups.pop(pipeline.source.name, []) for pipeline in self.pipelines}
        assert not groups, f"The target has rows of no source: {groups}"
        return records_by_pipeline

    def _check_rows(self, pipeline, records, exemptions):
        expected_records = model.compute_expected_records(self.scenario, pipeline.source, exemptions, records)
        _assert_equal(records, expected_records, exemptions)

    def _check_success(self, pipeline, records):
        assert BAD_ROW not in pipeline.refusal_causes, f"{pipeline.id} succeeded with a bad row and `on_error: fail`."
        self._check_rows(pipeline, records, pipeline.exemptions)
        pipeline.refusal_causes.clear()
        if any(DROPPED_COLUMN not in other.source.columns for other in self.pipelines):
            pipeline.exempt_dropped_column()  # older files, or the other pipeline, may still have the column
        if self.scenario.on_error == "quarantine" and self.scenario.loading != "full":
            self._check_quarantine(pipeline)

    def _check_quarantine(self, pipeline):
        serials = Counter(int(row["serial"]) for row in self.target.read_rows(QUARANTINE_TABLE))
        for row in pipeline.source.rows:
            if row.is_bad:
                assert serials[row.serial] == 1, f"{row} was quarantined {serials[row.serial]} times."

    def _check_refusal(self, pipeline, failure):
        code = failure["error_code"]
        self.log.append(f"  {pipeline.id} [{code}] {failure['error']}")
        self.counts[f"code: {code}"] += 1
        assert code not in (None, "internal-error"), failure
        causes = set(pipeline.refusal_causes)
        if not self._requires_all_columns():
            causes.discard(MISSING_COLUMN)
        is_permitted = _CAUSES_BY_CODE.get(code) in causes or (MISMATCH in causes and code != "cast-failed")
        is_permitted |= code == "shared-table" and (self.has_renamed_pipeline or len(self.pipelines) > 1)
        assert is_permitted, f"{pipeline.id} was refused with {code}, but the permitted causes are {causes}."

    def _requires_all_columns(self):
        """Return whether the target rejects a load that lacks one of its columns."""
        is_overwrite = (self.scenario.mode, self.scenario.loading) == ("overwrite", "full")
        return not isinstance(self.target, SqlTarget) and (is_overwrite or self.scenario.mode == "merge_upsert")

    def _resolve_refusal(self, arguments, failure):
        """Each case removes a cause of refusals, so the recursion ends."""
        if failure["error_code"] == "cast-failed":
            self.log.append("delete the bad rows")
            for pipeline in self.pipelines:
                pipeline.delete_bad_rows()
            self.run(*arguments)
        elif failure["error_code"] == "late-row" and self.scenario.late_rows == "default":
            assert "late_rows" in failure["error"], failure
            self.log.append("set late_rows: load")
            self.change_scenario(late_rows="load")
            for pipeline in self.pipelines:
                pipeline.refusal_causes.discard(LATE_ROW)
            self.run(*arguments)
        elif failure["error_code"] == "shared-table" and arguments == FULL_REFRESH:
            assert "Drop the table" in failure["error"], failure
            self.log.append("drop the tables")
            self.drop_target()
            self.run(*FULL_REFRESH)
        else:
            assert "--full-refresh" in failure["error"], f"The error does not name --full-refresh: {failure}"
            assert "--full-refresh" not in arguments, f"The full refresh was refused: {failure}"
            self.run(*FULL_REFRESH)

    def _check_killed_run(self, old_records, kill_point, is_refresh):
        self.counts[f"killed: {kill_point.phase}"] += 1
        result = self._run_command("plan")
        assert result.status == 0, result.output
        for pipeline, records in self._read_records().items():
            is_changed = model.to_multiset(records) != model.to_multiset(old_records[pipeline])
            self.counts[f"after a kill: {'new' if is_changed else 'old'} rows"] += 1
            if is_refresh and is_changed:  # one transaction, with windows too
                self._check_rows(pipeline, records, model.Exemptions())
            else:
                self._check_atomicity(pipeline, old_records[pipeline], records, has_failed=False)

    def _check_atomicity(self, pipeline, old_records, records, has_failed):
        """Check that `records` are all old or, unless the run `has_failed`, all new; for each window separately."""
        scenario = self.scenario
        exemptions = pipeline.exemptions
        if model.to_multiset(records) == model.to_multiset(old_records):
            return
        if not scenario.has_windows:
            if has_failed:
                _assert_equal(records, old_records)
            self._check_rows(pipeline, records, exemptions)
            return
        alternatives = [old_records, *model.list_window_results(scenario, pipeline.source, exemptions, records)]
        # A merge replaces the rows of other windows, so its unit is a key.
        key = scenario.key
        get_unit = (lambda record: record[key]) if key else lambda record: model.get_window_index(scenario, record)
        groups, *alternative_groups = (model.group_records(items, get_unit) for items in (records, *alternatives))
        for unit in groups.keys() | alternative_groups[0].keys():
            candidates = [alternative_groups[0][unit], *filter(None, (new[unit] for new in alternative_groups[1:]))]
            is_whole = model.to_multiset(groups[unit], exemptions) in (
                model.to_multiset(candidate, exemptions) for candidate in candidates
            )
            is_replaceable = not groups[unit] and len(candidates) == 1  # no window has rows of it any more
            assert is_whole or is_replaceable, f"The rows of {unit} are neither old nor new: {groups[unit]}"


def _assert_equal(records, expected_records, exemptions=None):
    actual = model.to_multiset(records, exemptions)
    expected = model.to_multiset(expected_records, exemptions)
    differences = [
        f"  {label} {row_count} x {', '.join(f'{name}={value}' for name, value in row if name != 'at')}"
        for label, rows in (("missing", expected - actual), ("unexpected", actual - expected))
        for row, row_count in rows.items()
    ]
    assert not differences, "\n".join(["The target has the wrong rows:", *differences])
