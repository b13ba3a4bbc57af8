import json
import random
from contextlib import nullcontext
from itertools import product

import pytest

from streamdag.formats.json.escapes import SurrogateValidator
from streamdag.formats.json.nesting import NestingValidator
from support.project import raises_error

PARTS = [r"\ud83d", r"\uDE00", r"\u0041", r"\\", r"\"", "ud800", ""]


def validate_in_blocks(validator, document, block_size):
    for start in range(0, len(document), block_size):
        validator.validate_block(document[start : start + block_size])


@pytest.mark.parametrize("block_size", [1, 5, 1000])
def test_only_unpaired_surrogates_are_rejected_for_any_block_size(block_size):
    for parts in product(PARTS, repeat=4):
        document = f'["a",\n\n"{"".join(parts)}"]'
        is_unpaired = any("\ud800" <= character <= "\udfff" for character in json.loads(document)[1])
        with raises_error("invalid-json", "t.json, line 3:") if is_unpaired else nullcontext():
            validate_in_blocks(SurrogateValidator("t.json"), document, block_size)


def generate_document(rng, depth):
    strings = ["[", "]]", '"', "\\", '\\"[', "{", "", "é"]
    value = rng.choice(strings)
    for _ in range(depth):
        siblings = [rng.choice([*strings, 1]) for _ in range(rng.randrange(3))]
        value = [*siblings, value] if rng.random() < 0.5 else {rng.choice(strings): value, "other": rng.choice(strings)}
    return json.dumps(value).encode()


@pytest.mark.parametrize("seed", range(20))
def test_nesting_depth_counts_only_brackets_outside_strings(seed):
    rng = random.Random(seed)
    block_sizes = [1, 2, 7, 100, 10_000]
    documents = b" ".join(generate_document(rng, 200) for _ in range(3))
    validate_in_blocks(NestingValidator("t.json"), documents, rng.choice(block_sizes))
    with raises_error("limit-exceeded", "t.json"):
        validate_in_blocks(NestingValidator("t.json"), generate_document(rng, 202), rng.choice(block_sizes))
