"""Running the transactions of every table destination that a run writes, in lockstep."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from streamdag.connectors.destination import TableDestination, TransactionContext, get_table_destination
from streamdag.connectors.unique_keys import list_keys_to_check
from streamdag.errors import SpecError
from streamdag.model.table_loads import TableLoad, TableTarget
from streamdag.process.channel import fork_server
from streamdag.process.locks import Wait
from streamdag.registry import convert_plugin_errors
from streamdag.spec.pipeline import Pipeline
from streamdag.spec.table_targets import resolve_table_target
from streamdag.storage.addresses import redact_address
from streamdag.storage.staging import list_cleanup_paths, record_cleanup_path
lazy from streamdag.checks.destination_keys import check_table_keys

type _Targets = Sequence[TableTarget[TableLoad]]

# A run directory has a manifest for each destination, with the paths at which its transactions may leave files.
_MANIFEST_SUFFIX = ".cleanup"
_VERSION_0_1_MANIFESTS = {"sqlite-files": "sql", "delta-tables": "delta"}


class TableTransactions:
    """Each phase completes in every destination before the next starts. A committed transaction is skipped."""

    def __init__(self, phase_runners: Sequence[Callable[[], bool]]) -> None:
        """Each of `phase_runners` runs the next phase of one destination. The first opens its transactions."""
        self._phase_runners = phase_runners
        self.is_partly_committed = any(self._run_next_phase())  # by this run, before a crash

    def prepare(self) -> None:
        self._run_next_phase()

    def commit(self) -> None:
        self._run_next_phase()

    def _run_next_phase(self) -> list[bool]:
        return [run_phase() for run_phase in self._phase_runners]


@contextmanager
def open_table_transactions(targets: _Targets, context: TransactionContext) -> Iterator[TableTransactions]:
    """Open the transactions that publish `targets`. On exit, those that are not committed are discarded."""
    targets_by_destination = defaultdict(list)
    for target in targets:
        targets_by_destination[get_table_destination(target.write.destination)].append(target)
    # All runs use one order, which prevents deadlocks. Every fork precedes the first connection.
    destinations = sorted(targets_by_destination, key=lambda item: (item.requires_subprocess, type(item).__module__))
    with ExitStack() as stack:
        yield TableTransactions(
            [
                stack.enter_context(_start_phases(destination, targets_by_destination[destination], context))
                for destination in destinations
            ]
        )


def validate_table_access(pipeline: Pipeline, window: tuple[str, str] | None) -> None:
    """Raise if a table that a step of `pipeline` declares cannot be written."""
    for step in pipeline.steps:
        for write in step.traits.table_writes:
            redacted_write = replace(write, address=redact_address(write.address), window=window)
            get_table_destination(write.destination).validate_access(resolve_table_target(pipeline, redacted_write))


def register_cleanup(targets: _Targets, run_directory: Path) -> None:
    """Record where the transactions of `targets` may leave files. Call it before they are opened."""
    for target in targets:
        name = target.write.destination
        if path := get_table_destination(name).get_cleanup_path(target):
            record_cleanup_path(run_directory, name + _MANIFEST_SUFFIX, path)


def clean_up_destinations(run_directory: Path, wait: Wait) -> bool:
    """Remove the files of a run's unfinished transactions, and return whether none remains."""
    manifests = {path.name: path.stem for path in run_directory.glob(f"*{_MANIFEST_SUFFIX}")} | _VERSION_0_1_MANIFESTS
    is_clean = True
    for manifest, name in manifests.items():
        for path in list_cleanup_paths(run_directory, manifest):
            try:
                is_clean &= get_table_destination(name).clean_up(path, wait)
            except SpecError:  # its plugin is no longer installed
                is_clean = False
    return is_clean


def maintain_table(target: TableTarget, instance: str, retention_hours: int) -> str:
    """Run the destination's maintenance of `target` in a child process, and return its summary."""
    destination = get_table_destination(target.write.destination)
    maintain = partial(destination.maintain_table, target, instance, retention_hours)
    with fork_server(_describe_process([target]), lambda _: maintain()) as child:
        return str(child.request(None))


@contextmanager
def _start_phases(
    destination: TableDestination, targets: _Targets, context: TransactionContext
) -> Iterator[Callable[[], bool]]:
    if not (destination.requires_subprocess or _list_unchecked_targets(destination, targets)):
        with closing(_iterate_phases(destination, targets, context)) as phases:
            yield partial(next, phases)
        return
    # The parent checks for cancellation while it waits, and kills the child.
    reports: list[tuple[str, object]] = []  # the child's calls of the context's callbacks, which the parent repeats
    child_context = replace(
        context,
        check_cancelled=lambda: None,
        wait=time.sleep,
        report_load=lambda verified: reports.append(("report_load", verified)),
        log_notice=lambda text: reports.append(("log_notice", text)),
        report_window_merge=lambda merge: reports.append(("report_window_merge", merge)),
    )
    phases = _iterate_phases(destination, targets, child_context)

    def run_phase_in_child(_: None) -> tuple[bool, list[tuple[str, object]]]:
        reports.clear()
        return next(phases), reports

    def request_phase() -> bool:
        has_committed, child_reports = child.request(None, on_wait=context.check_cancelled)
        for callback_name, argument in child_reports:
            getattr(context, callback_name)(argument)
        return bool(has_committed)

    with fork_server(_describe_process(targets), run_phase_in_child, phases.close) as child:
        yield request_phase


def _list_unchecked_targets(destination: TableDestination, targets: _Targets) -> _Targets:
    """Return those of `targets` whose keys the publisher must check, which needs the data libraries."""
    return [] if destination.enforces_keys else [target for target in targets if list_keys_to_check(target.write)]


def _iterate_phases(destination: TableDestination, targets: _Targets, context: TransactionContext) -> Generator[bool]:
    """Open, prepare and commit the transactions of `destination`. After each phase, yield whether one has committed."""
    with (
        convert_plugin_errors(type(destination).__module__),
        destination.open_transactions(targets, context) as transactions,
    ):
        pending = [transaction for transaction in transactions if not transaction.is_committed()]
        has_committed = len(pending) < len(transactions)
        yield has_committed
        if not has_committed:  # otherwise a table may already have the staged rows
            for target in _list_unchecked_targets(destination, targets):
                check_table_keys(target, context)
        for transaction in pending:
            transaction.prepare()
        yield has_committed
        for transaction in pending:
            transaction.commit()
    yield True


def _describe_process(targets: Iterable[TableTarget]) -> str:
    names = sorted({target.write.destination for target in targets})
    return f"The process that writes {' and '.join(names)} tables"
