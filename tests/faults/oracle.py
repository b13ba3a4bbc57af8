"""The test oracle: it reads a project's outputs and state without streamdag, and compares them with the model."""

import csv
import hashlib
import json
import os
import re
import sqlite3
import zipfile
from contextlib import closing, suppress
from pathlib import Path

from faults.scenarios import COLUMNS, NEW, OLD, create_input_rows, get_expected_rows

from support.targets import DeltaTarget

_PERMANENT_FILE = re.compile(
    r"in/.*\.csv|pipeline-spec\.yaml|user_step\.py|\.cache/streamdag-[-\w]+"
    # SQLite may keep the empty journal of a transaction that never began to commit, and reuses it for the next.
    r"|\.streamdag/(state\.db(-journal|-locks/\w+)?)"
)
_SELECT_ROWS = f"select {', '.join(COLUMNS)} from"


def detect_versions(environment):
    """Return OLD or NEW for each of the scenario's `window_starts`. Fail if the outputs of one differ in version."""
    scenario = environment.scenario
    versions = []
    for window_start in scenario.window_starts:
        by_path = {output.path: _detect_version(environment, output, window_start) for output in scenario.outputs}
        assert set(by_path.values()) in ({OLD}, {NEW}), f"the outputs are not all old or all new: {by_path}"
        versions += set(by_path.values())
    return versions


def _detect_version(environment, output, window_start):
    path = output.resolve_path(environment.project.root, window_start)
    is_first_run = environment.scenario.is_first_run
    if output.destination in ("directory", "zip"):
        actual = _read_package(path)
        expected = {
            version: dict.fromkeys(environment.scenario.get_resource_names(version), create_input_rows(version))
            for version in (OLD, NEW)
        } | ({OLD: {}} if is_first_run else {})
    else:
        actual = _sort_rows(_read_table(environment, output, path, window_start))
        expected = {
            version: _sort_rows(get_expected_rows(output.write_mode, version, is_first_run=is_first_run))
            for version in (OLD, NEW)
        }
    matches = (version for version, content in expected.items() if content == actual)
    return next(matches, f"neither ({len(actual or ())} rows or resources)")


def _sort_rows(rows):
    return None if rows is None else sorted(tuple(map(str, row)) for row in rows)


def _read_package(path):
    """Return the rows of each resource of the directory or zip file `path`."""
    if not path.is_file():
        if not (files := {file.name: file.read_bytes() for file in path.glob("*") if file.is_file()}):
            return {}
    else:
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    tables = {}
    for resource in json.loads(files.pop("datapackage.json"))["resources"]:
        data = files.pop(resource["path"], b"")
        assert hashlib.md5(data).hexdigest() == resource["hash"], f"{resource['path']} does not match its hash"
        tables[resource["name"]] = list(map(tuple, csv.reader(data.decode().splitlines()[1:])))
    assert not files, f"the package has files that its descriptor does not list: {list(files)}"
    return tables


def _read_table(environment, output, path, window_start):
    """Return the table's rows, or None if it does not exist."""
    if output.destination == "postgresql":
        exists = output.path in environment.postgresql.list_tables()
        return environment.postgresql.fetch_rows(f"{_SELECT_ROWS} {output.path}") if exists else None
    if output.destination == "delta":
        if not any(path.glob("_delta_log/*.json")):
            return None
        return [[row[name] for name in COLUMNS] for row in DeltaTarget(environment.project).read_rows(path)]
    if output.destination == "iceberg":
        table = _open_iceberg_table(path)
        return table and [[row[name] for name in COLUMNS] for row in table.scan().to_arrow().to_pylist()]
    if not path.exists():
        return None
    with closing(sqlite3.connect(path)) as database:
        if not (
            tables := {name for (name,) in database.execute("select name from sqlite_master where type = 'table'")}
        ):
            return None
        assert tables == {"t", "_streamdag"}, f"{output.path} must have the tables t and _streamdag; got {tables}"
        condition = f" where date(__window_since) = '{window_start[:10]}'" if window_start else ""
        return database.execute(f"{_SELECT_ROWS} t{condition}").fetchall()


def _open_iceberg_table(path):
    """Return the table in the directory `path`, or None. Unlike pyiceberg's catalog, this creates nothing."""
    from pyiceberg.table import StaticTable

    query = "select metadata_location from iceberg_tables where table_name = ?"
    uri = f"file:{path.parents[1]}/catalog.db?mode=rw"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as catalog:
        for (location,) in catalog.execute(query, (path.name,)):
            return StaticTable.from_metadata(location)
    return None


