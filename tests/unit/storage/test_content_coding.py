import random

import pytest

from streamdag.storage import decompression_limit
from streamdag.storage.content_coding import decode_body
from support.content_codings import ENCODERS
from support.project import raises_error


@pytest.mark.parametrize("seed", range(40))
def test_random_codings_round_trip_and_no_prefix_decodes(seed):
    rng = random.Random(seed)
    body = rng.randbytes(rng.randrange(50)) * rng.choice([1, 100, 50_000])
    codings = rng.choices(list(ENCODERS), k=rng.randint(1, 3))
    content = body
    for coding in codings:
        content = ENCODERS[coding](content)
    chunk_size = rng.choice([1, 7, 4096])
    chunks = [content[offset : offset + chunk_size] for offset in range(0, len(content), chunk_size)]
    assert b"".join(decode_body(chunks, codings, "t.csv")) == body
    with raises_error("incomplete-body", "t.csv"):
        list(decode_body([content[: rng.randrange(len(content))]], codings, "t.csv"))


@pytest.mark.parametrize("coding", ENCODERS)
def test_decoded_size_is_limited(monkeypatch, coding):
    monkeypatch.setattr(decompression_limit, "MIN_LIMIT_BYTES", 1000)
    with raises_error("limit-exceeded", "t.csv", "200 times"):
        list(decode_body([ENCODERS[coding](bytes(5_000_000))], [coding], "t.csv"))
