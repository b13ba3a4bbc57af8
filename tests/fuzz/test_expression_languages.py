"""Fuzzes the parsers of durations, schedules, selectors and variables."""

import math
import re
import shlex
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import islice

import pytest

from streamdag.errors import UsageError
from streamdag.model.config.diagnostics import Diagnostics
from streamdag.model.config.time_validators import CrontabValidator, DurationValidator, get_next_tick
from streamdag.model.time_windows import parse_schedule
from streamdag.planner.dependency_graph import DependencyGraph
from streamdag.planner.selectors import select_pipelines
from streamdag.spec.discovery import discover_pipelines
from streamdag.spec.variables import CommandLineValue, Instance, Substitution
from support.mutations import EDGE_CASE_TEXTS, generate_edge_case_value, mutate_sequence

SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
CRONTABS = ["0 6 * * *", "*/15 1-5 1,L * *", "0 0 31 1,2 *", "30 2 * jan-mar mon#2", "0 0 mon * *", "@weekly"]
CRON_TOKENS = [*"0123456789*/-,#LW ?²٣", "sun", "feb", "60", "9" * 5000]


def validate_value(validator, value):
    result = validator.validate(value, ("key",), diagnostics := Diagnostics())
    assert (result is None) == bool(diagnostics.errors)
    return result


def test_accepted_duration_is_the_sum_of_its_parts(fuzz):
    def check_case(rng):
        parts = [(rng.choice([0, 1, 90, 1.5]), rng.choice(list(SECONDS_PER_UNIT))) for _ in range(rng.randint(1, 3))]
        text = "".join(f"{amount}{rng.choice(['', ' '])}{unit}" for amount, unit in parts)
        assert validate_value(DurationValidator(), text) == pytest.approx(
            sum(amount * SECONDS_PER_UNIT[unit] for amount, unit in parts)
        )
        mutated = mutate_sequence(rng, text, [*"0.-e,smx ", *EDGE_CASE_TEXTS])
        if (seconds := validate_value(DurationValidator(), mutated)) is not None:
            tokens = re.findall(r"[a-z]+|[^a-z ]+", mutated)
            if len(tokens) == 1:
                tokens.append("s")
            pairs = zip(tokens[::2], tokens[1::2], strict=True)
            assert seconds == pytest.approx(sum(float(amount) * SECONDS_PER_UNIT[unit] for amount, unit in pairs))
            assert math.isfinite(seconds), mutated

    fuzz(1000, check_case)


def test_accepted_crontab_has_a_next_tick(fuzz):
    def check_case(rng):
        if crontab := validate_value(CrontabValidator(), mutate_sequence(rng, rng.choice(CRONTABS), CRON_TOKENS)):
            now = rng.uniform(1.6e9, 2e9)
            assert now < get_next_tick(crontab, now) < math.inf, crontab
            assert validate_value(CrontabValidator(), crontab) == crontab

    fuzz(1000, check_case)


def test_accepted_schedule_has_valid_windows(fuzz):
    def check_case(rng):
        properties = {"cron": rng.choice(CRONTABS), "begin": "2024-03-30T01:30+01:00", "timezone": "Europe/Paris"}
        key = rng.choice([*properties, "end"])
        text = properties.get(key, "2024-04-02")
        properties[key] = (
            generate_edge_case_value(rng)
            if rng.random() < 0.3
            else mutate_sequence(rng, text, [*"0129-:T./Z", "9999", "0001"])
        )
        if schedule := parse_schedule(properties, diagnostics := Diagnostics()):
            windows = schedule.list_windows(
                min(schedule.begin + 3 * 86400, datetime(2100, 1, 1, tzinfo=UTC).timestamp())
            )
            assert all(schedule.begin <= window.since < window.until for window in windows), properties
            assert all(schedule.format_range(*window) for window in islice(windows, 2))
        assert bool(schedule) != bool(diagnostics.errors)

    fuzz(400, check_case)


def test_selector_list_selects_the_union_in_graph_order(fuzz, tmp_path):
    dependencies = {"a": [], "ab": ["a"], "b/c": ["ab"], "all": [], "c+": ["a"]}
    spec = {
        name: {
            "pipeline": [{"run": "printer"}],
            "dependencies": [{"pipeline": f"./{dependency}"} for dependency in upstream],
        }
        for name, upstream in dependencies.items()
    }
    graph = DependencyGraph(discover_pipelines(tmp_path, Instance(), spec), {}, {})
    expected_by_selector = {"a": "a", "./all": "all", "a%": "a ab all", "+b/c": "a ab b/c", "ab+": "ab b/c", "c+": "c+"}

    def check_case(rng):
        parts = rng.sample(list(expected_by_selector), rng.randint(1, 3))
        assert set(select_pipelines(",".join(parts), graph)) == {
            f"./{selected_name}" for part in parts for selected_name in expected_by_selector[part].split()
        }
        with suppress(UsageError):
            mutated = mutate_sequence(rng, ",".join(parts), [*"+%,./ ", "all", "dirty", *EDGE_CASE_TEXTS])
            selected = list(select_pipelines(mutated, graph))
            assert selected == [name for name in graph.order if name in selected] != []
            assert set(selected) == {name for part in mutated.split(",") for name in select_pipelines(part, graph)}

    fuzz(500, check_case)


def substitute_variable(value, template, key_path):
    diagnostics = Diagnostics()
    result = Substitution(Instance(vars={"v": value}), {}, diagnostics).apply(template, key_path)
    return None if diagnostics.errors else result


def test_substituted_value_cannot_escape_its_context(fuzz):
    tokens = [*"'\"\\ ;-/*$[]{}\n1.", "--", "/*", "*/", "${var.v}", " or 1", "é"]
    queries = ["select '${var.v}'", "select /* ' */ '${var.v}'", "select -- it's\n'${var.v}' as \"a'\""]
    comments = ["select '' -- ${var.v}\n", "select '' /* ${var.v} */", "select '' /* it's ${var.v} */"]

    def check_case(rng):
        value = "".join(rng.choices(tokens, k=rng.randrange(6)))
        assert substitute_variable(CommandLineValue(value), "<${var.v}> $x ${y}", ("title",)) in (
            f"<{value}> $x ${{y}}",
            None,
        )
        command = shlex.join(["echo", "a ${var.v}"])
        assert substitute_variable(value, command, ("pipeline", 0, "exec")) == ["echo", f"a {value}"]
        key_path = ("pipeline", 0, "parameters", "query")
        assert database.execute(substitute_variable(value, rng.choice(queries), key_path)).fetchall() == [(value,)]
        if query := substitute_variable(value, rng.choice(comments), key_path):
            assert database.execute(query).fetchall() == [("",)], query

    with closing(sqlite3.connect(":memory:")) as database:
        fuzz(1500, check_case)
