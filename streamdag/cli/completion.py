"""Shell completion of pipeline ids and selectors."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from streamdag.errors import StreamdagError
from streamdag.spec.discovery import SPEC_FILE, list_spec_directories
from streamdag.spec.yaml_file import YamlFile

# bash inserts a completion unquoted, so an id that needs quoting is omitted.
_SHELL_SAFE_ID = r"[\w./@+-]+"


def complete_pipeline_id(_context: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    return _list_matching_ids(incomplete)


def complete_selector(_context: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
    prefix = incomplete.rpartition(",")[2].removeprefix("+")
    keywords = [keyword for keyword in ("all", "dirty") if keyword.startswith(prefix)]
    return [incomplete + match.removeprefix(prefix) for match in (*_list_matching_ids(prefix), *keywords)]


def _list_matching_ids(prefix: str) -> list[str]:
    pipeline_ids = sorted(_iterate_declared_ids())
    if not "./".startswith(prefix[:2]):
        pipeline_ids = [pipeline_id.removeprefix("./") for pipeline_id in pipeline_ids]
    return [pipeline_id for pipeline_id in pipeline_ids if pipeline_id.startswith(prefix)]


def _iterate_declared_ids() -> Iterator[str]:
    """Yield the ids in spec files. Generated ids are omitted, because listing them runs plugins and queries stores."""
    with suppress(StreamdagError, OSError):
        root = Path.cwd()
        for directory in list_spec_directories(root):
            with suppress(StreamdagError):
                if isinstance(spec := YamlFile(root / directory / SPEC_FILE, SPEC_FILE).load(), dict):
                    yield from filter(re.compile(_SHELL_SAFE_ID).fullmatch, (f"{directory}{name}" for name in spec))