def list_leaks(environment):
    """Return the files and tables that should have been removed.

    Call this before `detect_versions`: reading a SQLite file rolls back and removes its journal.
    """
    root = environment.project.root
    paths = {*environment.project.list_temporary_files(), *environment.temporary_directory.iterdir()}
    paths |= {
        path
        for path in root.rglob("*")
        if path.is_file() and not _PERMANENT_FILE.fullmatch(str(path.relative_to(root)))
    }
    version_records = json.dumps(_read_records(environment, "versions"))
    paths -= {path for path in root.glob(".streamdag/versions/*/*") if f'"{path.name}"' in version_records}
    for output in environment.scenario.outputs:
        for window_start in environment.scenario.window_starts:
            output_path = output.resolve_path(root, window_start)
            paths -= {output_path, *output_path.glob("*.csv"), output_path / "datapackage.json"}
            if output.destination == "delta":
                paths -= _list_delta_files(output_path)
                paths |= set(output_path.glob("_streamdag-*"))
            if output.destination == "iceberg":
                paths -= _list_iceberg_files(output_path)
    expected_tables = {"_streamdag", *(output.path for output in environment.scenario.outputs)}
    tables = environment.postgresql.list_tables() - expected_tables if environment.postgresql else ()
    return [*sorted(os.path.relpath(path, root) for path in paths), *tables]


def _list_delta_files(table_path):
    """Return the table's commits, the data files that they add, and its lock file."""
    commit_paths = list(table_path.glob(f"_delta_log/{'[0-9]' * 20}.json"))
    actions = [json.loads(line) for path in commit_paths for line in path.read_text().splitlines()]
    data_paths = (table_path / action["add"]["path"] for action in actions if "add" in action)
    return {*commit_paths, *data_paths, table_path / "_streamdag.lock"}


def _list_iceberg_files(table_path):
    """Return the catalog, the table's lock file, and every file that its metadata references."""
    locations = set()
    if table := _open_iceberg_table(table_path):
        locations = {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
        for snapshot in table.snapshots():
            locations.add(snapshot.manifest_list)
            for manifest in snapshot.manifests(table.io):
                entries = manifest.fetch_manifest_entry(table.io)
                locations |= {manifest.manifest_path, *(entry.data_file.file_path for entry in entries)}
    # Like state's journal, that of the catalog is reused by the next transaction.
    catalog_paths = [table_path.parents[1] / name for name in ("catalog.db", "catalog.db-journal")]
    return {*map(Path, locations), *catalog_paths, table_path / "_streamdag.lock"}


def _read_records(environment, record_type):
    if environment.redis:
        client = environment.redis.client
        return [json.loads(value) for key in client.keys(f"*:records:{record_type}") for value in client.hvals(key)]
    if not (state_path := environment.project / ".streamdag/state.db").exists():
        return []
    with closing(sqlite3.connect(state_path)) as database:
        if not database.execute("select 1 from sqlite_master").fetchone():  # nothing was ever stored
            return []
        rows = database.execute("select value from records where kind = ?", (record_type,))
        return [json.loads(value) for (value,) in rows]


def assert_state_matches(environment, versions):
    assert not _read_records(environment, "journal"), "a journal remains in state"
    is_first_run = environment.scenario.is_first_run
    [history] = _read_records(environment, "history") or [[]]
    statuses = [run["status"] for run in history]
    message = f"the history is {statuses}, but the outputs are {versions}"
    assert statuses.count("succeeded") == (0 if is_first_run else len(versions)) + versions.count(NEW), message
    assert OLD in versions or statuses[0] == "succeeded", message
    if is_first_run and OLD in versions:
        assert not _read_records(environment, "watermark"), "state has a watermark, but nothing is published"
    elif environment.scenario.has_watermark:
        [watermarks] = _read_records(environment, "watermark")
        highest = watermarks["t"]["column_watermarks"]["sequence"]["highest"]
        *_, expected = create_input_rows(versions[0])[-1]
        assert float(highest) == int(expected), f"the watermark is {highest}, but the outputs are {versions}"


def assert_plan_matches(plan, versions):
    [entry] = plan
    assert entry["dirty"] == (OLD in versions), f"the plan is {entry}, but the outputs are {versions}"
    if "windows" in entry:
        windows = entry["windows"]
        assert windows["applied"] == versions.count(NEW), f"the windows are {windows}, but the outputs are {versions}"
        assert not windows["running"], f"the plan reports a running window: {windows}"
