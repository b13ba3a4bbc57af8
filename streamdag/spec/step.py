"""A pipeline's steps and checks, resolved to their processors and traits."""

from dataclasses import field
from typing import Any, NamedTuple

from streamdag.model.record import frozen_record
from streamdag.model.step_task import FLOW_STEP
from streamdag.model.traits import StepTraits
from streamdag.spec.resolution import Processor
from streamdag.storage.addresses import redact_address


@frozen_record
class Step:
    """One entry of `pipeline`, or the program of one entry of `checks`."""

    name: str
    processor: Processor
    parameters: dict[str, Any]
    traits: StepTraits = field(default_factory=StepTraits)
    validate: bool = False
    cache: bool = False
    inputs: tuple[str, ...] = ()
    split: bool = False  # whether this step and all before it run once for each file of a glob
    code: str | None = None
    command: tuple[str, ...] = ()
    wrapper: str | None = None
    lineage: dict[str, list[str]] | None = None  # the origins of each field that user code sets

    @property
    def runs_user_code(self) -> bool:
        return self.processor.module in (None, FLOW_STEP) or self.traits.runs_user_code

    @property
    def watermark_name(self) -> str | None:
        """The key of the step's watermark in state, if it has one."""
        source = self.traits.source
        if not (source and source.watermark_columns):
            return None
        read = next(iter(self.traits.datasets_read), None)
        dataset_name = read and (read.table or redact_address(read.address).partition("?")[0])
        return source.resource_name or dataset_name or self.name


class Check(NamedTuple):
    step: Step
    tables: tuple[str, ...]  # all tables, if empty
    against: str | None  # the instance whose tables are the old ones
    is_warning_only: bool
