"""Checks of a campaign's counts, so that it cannot pass by refusing every run or by omitting a case."""

from faults.interposer import PUBLISHING, RUNNING
from stateful.machine import EVENT_NAMES
from stateful.scenarios import CHOICES, WATERMARK_CHOICES
from stateful.targets import TARGET_CLASSES

from support.targets import MODES

MAX_REFUSAL_SHARE = 0.25
MIN_HISTORIES_FOR_COVERAGE = 200


def list_problems(counts):
    problems = []
    if counts["refusals"] > MAX_REFUSAL_SHARE * counts["runs"]:
        problems.append(f"{counts['refusals']} of {counts['runs']} runs were refused: over {MAX_REFUSAL_SHARE:.0%}.")
    if counts["histories"] >= MIN_HISTORIES_FOR_COVERAGE:
        required_values = {
            **CHOICES,
            **WATERMARK_CHOICES,
            "mode": MODES,
            "target": TARGET_CLASSES,
            "event": EVENT_NAMES,
            "killed": (RUNNING, PUBLISHING),
            "after a kill": ("old rows", "new rows"),
        }
        labels = {f"{name}: {value}" for name, values in required_values.items() for value in values}
        problems += [f"No history had `{label}`." for label in sorted(labels) if not counts[label]]
    return problems
