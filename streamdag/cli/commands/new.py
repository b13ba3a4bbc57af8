"""`streamdag new`."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from streamdag.cli.options import parse_assignments
from streamdag.cli.output import print_text
from streamdag.errors import StreamdagError, UsageError, format_count
from streamdag.executor.console import escape_control_characters
from streamdag.spec.discovery import SPEC_FILE
from streamdag.spec.variables import parse_command_line_value
lazy from streamdag.cli.scaffolding import generate_steps, load_sources
lazy from streamdag.executor.preload import import_pyarrow_without_numpy
lazy from streamdag.spec.json_schema import SCHEMA_FILE, serialize_spec_schema
lazy from streamdag.spec.serialization import append_to_spec, serialize_pipeline

_NAME_PATTERN = re.compile(r"\w[\w.-]*")
_PARAMETER_ADVICE = "To set a parameter of `load`, add --set NAME=VALUE."
# The errors that a parameter of `load` can resolve.
_PARAMETER_ERROR_CODES = {
    *("ambiguous-header", "duplicate-header", "missing-header", "extra-cell", "ambiguous-delimiter", "unclosed-quote"),
    *("invalid-encoding", "unknown-encoding", "format-mismatch", "invalid-json", "missing-array", "invalid-parameter"),
    *("ambiguous-sheet", "unknown-sheet", "uncalculated-formula"),
}


@click.command("new", epilog="Example: streamdag new sales.csv --set encoding=cp1252")
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--name", help="The pipeline's name. The default is the first file's name.")
@click.option(
    "--set", "assignments", metavar="NAME=VALUE", multiple=True, help="Set a parameter of `load`, such as sheet=2."
)
@click.option("--print", "to_stdout", is_flag=True, help="Print the pipeline instead of writing it.")
def create_pipeline(files: tuple[str, ...], name: str | None, assignments: tuple[str, ...], to_stdout: bool) -> None:
    """Create a pipeline from data files, and declare their inferred types.

    The pipeline is appended to pipeline-spec.yaml in the current directory. FILES are anything that `load` reads:
    files, globs, URLs, data packages or databases.
    """
    if name is not None and not _NAME_PATTERN.fullmatch(name):
        message = f"--name must consist of letters, digits, '_', '.' and '-'; got {name!r}."
        raise UsageError(message, code="invalid-argument")
    parameters = {key: parse_command_line_value(value) for key, value in parse_assignments(assignments).items()}
    import_pyarrow_without_numpy()
    try:
        results = load_sources(files, parameters, partial(print_text, to_stderr=True))
    except StreamdagError as error:
        message = f"{error} {_PARAMETER_ADVICE}" if error.code in _PARAMETER_ERROR_CODES else str(error)
        raise type(error)(escape_control_characters(message), code=error.code) from None
    resources = [resource for result in results for resource in result.resources]
    name = name or "_".join(_NAME_PATTERN.findall(resources[0]["name"])) or "data"
    text = serialize_pipeline(name, {"pipeline": list(generate_steps(results, f"out/{name}"))})
    if to_stdout:
        click.echo(text, nl=False)
        return
    is_new_spec = _write_pipeline(text)
    verb = "Wrote" if is_new_spec else "Added"
    fields = format_count(sum(len(resource["schema"]["fields"]) for resource in resources), "field")
    click.echo(f"{verb} ./{name} to {SPEC_FILE}, with {fields}. Check their types, then: streamdag run ./{name}")


def _write_pipeline(text: str) -> bool:
    """Append `text` to the spec, and return whether the spec is new. A new spec gets a copy of the JSON Schema."""
    try:
        is_new_spec = append_to_spec(Path(SPEC_FILE), text, f"# yaml-language-server: $schema=./.{SCHEMA_FILE}\n")
        if is_new_spec:
            with suppress(FileExistsError), open(f".{SCHEMA_FILE}", "x") as file:
                file.write(serialize_spec_schema())
    except OSError as error:
        raise StreamdagError(f"{error.filename or SPEC_FILE}: {error.strerror}.", code="io-error") from None
    return is_new_spec
