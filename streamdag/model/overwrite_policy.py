"""The rules for a run with a subset of its pipeline's rows: it must neither overwrite nor omit the other rows."""

import re
from collections.abc import Iterable

from streamdag.errors import SpecError
from streamdag.model.record import frozen_record

UNSAFE_OVERWRITE = "unsafe-overwrite"  # the error code of a violation
# The digit counts of a timestamp that is truncated to its year, month, day, hour and minute.
_TIMESTAMP_PRECISIONS = (4, 6, 8, 10, 12)


@frozen_record
class OverwritePolicy:
    """The limits on what one step may overwrite. By default, it receives every row and may overwrite any target."""

    watermark: str | None = None  # the name of the first load with a watermark before the step
    complete_resources: frozenset[str] = frozenset()  # those that are loaded without a watermark
    window: tuple[str, str] | None = None  # the values of ${window.since} and ${window.until}

    @property
    def is_restricted(self) -> bool:
        return self.watermark is not None or self.window is not None

    def find_package_violation(self, target: str) -> str | None:
        """Return the reason why the step must not replace the files at `target`, or None if it may."""
        if self.watermark is not None:
            return self._describe_watermark_violation()
        return self._find_window_violation(target)

    def find_table_violation(self, resource_names: Iterable[str]) -> str | None:
        """Return the reason why the step must not rewrite tables from `resource_names`, or None if it may."""
        if self.watermark is not None and not self.complete_resources.issuperset(resource_names):
            return self._describe_watermark_violation()
        return None

    def validate_package_target(self, target: str) -> None:
        if violation := self.find_package_violation(target):
            raise SpecError(violation, code=UNSAFE_OVERWRITE)

    def validate_window_target(self, target: str) -> None:
        if violation := self._find_window_violation(target):
            raise SpecError(violation, code=UNSAFE_OVERWRITE)

    def validate_table_rewrite(self, resource_names: Iterable[str]) -> None:
        if violation := self.find_table_violation(resource_names):
            raise SpecError(violation, code=UNSAFE_OVERWRITE)

    def validate_custom_dumper(self, dumper: object, parameters: object) -> None:
        """Validate a dumper whose target is unknown. Only its `parameters` can give each window its own target."""
        if getattr(dumper, "overwrites_target", True) and (violation := self.find_package_violation(str(parameters))):
            raise SpecError(
                f"{violation} If {type(dumper).__name__} keeps the rows of earlier runs, "
                "set `overwrites_target = False` in that class.",
                code=UNSAFE_OVERWRITE,
            )

    def _find_window_violation(self, target: str) -> str | None:
        if self.window and not _identifies_window(target, *self.window):
            return "Each window would overwrite the one before. Put ${window.since} in the dump's path."
        return None

    def _describe_watermark_violation(self) -> str:
        return (
            f"This would overwrite its target with only the rows of {self.watermark!r} that are new since the "
            "watermark. Dump to a table with the mode append, merge_upsert, merge_overwrite or scd2."
        )


def _identifies_window(target: str, since: str, until: str) -> bool:
    """Return whether `target` contains a bound of the window, at a precision that separates the two bounds.

    Punctuation is ignored, so `2024/01/31` and `20240131` identify a daily window as its full timestamp does.
    """
    target_digits, since_digits, until_digits = (re.sub(r"\D", "", text) for text in (target, since, until))
    precision = next(
        (length for length in _TIMESTAMP_PRECISIONS if since_digits[:length] != until_digits[:length]),
        len(since_digits),
    )
    return since_digits[:precision] in target_digits or until_digits[:precision] in target_digits
