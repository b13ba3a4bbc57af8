"""Random mutations of text, bytes and nested values."""

import copy
import datetime

EDGE_CASE_TEXTS = [
    *("", " ", ".", "..", "/", "a", "a.b", "a/b", "...a", "*", "[", "%", "é", "²", "٣", "\0", "a\nb", "'", "\\"),
    *("a" * 300, "9" * 5000, "1e999", "nan", "-1", "0", "5%", "1d", "@daily", "2024-01-01", "9999-12-31T23:59-23:00"),
    *("./p", "p@", "p@prod", "dependency://", "env://", "file://%00", "x://[", "${instance}", "${var.a}", "${var.}"),
    *("${window.since}", "{", "{a", "Europe", "Europe/Paris"),
]
EDGE_CASE_VALUES = [
    *EDGE_CASE_TEXTS,
    None,
    True,
    False,
    0,
    -1,
    1,
    10**30,
    1.5,
    float("nan"),
    float("inf"),
    datetime.date(1, 1, 1),
    b"\xff",
]


def generate_edge_case_value(rng, keys=("a",)):
    match rng.randrange(8):
        case 0:
            return [generate_edge_case_value(rng, keys) for _ in range(rng.randrange(3))]
        case 1:
            return {
                generate_edge_case_key(rng, keys): generate_edge_case_value(rng, keys) for _ in range(rng.randrange(3))
            }
    return rng.choice(EDGE_CASE_VALUES if rng.random() < 0.6 else EDGE_CASE_VALUES[len(EDGE_CASE_TEXTS) :])


def generate_edge_case_key(rng, keys):
    return rng.choice(keys if rng.random() < 0.8 else EDGE_CASE_VALUES)


def mutate_tree(rng, tree, keys):
    """Return a copy of `tree` with a few values replaced, removed or added. New keys are mostly drawn from `keys`."""
    tree = copy.deepcopy(tree)
    for _ in range(rng.randint(1, 3)):
        container = rng.choice(list(_iterate_containers(tree)))
        subscripts = list(container) if isinstance(container, dict) else range(len(container))
        action = rng.randrange(5)
        if subscripts and action < 3:
            container[rng.choice(subscripts)] = generate_edge_case_value(rng, keys)
        elif subscripts and action == 3:
            del container[rng.choice(subscripts)]
        elif isinstance(container, dict):
            container[generate_edge_case_key(rng, keys)] = generate_edge_case_value(rng, keys)
        else:
            container.append(generate_edge_case_value(rng, keys))
    return tree


def _iterate_containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_containers(item)


def mutate_sequence(rng, sequence, pieces):
    """Return `sequence`, text or bytes, with a few spans deleted, repeated or replaced by one of `pieces`."""
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(sequence))
        end = start + rng.choice([0, 0, 1, 1, 2, 8, len(sequence)])
        replacement = rng.choice([sequence[:0], sequence[start:end] * 2, rng.choice(pieces), rng.choice(pieces)])
        sequence = sequence[:start] + replacement + sequence[end:]
    return sequence
