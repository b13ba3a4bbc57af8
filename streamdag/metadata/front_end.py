"""The front end that compiles a project's dataflows to pipelines."""

import re

lazy from streamdag.metadata.compiler.pipelines import compile_dataflows as list_pipelines

__all__ = ["is_input_file", "list_pipelines"]

_SUFFIXES = tuple(f".metadata.{extension}" for extension in ("yaml", "yml", "json", "xlsx", "xls"))
# Excel's lock files, hidden files, and the metadata files of an Iceberg table.
_EXCLUDED_NAMES = r"~\$|\.|(v\d+|\d+-[-0-9a-f]{36})(\.gz)?\.metadata\.json$"


def is_input_file(file_name: str) -> bool:
    return file_name.endswith(_SUFFIXES) and not re.match(_EXCLUDED_NAMES, file_name)
