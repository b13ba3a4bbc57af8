import copy
import json
import pickle
import random

import pytest

from streamdag.columnar import ipc
from streamdag.columnar.rows import BatchBuilder, iterate_rows
from support.random_values import FIELD_NAMES, generate_rows, generate_value, to_exact_reprs


def transfer_rows(rows, max_bytes=2000):
    """Return `rows` as the next step receives them."""
    encoded = [ipc.encode_batch(batch) for batch in BatchBuilder(rows, max_bytes)]
    return iterate_rows(
        [ipc.decode_batch(label, ipc.serialize_records(records)) for label, records in encoded], typed=False
    )


@pytest.mark.parametrize("seed", range(150))
def test_random_rows_round_trip_unchanged(seed):
    assert to_exact_reprs(transfer_rows(transfer_rows(generate_rows(seed)))) == to_exact_reprs(generate_rows(seed))


def mutate_rows(rows, seed):
    """Apply random operations of the types that processors apply to rows."""
    rng = random.Random(seed)
    deferred_rows = []
    mutation_rate = rng.choice([0.05, 0.5, 1])
    for row in rows:
        name = rng.choice(FIELD_NAMES)
        action = rng.randrange(9) if rng.random() < mutation_rate else None
        if action == 0:
            row[name] = generate_value(rng)
        elif action == 1:
            row.pop(name, None)
        elif action == 2 and isinstance(row.get(name), list):
            row[name].append(1)
        elif action == 3:
            yield row
            row[name] = "again"
        elif action == 4:
            row = {**row, "new": name in row}
        elif action == 5:
            deferred_rows.append(row)
            continue
        elif action == 6:
            row["size"] = len(row)
        elif action == 7:
            row[name] = row.get(name)
        yield row
    yield from reversed(deferred_rows)


@pytest.mark.parametrize("seed", range(150))
def test_row_mutations_match_dict_mutations(seed):
    expected = [copy.deepcopy(row) for row in mutate_rows(generate_rows(seed), seed)]
    assert to_exact_reprs(transfer_rows(mutate_rows(transfer_rows(generate_rows(seed)), seed))) == to_exact_reprs(
        expected
    )


def test_row_is_copied_and_serialized_as_a_dict():
    [row] = transfer_rows([{"a": 1, "b": [2]}])
    assert pickle.loads(pickle.dumps(row)) == copy.deepcopy(row) == row.copy() == row == {"a": 1, "b": [2]}
    row.inner["c"] = 3
    assert json.dumps(row.inner) == '{"a": 1, "b": [2], "c": 3}'
    assert list(transfer_rows([row])) == [{"a": 1, "b": [2], "c": 3}]


def test_batches_are_bounded_in_bytes():
    rows = ({"text": "x" * (10 if index < 1000 else 100_000)} for index in range(1300))
    assert max(batch.estimated_bytes for batch in BatchBuilder(rows, 1_000_000)) < 5_000_000
