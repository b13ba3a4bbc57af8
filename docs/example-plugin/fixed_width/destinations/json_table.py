"""Small tables as JSON files: `DIRECTORY/TABLE.json` has a table's column types, its rows and its marks."""

import json
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

lazy import polars as pl

from streamdag.connectors.destination import TableDestination, TableSchema, Transaction
from streamdag.connectors.logical_types import get_field_types
from streamdag.connectors.staged_rows import read_staged_records
from streamdag.connectors.window_rows import compare_window_keys, get_own_window_start, is_in_window
from streamdag.errors import ConflictError
from streamdag.model.datasets import DatasetId
from streamdag.model.load_marks import LoadMark, TableState
from streamdag.model.schema_comparison import compare_schemas
from streamdag.model.write_modes import WriteMode
from streamdag.process.locks import FileLock, hold_lock
lazy from streamdag import Batch


class Destination(TableDestination):
    supported_modes = frozenset({WriteMode.OVERWRITE, WriteMode.APPEND, WriteMode.MERGE_UPSERT})
    is_local = True

    def get_dataset_id(self, target):
        return DatasetId(str(get_path(target)))

    def get_schema(self, target):
        table = read_document(get_path(target))
        return TableSchema(get_field_types(table["columns"])) if table else None

    def read_table(self, target, temporary_directory, batch_bytes):
        if table := read_document(get_path(target)):
            yield Batch.from_polars(pl.DataFrame(table["rows"], dict.fromkeys(table["columns"], pl.String)))

    def read_table_state(self, target):
        return get_state(read_document(get_path(target)))

    @contextmanager
    def open_transactions(self, staged, context):
        paths = sorted(map(get_path, staged))
        if len(set(paths)) < len(paths):
            raise ConflictError("Two steps write the same JSON table.", code="duplicate-target")
        with ExitStack() as stack:
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock_table(path, context.wait))
                stack.callback(get_prepared_path(path).unlink, missing_ok=True)
            yield [JsonTransaction(get_path(target), target.write, context) for target in staged]

    def get_cleanup_path(self, target):
        return get_path(target)

    def clean_up(self, path, wait):
        if get_prepared_path(path).exists():
            with lock_table(path, wait):
                get_prepared_path(path).unlink(missing_ok=True)
        return True


class JsonTransaction(Transaction):
    """`prepare` writes the new document beside the table, and `commit` renames it."""

    def __init__(self, path, load, context):
        self._path = path
        self._load = load
        self._context = context
        self._table = read_document(path)

    def is_committed(self):
        state = get_state(self._table)
        return bool(state) and any(mark.run_id == self._context.run_id for mark in state.marks)

    def prepare(self):
        verified = self._context.verify_load(self._load, get_state(self._table))
        load = verified.load
        retains_rows = self._table and not load.replaces_table
        old_columns, old_rows = (self._table["columns"], self._table["rows"]) if retains_rows else ({}, [])
        difference = compare_schemas(old=old_columns, new=load.columns)
        if changed := sorted(difference.changed.keys() - load.empty_columns):
            raise ConflictError(f"The type of {changed[0]!r} differs in {self._path.name}.", code="schema-mismatch")
        rows = merge_rows(old_rows, load, self._context)
        document = {
            "marks": [mark._asdict() for mark in self._context.build_marks(verified, len(rows))],
            "columns": {**old_columns, **difference.added},
            "rows": rows,
        }
        with get_prepared_path(self._path).open("w") as file:
            json.dump(document, file, indent=1)
            file.flush()
            os.fsync(file.fileno())

    def commit(self):
        get_prepared_path(self._path).replace(self._path)
        directory = os.open(self._path.parent, os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)


def merge_rows(rows, load, context):
    def get_key(row):
        return tuple(map(row.get, load.identity_columns))

    staged_rows = list(read_staged_records(load))
    if load.window and load.identity_columns:
        keyed_rows = ((get_key(row), row) for row in rows)
        merge, superseded_keys = compare_window_keys(load, set(map(get_key, staged_rows)), keyed_rows)
        context.report_window_merge(merge)
        staged_rows = [row for row in staged_rows if get_key(row) not in superseded_keys]
    if load.window:
        rows = [row for row in rows if not is_in_window(load, get_own_window_start(load, row))]
    rows = [*rows, *staged_rows]
    if not load.identity_columns:
        return rows
    rows_by_key = {}
    for row in rows:
        rows_by_key.setdefault(get_key(row), {}).update(row)
    return list(rows_by_key.values())


def get_state(table):
    return TableState(tuple(LoadMark(**mark) for mark in table["marks"]), len(table["rows"])) if table else None


def get_path(target):
    return Path(target.location, f"{target.write.table}.json")


def get_prepared_path(path):
    return path.with_name(f".{path.name}.prepared")


def lock_table(path, wait):
    return hold_lock(FileLock(path.with_name(f".{path.name}.lock"), create=True), wait)


def read_document(path):
    return json.loads(path.read_bytes()) if path.exists() else None
