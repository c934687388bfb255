"""`stepscope compare`."""

import json
import sys

import click

from stepscope.core import StepscopeError, read
from stepscope.runs._commands.arguments import FiniteFloat


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option(
    "--fail-over",
    type=FiniteFloat(min=0),
    metavar="PERCENT",
    help="Exit with 1 if the step is slower by more than this, and by more than the noise.",
)
def compare(before: str, after: str, as_json: bool, fail_over: float | None) -> None:
    """Say what changed between two runs, by phase."""
    from stepscope.runs._analysis.compare import TooFewStepsError, compare
    from stepscope.runs._load.run import load
    from stepscope.runs._render import text

    try:
        result = compare(load(read(before)), load(read(after)), (before, after))
    except TooFewStepsError as error:
        raise StepscopeError(str(error)) from error
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        text.print_comparison(result)
    change = result["step"]["change_percent"] or 0
    if fail_over is not None and result["step"]["exceeds_noise"] and change > fail_over:
        text.announce(f"The step is {change:.1f}% slower, which is over {fail_over:g}%.")
        sys.exit(1)
