"""The write modes, which have the same meaning in every table destination."""

from enum import StrEnum

# The metadata columns that a windowed load and an SCD2 load add to their table.
WINDOW_SINCE = "__window_since"
WINDOW_OWNER = "__window_owner"
WINDOW_COLUMNS = (WINDOW_SINCE, WINDOW_OWNER)
VALID_FROM = "__valid_from"
VALID_TO = "__valid_to"
IS_CURRENT = "__is_current"
_DPP_ALIASES = {"rewrite": "overwrite", "update": "merge_upsert"}


class WriteMode(StrEnum):
    """The constructor also accepts dpp's names `rewrite` and `update`."""

    OVERWRITE = "overwrite"
    APPEND = "append"
    MERGE_UPSERT = "merge_upsert"
    MERGE_OVERWRITE = "merge_overwrite"
    SCD2 = "scd2"

    @classmethod
    def _missing_(cls, value: object) -> WriteMode | None:
        return cls(_DPP_ALIASES[value]) if isinstance(value, str) and value in _DPP_ALIASES else None

    @property
    def is_keyed(self) -> bool:
        """Whether the mode matches staged rows with existing rows by key."""
        return self not in (WriteMode.OVERWRITE, WriteMode.APPEND)
