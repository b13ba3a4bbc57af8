"""What a step adds to its run, apart from its rows and stats."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from streamdag.model.step_results import StepValue
from streamdag.model.table_loads import TableLoad
from streamdag.storage.staging import FileMove
from streamdag.validation.key_sets import KeySets
lazy from streamdag.sdk.watermarks.staged_watermark import StagedWatermark


@dataclass
class StepOutputs:
    """The step fills this in. The runtime builds the stream's header and trailer and the step's result from it."""

    # These two go into the header, so they must be complete before the descriptor is sent.
    superseded_paths: set[str] = field(default_factory=set)
    key_sets: list[KeySets] = field(default_factory=list)  # the sink checks them
    # These are published if the whole run succeeds.
    moves: list[FileMove] = field(default_factory=list)
    loads: list[TableLoad] = field(default_factory=list)
    watermark: StagedWatermark | None = None
    package_url: str | None = None  # the address of the package that the step dumps
    finalizers: list[Callable[[], object]] = field(default_factory=list)  # called after the run is published
    counters: Counter[str] = field(default_factory=Counter)  # stats that are summed over the steps
    result: StepValue | None = None

    def supersede_file(self, target: Path) -> None:
        """Declare that the step replaces `target`, so that no later step reads the previous run's file."""
        self.superseded_paths.add(str(target.resolve()))
