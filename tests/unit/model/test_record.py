"""`frozen_record` behaves as a frozen dataclass does."""

import pickle
import random
from dataclasses import KW_ONLY, FrozenInstanceError, asdict, dataclass, field, replace

import pytest

from streamdag.model.datasets import DatasetId
from streamdag.model.record import frozen_record
from streamdag.model.traits import DatasetRead


def define_class(decorator):
    @decorator
    class Base:
        a: int
        b: int = 1

    @decorator
    class Example(Base):
        c: tuple = field(default_factory=tuple, repr=False)
        _: KW_ONLY
        d: int = field(default=2, compare=False)

        def __post_init__(self):
            object.__setattr__(self, "b", self.b * 2)

    return Example


def describe_instance(record_class, args, kwargs):
    try:
        instance = record_class(*args, **kwargs)
    except TypeError:
        return None
    copies = [replace(instance, b=0, **changes) for changes in ({}, {"d": 9}, {"a": 9})]
    comparisons = [(copy == copies[0], hash(copy)) for copy in copies]
    return repr(instance), asdict(instance), list(vars(instance)), comparisons


def test_random_arguments_give_same_result_as_frozen_dataclass():
    actual_class, expected_class = define_class(frozen_record), define_class(dataclass(frozen=True))
    rng = random.Random(0)
    results = []
    for _ in range(500):
        args = range(rng.randrange(5))
        kwargs = {name: rng.randrange(3) for name in rng.sample("abcde", rng.randrange(3))}
        results.append(describe_instance(actual_class, args, kwargs))
        assert results[-1] == describe_instance(expected_class, args, kwargs)
    assert 100 < results.count(None) < 400


def test_record_is_immutable_and_picklable():
    read = DatasetRead("t.db", table="t")
    with pytest.raises(FrozenInstanceError):
        read.table = "u"
    with pytest.raises(FrozenInstanceError):
        del read.table
    assert pickle.loads(pickle.dumps(read)) == read != DatasetId("t.db", "t")
