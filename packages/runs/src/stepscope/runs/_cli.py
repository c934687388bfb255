"""The `stepscope` command."""

import sys

import click

from stepscope.core import StepscopeError
from stepscope.runs._commands import compare, report, run, trace, watch

_BAD_INPUT = 2


@click.group(
    commands=[run.run, report.report, trace.trace, watch.watch, compare.compare],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="stepscope-runs", prog_name="stepscope")
def stepscope() -> None:
    """Say where a training run's time went, on which rank, and in which line."""


def main() -> None:
    """The one place where errors become a line and an exit code."""
    try:
        stepscope.main(prog_name="stepscope", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(_BAD_INPUT)
    except (click.ClickException, StepscopeError, OSError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        one_line = message if message.isprintable() else repr(message)[1:-1]
        click.echo(f"stepscope: {one_line}", err=True)
        sys.exit(_BAD_INPUT)
    except click.Abort:
        sys.exit(130)
