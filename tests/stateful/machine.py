"""The state machine. Each rule is an event, which new rows and a command may follow."""

import shutil
import sys
import tempfile
from pathlib import Path

from faults.interposer import PUBLISHING, RUNNING
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from stateful.history import FULL_REFRESH, History
from stateful.scenarios import HOURS_PER_DAY, START, draw_scenario
from stateful.services import KillPoint
from stateful.targets import QUARANTINE_TABLE, TABLE

EVENT_NAMES = []
_INDEXES = st.sampled_from(range(6))
_INCREMENTS = st.tuples(st.sampled_from([1, 0, 3]), st.sampled_from(range(3)))
_COMMANDS = st.sampled_from([None] * 7 + ["dirty"] * 3 + ["id"] * 2 + ["kill"])
_KILL_POINTS = st.sampled_from(
    [*(KillPoint(PUBLISHING, index) for index in range(10)), *(KillPoint(RUNNING, index) for index in (2, 12, 25, 40))]
)


def event(condition=lambda history: True, **strategies):
    """Define a rule from a method that takes a pipeline and a value of each of `strategies`."""

    def decorate(method):
        EVENT_NAMES.append(method.__name__)

        def apply_event(self, data):
            history = self.history
            pipeline = history.pipelines[data.draw(st.sampled_from(range(len(history.pipelines))))]
            arguments = {name: data.draw(strategy, label=name) for name, strategy in strategies.items()}
            self.counts[f"event: {method.__name__}"] += 1
            history.log.append(f"{method.__name__} {pipeline.id} {arguments or ''}")
            history.log.extend(f"  {row}" for row in method(self, pipeline, **arguments) or ())
            if data.draw(st.booleans()):
                history.log.extend(f"add {row}" for row in pipeline.add_new_rows([data.draw(_INCREMENTS)]))
            self.run_command(data, pipeline, data.draw(_COMMANDS))

        apply_event.__name__ = method.__name__
        return precondition(lambda self: condition(self.history))(rule(data=st.data())(apply_event))

    return decorate


def _has_backups(history):
    return bool(history.target_backups)


class HistoryMachine(RuleBasedStateMachine):
    def __init__(self, target, services, counts):
        super().__init__()
        self.target = target
        self.services = services
        self.counts = counts
        self.history = None

    @initialize(data=st.data())
    def create_project(self, data):
        # Hypothesis always tries the simplest example first. Rejecting it gives each seed one random history.
        assume(data.draw(st.booleans()))
        scenario = data.draw(draw_scenario(self.target))
        self.counts.update(f"{name}: {value}" for name, value in scenario._asdict().items() if value is not None)
        directory = Path(tempfile.mkdtemp(dir=self.services.directory))
        self.history = History(directory, scenario, self.services, self.counts)
        self.run_command(data, self.history.pipelines[0], data.draw(st.sampled_from(["dirty"] * 7 + ["kill"])))

    def teardown(self):
        if not self.history:
            return
        try:
            if error := sys.exception():
                error.add_note(self._format_history())
            else:
                self.history.run("dirty")
                self.history.check_full_run()
        except Exception as error:
            error.add_note(self._format_history())
            raise
        finally:
            shutil.rmtree(self.history.directory)

    def _format_history(self):
        return "\n    ".join(["History:", *self.history.log])

    def run_command(self, data, pipeline, command):
        history = self.history
        if command == "kill":
            history.run("dirty", kill_point=data.draw(_KILL_POINTS))
        elif command:
            history.run(pipeline.id if command == "id" else "dirty")
            if not history.target_backups or data.draw(st.booleans()):
                history.back_up()

    @event(increments=st.lists(_INCREMENTS, min_size=1, max_size=3))
    def add_new_rows(self, pipeline, increments):
        return pipeline.add_new_rows(increments)

    @event(delay_hours=st.sampled_from([1, 2, 5]))
    def add_late_row(self, pipeline, delay_hours):
        return pipeline.add_late_row(delay_hours)

    @event(index=_INDEXES)
    def add_late_version(self, pipeline, index):
        return pipeline.add_late_version(index)

    @event(index=_INDEXES)
    def add_duplicate_row(self, pipeline, index):
        return pipeline.add_duplicate_row(index)

    @event(is_in_future=st.booleans())
    def add_bad_row(self, pipeline, is_in_future):
        return pipeline.add_bad_row(is_in_future)

    @event(index=_INDEXES)
    def update_row(self, pipeline, index):
        return pipeline.update_row(index)

    @event(index=_INDEXES)
    def correct_row(self, pipeline, index):
        return pipeline.correct_row(index)

    @event()
    def add_column(self, pipeline):
        pipeline.add_column()

    @event()
    def drop_column(self, pipeline):
        pipeline.drop_column()

    @event(increment=_INCREMENTS, kill_point=_KILL_POINTS)
    def kill_run(self, pipeline, increment, kill_point):
        self.history.log.extend(f"  {row}" for row in pipeline.add_new_rows([increment]))
        self.history.run("dirty", kill_point=kill_point)

    @event(kill_point=st.none() | _KILL_POINTS)
    def run_full_refresh(self, pipeline, kill_point):
        self.history.run(*FULL_REFRESH, kill_point=kill_point)

    @event(lambda history: history.scenario.has_windows)
    def rerun_first_day(self, pipeline):
        self.history.run("dirty")
        self.history.run(pipeline.id, "--until", "2024-01-02")

    @event(lambda history: history.scenario.has_windows)
    def rerun_all_windows(self, pipeline):
        self.history.run(pipeline.id, "--since", str(START.date()))

    @event(lambda history: history.scenario.has_windows and not history.scenario.has_files_per_window)
    def change_cron(self, pipeline):
        is_daily = self.history.scenario.window_hours == HOURS_PER_DAY
        self.history.change_scenario(window_hours=HOURS_PER_DAY // 2 if is_daily else HOURS_PER_DAY)

    @event()
    def delete_state(self, pipeline):
        self.history.state.restore({})
        self.history.permit_mismatch()

    @event(_has_backups, index=_INDEXES)
    def restore_state(self, pipeline, index):
        self.history.state.restore(self.history.state_backups[index % len(self.history.state_backups)])
        self.history.permit_mismatch()

    @event(_has_backups, index=_INDEXES)
    def restore_target(self, pipeline, index):
        self.history.restore_target(index % len(self.history.target_backups))
        self.history.permit_mismatch()

    @event()
    def empty_target(self, pipeline):
        for table in (TABLE, QUARANTINE_TABLE):
            self.history.target.empty(table)
        self.history.permit_mismatch()

    @event()
    def drop_target(self, pipeline):
        self.history.drop_target()

    @event()
    def rename_pipeline(self, pipeline):
        pipeline.name += "x"
        self.history.has_renamed_pipeline = True
        self.history.permit_mismatch()

    @event()
    def move_project(self, pipeline):
        project = self.history.project
        project.root = project.root.rename(f"{project.root}x")
        if self.history.scenario.state != "default":  # a store that a URL names identifies a project by its path
            self.history.permit_mismatch()
