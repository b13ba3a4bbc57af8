"""SQL conditions that are true where a PostgreSQL column stores a staged value without rounding it."""

import re
from typing import Any

import sqlalchemy as sa

from streamdag.model.identifiers import quote_identifier
from streamdag.model.storage_types import parse_array_type, parse_decimal_type
from streamdag.model.table_loads import TableLoad, ValueProfile

_FLOAT_STORAGE_TYPES = {"real": ("float32",), "double precision": ("float32", "float64")}
_OFFSET = r"(Z|[+-]\d\d(:?\d\d){0,2})$"


def create_exactness_condition(load: TableLoad, name: str, column_type: Any, declared_type: str) -> str | None:
    """Return a condition on the text column `name`, or None if `declared_type` stores or rejects every value."""
    profile = load.get_profile(name)
    storage_type = profile.storage_type
    logical_type = load.columns[name]
    if not isinstance(column_type, sa.ARRAY):
        if _is_known_exact(profile, logical_type, declared_type):
            return None
        return _create_condition(quote_identifier(name), logical_type, storage_type, declared_type)
    item_storage_type = parse_array_type(storage_type)
    item_type = declared_type.removesuffix("[]")
    condition = _create_condition("streamdag_item", "item", item_storage_type, item_type)
    return (
        condition
        and f"not exists (select from unnest({quote_identifier(name)}::text[]) streamdag_item where not ({condition}))"
    )


def _is_known_exact(profile: ValueProfile, logical_type: str, declared_type: str) -> bool:
    """Return whether `profile` proves that the column changes no value, which avoids a second copy of the rows."""
    if declared_type.startswith("character"):
        return not profile.has_trailing_spaces
    if logical_type in ("text", "json"):
        return False
    if digits := parse_decimal_type(declared_type.replace("numeric", "decimal")):
        return profile.scale <= digits[1]
    if declared_type.startswith("time"):
        return not profile.fractional_second_value
    return declared_type == "double precision" and not profile.non_float_value


def _create_condition(value: str, logical_type: str, storage_type: str | None, declared_type: str) -> str | None:
    stored = f"{value}::{declared_type}"
    base_type = re.sub(r"\(.*\)", "", declared_type)
    has_modifier = base_type != declared_type
    if logical_type == "text" and base_type in ("numeric", "real", "double precision"):
        return f"{stored}::text = {value}"
    if base_type in _FLOAT_STORAGE_TYPES:
        if storage_type in _FLOAT_STORAGE_TYPES[base_type]:
            return None
        # A direct cast from a float to numeric keeps only 15 digits.
        return f"{value}::numeric in ({stored}::text::numeric, {stored}::float8::text::numeric)"
    if base_type == "numeric" and has_modifier:
        return f"{stored} = {value}::numeric"
    if base_type == "money" and logical_type != "text":
        return f"{stored}::numeric = {value}::numeric"
    if base_type == "character" and has_modifier:
        # The column pads every value, so only a value of its full length keeps trailing spaces.
        return f"{value} in ({stored}::text, concat({stored}))"
    if base_type in ("name", '"char"') or (base_type == "character varying" and has_modifier):
        return f"{stored}::text = {value}"
    if base_type.startswith("interval") and declared_type != "interval":
        return f"{stored} = {value}::interval"
    if base_type == "date" and logical_type == "item":
        return f"{stored} = {value}::timestamp"
    if not base_type.startswith("time"):
        return None
    conditions = [f"{stored} = {value}::{base_type}"] if has_modifier else []
    if logical_type == "item" and storage_type != _get_temporal_storage_type(base_type):
        operator = "~" if " with " in base_type else "!~"
        conditions += [rf"{value} {operator} ':[\d.]+{_OFFSET}'", rf"{value} !~ '\.\d{{6}}\d*[1-9]'"]
    return " and ".join(conditions) or None


def _get_temporal_storage_type(base_type: str) -> str:
    name = base_type.partition(" ")[0]
    return f"{name}tz" if " with " in base_type else name
