from functools import partial
from typing import TypedDict

from streamdag import Execution, Package, Selector, StepTraits, processor, to_field_patterns
from streamdag.sdk import apply_substitutions, compile_substitution


class Pattern(TypedDict):
    find: str | bool | None
    replace: str | bool | None


class FieldEdits(TypedDict):
    name: str
    patterns: list[Pattern]


def get_traits(fields: list[FieldEdits], resources: Selector) -> StepTraits:
    names = [field["name"] for field in fields]
    return StepTraits(
        execution=Execution.ROW_WISE, resources=resources, fields_read=to_field_patterns(names), fields_written=names
    )


@processor(traits=get_traits)
def find_replace(package: Package, *, fields: list[FieldEdits], resources: Selector = None) -> None:
    """Edit the text of cells. It works before `set_types`, on cells that are not yet cast.

    A null stays null, unless a pattern is exactly `None`, which is dpp's text for it.

    fields: A list of `{name, patterns}`. Each pattern has a regular expression to `find`, and text to `replace` it
        with, in which `\\1` is its first group
    """
    for table in package.select(resources):
        for field in fields:
            substitutions = [
                compile_substitution(str(pattern["find"]), str(pattern["replace"])) for pattern in field["patterns"]
            ]
            table.map_batches(partial(apply_substitutions, name=field["name"], substitutions=substitutions))
            table.derive({field["name"]: [field["name"]]})
