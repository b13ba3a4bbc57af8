"""The `streamdag` and `dpp` commands."""

import signal
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any
lazy from pkgutil import iter_modules

import click

from streamdag import __version__
from streamdag.cli import commands
from streamdag.cli.listing import list_pipelines
from streamdag.cli.options import add_instance_options, create_usage_error
from streamdag.errors import StreamdagError, UsageError, append_error_code, find_closest_match
from streamdag.process.supervision import resend_lost_interrupt
from streamdag.redaction import redact

_INTERRUPTED_EXIT_STATUS = 130
_EPILOG = """\b
Example:
  streamdag new sales.csv    create a pipeline-spec.yaml from a data file
  streamdag run ./sales      validate every row, and publish a data package
  streamdag plan             show which pipelines are dirty, and why
  streamdag run dirty        run only those

`streamdag COMMAND --help` describes a command."""


class _LazyGroup(click.Group):
    """A group that imports a module of `commands` only when its command is used, and reports errors."""

    def list_commands(self, context: click.Context) -> list[str]:
        return [module.name for module in iter_modules(commands.__path__)]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        module_name = f"{commands.__name__}.{name}"
        if not (name.isalpha() and find_spec(module_name)):
            return None
        members = vars(import_module(module_name)).values()
        return {member.name: member for member in members if isinstance(member, click.Command)}[name]

    def resolve_command(self, context: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (context.resilient_parsing or name.startswith("-") or self.get_command(context, name)):
            if match := find_closest_match(name, self.list_commands(context)):
                advice = f"Did you mean {match!r}?"
            else:
                advice = "Use `streamdag` to list the pipelines, or `streamdag run ID` to run one."
            raise create_usage_error(f"Unknown command {name!r}. {advice}", code="unknown-command")
        return super().resolve_command(context, args)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands without truncating their summaries."""
        subcommands = filter(None, (self.get_command(context, name) for name in self.list_commands(context)))
        with formatter.section("Commands"):
            formatter.write_dl(
                [(str(command.name), command.get_short_help_str(sys.maxsize)) for command in subcommands]
            )

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except StreamdagError as error:
            click.echo(f"Error: {append_error_code(str(error), error.code)}", err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except BrokenPipeError:  # click exits without a message
            raise
        except OSError as error:
            click.echo(redact(append_error_code(f"Error: {error}", "io-error")), err=True)
            sys.exit(1)
        except KeyboardInterrupt:
            click.echo("Stopped.", err=True)
            sys.exit(_INTERRUPTED_EXIT_STATUS)


@click.group(
    cls=_LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog=_EPILOG,
)
@click.version_option(__version__, prog_name="streamdag")
@add_instance_options
@click.pass_context
def main(context: click.Context) -> None:
    """`make` for tables: runs the pipelines in the pipeline-spec.yaml files under the current directory.

    With no command, lists the pipelines. (*) marks a dirty pipeline, and (E) an invalid one.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.unraisablehook = resend_lost_interrupt
    if context.invoked_subcommand is None:
        list_pipelines()
