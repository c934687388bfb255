"""`stepscope run`."""

import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Sequence

import click

from stepscope.core import StepscopeError
from stepscope.runs._commands.arguments import FiniteFloat
from stepscope.runs._schema.variables import CAPTURE_NVTX_VARIABLE, FIND_NAN_VARIABLE


class _RunCommand(click.Command):
    """Leaves `-m`, `--` and all that follows them to the child, as `python` does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        valued = {
            flag
            for p in self.params
            if isinstance(p, click.Option) and not p.is_flag
            for flag in p.opts
        }
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-m", "--"):
            at += 2 if args[at] in valued else 1
        return super().parse_args(ctx, [*args[:at], "--", *args[at:]] if args[at:] else args)


def _command(words: Sequence[str]) -> list[str]:
    if not words or (words[0] in ("-m", "--") and not words[1:]):
        raise click.UsageError("name a script, or give -m MODULE or -- COMMAND")
    if words[0] == "--":
        if shutil.which(words[1]):
            return list(words[1:])
        if not words[1].endswith(".py"):
            raise StepscopeError(f"cannot run {words[1]}: there is no such command")
        words = words[1:]
    if words[0] != "-m" and not os.path.exists(words[0]):
        hint = f" (for a command, write: stepscope run -- {words[0]} ...)"
        raise StepscopeError(
            f"cannot run {words[0]}: there is no such file{hint if shutil.which(words[0]) else ''}"
        )
    return [sys.executable, *words]


@click.command(cls=_RunCommand)
@click.option("--out", metavar="DIR", help="Where to record. [default: stepscope-runs/TIME-ID]")
@click.option(
    "--hang-after",
    type=FiniteFloat(min=0, min_open=True),
    metavar="SECONDS",
    help="Call it a hang after this long with no progress. [default: adapts to the step time]",
)
@click.option("--find-nan", is_flag=True, help="Stop at the first NaN or Inf, and find its origin.")
@click.option(
    "--find-nan-from",
    type=click.IntRange(min=1),
    metavar="STEP",
    help="The same, at full speed until this step.",
)
@click.option("--capture-nvtx", is_flag=True, help="Record other libraries' NVTX ranges too.")
@click.argument("words", nargs=-1, metavar="SCRIPT [ARGS] | -m MODULE [ARGS] | -- COMMAND [ARGS]")
def run(
    out: str | None,
    hang_after: float | None,
    find_nan: bool,
    find_nan_from: int | None,
    capture_nvtx: bool,
    words: tuple[str, ...],
) -> None:
    """Run an unmodified script or launcher, and sum it up at the end."""
    from stepscope.runs._supervise.signals import Forwarder, exit_like
    from stepscope.runs._supervise.supervisor import supervise

    command, variables = _command(words), {}
    if find_nan or find_nan_from:
        if importlib.util.find_spec("stepscope.tracker") is None:
            raise StepscopeError(
                "--find-nan needs stepscope-tracker: install packages/tracker from Stepscope's "
                "repository"
            )
        variables[FIND_NAN_VARIABLE] = str(find_nan_from or 1)
    if capture_nvtx:
        from stepscope.profiling.plugin import capture_environment

        variables |= capture_environment() | {CAPTURE_NVTX_VARIABLE: "1"}
    forwarder = Forwarder()  # It has this process's signals from here to its exit.
    outcome = supervise(
        command,
        forwarder,
        typed=shlex.join(words),
        out=out,
        hang_after=hang_after,
        variables=variables,
    )
    try:
        with forwarder.interruptible():
            from stepscope.runs._reporting import print_summary

            print_summary(outcome.directory, outcome.launch)
    except KeyboardInterrupt:
        again = shlex.join(["stepscope", "report", outcome.directory])
        click.echo(f"stepscope: the summary was interrupted. To see it, run: {again}", err=True)
    except Exception as error:
        click.echo(f"stepscope: there is no summary: {error}", err=True)
    finally:  # Whatever happened here, the exit code is the script's.
        exit_like(outcome.returncode)
