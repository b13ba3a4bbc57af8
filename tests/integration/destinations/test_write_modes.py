"""Random incremental loads and kills, into a table of each write mode, compared with a model.

STREAMDAG_TEST_SEEDS and STREAMDAG_TEST_ROUNDS make it a longer campaign.
"""

import os
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psutil
import pytest

from support.project import load, set_types, step, wait_until
from support.targets import MODES, create_target

KEYS = ["a", "b"]
START = datetime(2024, 1, 1)


def write_rows(project, file, rows, names):
    lines = [names, *(["" if row[name] is None else str(row[name]) for name in names] for row in rows)]
    project.write(file, "".join(",".join(line) + "\n" for line in lines))


def generate_batch(rng, round_index):
    """Generate a random batch for round `round_index`.

    The first batch determines every type. A later one may be empty, or have only nulls or integers in `v`.
    """
    fractions = [Decimal("0.5"), Decimal("2.25")]
    values = rng.choice([[None], [1, 2], [None, 3, *fractions]]) if round_index else fractions
    rows = [
        {
            "a": rng.choice(["x", "y z/%41", None]) if round_index or number else "x",
            "b": rng.choice([1, 2, None]) if round_index or number else 1,
            "at": START + timedelta(hours=rng.randrange(4)),  # so that some rows tie, and some are late
            "round": round_index,
            "version": rng.choice([None, round_index // 2, round_index // 2])
            if round_index or number
            else 0,  # so late rows tie with the watermark
            "v": rng.choice(values),
            "late": number if round_index > 1 else None,
        }
        for number in range(rng.choice([0, 3, 8, 8, 14]) if round_index else 8)
    ]
    rows = [row for row in rows if get_key(row) != (None, None)]
    return rows, ["a", "b", "at", "round", "version", "v", *(["late"] if round_index > 1 else [])]


def get_key(row):
    return tuple(row[name] for name in KEYS)


def get_version(row):
    return -1 if row["version"] is None else row["version"]


def merge_groups(files):
    """Return the table of `merge_overwrite`. A file may repeat all rows of the one before, as the same objects."""
    parts = {(index, get_key(row)): [] for index, rows in enumerate(files) for row in rows}
    for index, rows in enumerate(files):
        for row in rows:
            parts[index, get_key(row)].append(row)
    versions = {part: {row["version"] for row in rows} - {None} for part, rows in parts.items()}
    snapshots = set(range(len(files))) - {index for (index, _), values in versions.items() if len(values) > 1}

    def is_replaced(part, other):
        is_later = part[1] == other[1] and versions[part] and max(versions[other], default=-1) > max(versions[part])
        return is_later and ({part[0], other[0]} <= snapshots or any(row in parts[other] for row in parts[part]))

    kept = [rows for part, rows in parts.items() if not any(is_replaced(part, other) for other in parts)]
    return list({id(row): row for rows in kept for row in rows}.values())


def apply_load(mode, table, batch):
    if mode == "overwrite":
        return batch
    if mode == "append":
        return table + batch
    rows = sorted(table + batch, key=get_version)
    if mode == "merge_upsert":
        return list({get_key(row): row for row in rows}.values())
    versions = {(get_key(row), row["at"]): row for row in rows}
    history = []
    for (row_key, at), row in versions.items():
        end = min(
            (later.replace(tzinfo=UTC) for other_key, later in versions if other_key == row_key and later > at),
            default=None,
        )
        history.append({**row, "__valid_from": at.replace(tzinfo=UTC), "__valid_to": end, "__is_current": not end})
    return history


def to_multiset(rows):
    return Counter(frozenset((name, value) for name, value in row.items() if value is not None) for row in rows)


def wait_for_journal(project, process):
    path = project / ".streamdag/state.db"
    wait_until(lambda: path.exists() or process.poll() is not None)
    with closing(sqlite3.connect(path)) as state:
        while process.poll() is None:
            with suppress(sqlite3.OperationalError):  # the state table does not exist yet
                if state.execute("select 1 from records where target_type = 'journal'").fetchall():
                    return
            time.sleep(0.005)


def kill_run(project, rng):
    """Kill a run at a random time. Most kills are aimed at the commits, which are a small part of a run."""
    process = project.start("run", "dirty")
    is_during_commits = rng.random() < 0.7
    if is_during_commits:
        wait_for_journal(project, process)
    time.sleep(rng.choice([0, 0.005, 0.02, 0.06]) if is_during_commits else rng.uniform(0.1, 1.5))
    kills_descendants = rng.random() < 0.5
    descendants = []
    if kills_descendants and process.poll() is None:
        descendants = psutil.Process(process.pid).children(recursive=True)
    for target_process in [process, *descendants]:
        with suppress(psutil.NoSuchProcess):
            target_process.kill()
    process.communicate()


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMDAG_TEST_SEEDS", 1))))
@pytest.mark.parametrize("target_type", ["delta", "iceberg", "sqlite", "postgresql"])
def test_every_mode_matches_a_model(project, request, target_type, seed):
    rng = random.Random(f"{target_type} {seed}")
    target = create_target(target_type, project, request)
    rows = []
    tables = {mode: {"mode": mode, "keys": KEYS, "partition_by": rng.choice([[], ["a"], ["round"]])} for mode in MODES}
    tables["scd2"]["effective_column"] = "at"
    overwrite_steps = [load(), set_types(at="datetime"), *target.create_dump_steps(overwrite=tables.pop("overwrite"))]
    source = step("load", from_="in/*.csv", name="t", watermark="version")
    group_steps = [
        source,
        set_types(at="datetime"),
        *target.create_dump_steps(merge_overwrite=tables.pop("merge_overwrite")),
    ]
    project.write_pipelines(
        p=[source, set_types(at="datetime"), *target.create_dump_steps(**tables)],
        overwrite=overwrite_steps,
        groups=group_steps,
    )
    model = {mode: [] for mode in MODES}
    files = []
    for round_index in range(int(os.environ.get("STREAMDAG_TEST_ROUNDS", 3))):
        repeated = rng.choice([[], rows])  # as when exports overlap
        rows, names = generate_batch(rng, round_index)
        write_rows(project, f"in/{round_index:03}.csv", repeated + rows, names)
        files.append(repeated + rows)
        write_rows(project, "t.csv", rows, names)
        if rng.random() < 0.6:
            kill_run(project, rng)
        project.run_command("run", "dirty")
        for mode in MODES:
            model[mode] = merge_groups(files) if mode == "merge_overwrite" else apply_load(mode, model[mode], rows)
            assert to_multiset(target.read_rows(mode)) == to_multiset(model[mode]), (mode, round_index)
    assert (project.get_dirty_reasons(), project.list_temporary_files()) == ({}, [])
