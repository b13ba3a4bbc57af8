"""The immutable description of one step's work, which the executor gives to the step's process."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from streamdag.model.increments import MergeRule
from streamdag.model.overwrite_policy import OverwritePolicy
from streamdag.model.parameter_types import Selector
from streamdag.model.record import frozen_record
from streamdag.model.traits import StepTraits, TypeDeclarations
from streamdag.model.version_locations import CheckRequest
from streamdag.model.watermarks import Watermark

# The display names of the steps that the executor adds to a pipeline.
SINK_STEP = "sink"
REPLAY_STEP = "cache"
GATHER_STEP = "split"
# The spec keys of the steps that have no processor.
FLOW_STEP = "flow"
EXEC_STEP = "exec"
# dpp's convention: a dump stores its descriptor's address in `stats[DPP_STATS_KEY][DPP_PACKAGE_URL_KEY]`.
DPP_STATS_KEY = ".dpp"
DPP_PACKAGE_URL_KEY = "out-datapackage-url"


@frozen_record
class RunScope:
    """What all steps of a run share."""

    directory: Path  # for temporary files
    # The path of the descriptor that each upstream pipeline publishes, by its name in the spec.
    dependencies: Mapping[str, str | None] = frozendict()
    instance: str | None = None  # None for the default instance
    window: tuple[str, str] | None = None  # the start and the end in UTC, as ISO 8601 text
    window_owner: str | None = None  # the pipeline's writer id, if it has windows
    is_refresh: bool = False  # whether the run is part of a full refresh
    read_segment: Callable[[str], bytes] | None = None  # from state, by its key; set if a load has a watermark
    is_own_output: Callable[[str], bool] | None = None  # of an absolute path, which no glob may then match


@frozen_record
class MemoryBudget:
    batch_bytes: int
    engine_bytes: int  # DuckDB's memory limit


@frozen_record
class ProcessorProgram:
    script: Path
    module: str | None = None  # the import name of a standard processor
    code: str | None = None  # inline source, which replaces the content of `script`


@frozen_record
class FlowProgram:
    module: str
    script: Path


@frozen_record
class ExecProgram:
    command: tuple[str, ...]


@frozen_record
class CheckProgram:
    processor: ProcessorProgram  # it defines `check`
    request: CheckRequest


@frozen_record
class SinkProgram:
    fails_on_violation: bool = True  # otherwise a key violation is a notice


@frozen_record
class ReplayProgram:
    entry_path: Path
    published_paths: tuple[Path, ...]  # the files that the cached steps dumped


@frozen_record
class GatherProgram:
    stream_paths: Mapping[str, str]  # by the display name of each partition


type Program = ProcessorProgram | FlowProgram | ExecProgram | CheckProgram | SinkProgram | ReplayProgram | GatherProgram


class SourcePartition(NamedTuple):
    """The one file of a glob that a source reads, and the schema of all the files."""

    file: str | None
    schema: dict[str, Any]


LIST_PARTITIONS = SourcePartition(None, {})  # the source reads no rows, and its result is a `PartitionListing`


class TypeHints(NamedTuple):
    """The types that the next step declares for the fields of `resources`."""

    resources: Selector
    declarations: TypeDeclarations


@frozen_record
class SourceOptions:
    """What the planner pushes down into a step that reads a source."""

    watermark: Watermark | None = None
    merge_rule: MergeRule | None = None  # set if a later step merges the rows past `watermark` into a table
    merge_keys: tuple[str, ...] | None = None  # of the tables that those rows reach; None if they may be appended
    partition: SourcePartition | None = None
    type_hints: TypeHints | None = None


class ObservedLoad(NamedTuple):
    """A load with a watermark, whose rows leave a step and are not dumped yet."""

    field_names: Mapping[str, str]  # the current name of each watermark column
    dumped_resource: str | None = None  # if its tables are all written from one


@frozen_record
class OutputOptions:
    overwrite_policy: OverwritePolicy = field(default_factory=OverwritePolicy)
    copy_path: Path | None = None  # a file that receives a copy of the output stream
    is_cached: bool = False  # the copy becomes a cache entry
    is_last: bool = False  # only a sink follows, and it discards the rows
    observed_loads: Mapping[int, ObservedLoad] = frozendict()  # by position


@frozen_record
class StepTask:
    run: RunScope
    budget: MemoryBudget
    program: Program = SinkProgram()
    name: str = SINK_STEP
    position: int | None = None  # the index in the spec; None for a step that the executor adds
    parameters: dict[str, Any] = field(default_factory=dict)
    traits: StepTraits = field(default_factory=StepTraits)
    is_user_code: bool = False  # also true of a standard processor that loads a user's class
    wrapper: str | None = None  # the command template of the step's `runner`
    validates_input: bool = False
    declared_inputs: tuple[str, ...] = ()
    source: SourceOptions = SourceOptions()
    output: OutputOptions = OutputOptions()

    @property
    def is_standard(self) -> bool:
        """Whether the step's program is not a user's script."""
        return not isinstance(self.program, ProcessorProgram) or self.program.module is not None

    @property
    def script(self) -> Path | None:
        """The Python file that the step runs, if any."""
        program = self.program.processor if isinstance(self.program, CheckProgram) else self.program
        return program.script if isinstance(program, ProcessorProgram | FlowProgram) else None

    def replace_source(self, **changes: Any) -> Self:
        return replace(self, source=replace(self.source, **changes))

    def replace_output(self, **changes: Any) -> Self:
        return replace(self, output=replace(self.output, **changes))

    def replace_directory(self, directory: Path) -> Self:
        return replace(self, run=replace(self.run, directory=directory))
