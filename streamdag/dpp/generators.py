"""`datapackage_pipelines.generators`: the base class and the helpers of a plugin's Generator."""

import re
from collections.abc import Iterable
from typing import Any

lazy from jsonschema.validators import validator_for
lazy from text_unidecode import unidecode

SCHEDULE_NONE = None
SCHEDULE_HOURLY = "0 * * * *"
SCHEDULE_DAILY = "0 0 * * *"
SCHEDULE_WEEKLY = "0 0 * * 0"
SCHEDULE_MONTHLY = "0 0 1 * *"
SCHEDULE_YEARLY = "0 0 1 1 *"


class GeneratorBase:
    @classmethod
    def get_schema(cls) -> dict[str, Any]:
        """Return the JSON Schema that a source spec must conform to."""
        return {}

    @classmethod
    def generate_pipeline(cls, source: Any, base: str) -> Iterable[tuple[str, Any]]:
        """Yield each pipeline's id and definition. An override may omit `base`, the source spec's directory."""
        raise NotImplementedError

    def internal_validate(self, source: Any) -> bool:
        schema = self.get_schema()
        return bool(validator_for(schema)(schema).is_valid(source))

    def internal_generate(self, source: Any, base: str) -> Iterable[tuple[str, Any]] | None:
        return self.generate_pipeline(source, base) if self.internal_validate(source) else None


def arg_to_step(arg: str | tuple[Any, ...]) -> dict[str, Any]:
    """Convert `arg` to a step: it is a processor's name, or a tuple of the name, parameters and cache flag."""
    return dict(zip(("run", "parameters", "cache"), (arg,) if isinstance(arg, str) else arg, strict=False))


def steps(*args: str | tuple[Any, ...]) -> list[dict[str, Any]]:
    return list(map(arg_to_step, args))


def slugify(
    text: str,
    *,
    to_lower: bool = False,
    max_length: int | None = 2000,
    separator: str = "-",
    capitalize: bool = False,
    **_: Any,
) -> str:
    """Return the words of `text` in ASCII, joined by `separator`. A word that exceeds `max_length` is skipped."""
    ascii_text = unidecode(text).replace("'", "")
    words = re.findall("[A-Za-z0-9]+", ascii_text.lower() if to_lower else ascii_text)
    slug = "".join(words[:1])[:max_length]
    for word in words[1:]:
        if not max_length or len(slug + separator + word) <= max_length:
            slug += separator + word
    return slug[:1].upper() + slug[1:] if capitalize else slug
