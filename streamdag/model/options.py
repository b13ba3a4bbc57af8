"""The options of a command that runs pipelines."""

import os
import re
from pathlib import Path
from typing import NamedTuple
lazy from hashlib import sha256

from streamdag.errors import UsageError

DEFAULT_MEMORY = 1_000_000_000
_MIN_MEMORY = 200_000_000


class FullRefresh(NamedTuple):
    """One command with `--full-refresh`. Of its loads into a table, only the first replaces the rows."""

    id: str
    pipeline_ids: tuple[str, ...] = ()  # those that the command is certain to run; the orchestrator sets them

    @classmethod
    def create(cls) -> FullRefresh:
        return cls(os.urandom(8).hex())


class RunOptions(NamedTuple):
    dirty: bool = False
    force: bool = False
    full_refresh: FullRefresh | None = None
    use_cache: bool = True
    concurrency: int | None = None  # the pool's default, if None
    memory: int = DEFAULT_MEMORY
    # Receives the last stream of each pipeline that dumps no package, so that the API can read its rows.
    stream_directory: Path | None = None
    # Only the windows that overlap this range run. Each pipeline parses the text in its own time zone.
    since: str | None = None
    until: str | None = None
    stages: tuple[str, ...] = ()  # only the dataflows of these stages run
    fuse: bool = False
    disabled_rules: tuple[str, ...] = ()  # names from the optimizer's `RULES`
    job_id: str | None = None  # set on a worker

    def get_stream_path(self, pipeline_id: str) -> Path | None:
        if self.stream_directory is None:
            return None
        return self.stream_directory / sha256(os.fsencode(pipeline_id)).hexdigest()


def parse_stage_names(stages: str | list[str]) -> tuple[str, ...]:
    """Return the stripped names in `stages`, which is a list or a comma-separated string."""
    names = stages.split(",") if stages and isinstance(stages, str) else stages
    return tuple(map(str.strip, names))


def parse_memory_size(text: str) -> int:
    size = 0.0
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])(i?)B?", text, re.IGNORECASE):
        number, prefix, is_binary = match.groups()
        size = float(number) * (1024 if is_binary else 1000) ** (2 + "MGT".index(prefix.upper()))
    if size < _MIN_MEMORY:
        message = f"`memory` must be a size of at least 200MB, such as 500MB or 4GB; got {text!r}."
        raise UsageError(message, code="invalid-argument")
    return int(size)
