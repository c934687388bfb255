"""The `stepscope` command. Each subcommand imports what it needs, so that `run` starts quickly."""

import importlib.util
import json
import math
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from stepscope.core import StepscopeError, read
from stepscope.runs._schema import CAPTURE_NVTX_VARIABLE, FIND_NAN_VARIABLE

_BAD_INPUT = 2


class _Finite(click.FloatRange):
    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number = float(super().convert(value, param, ctx))
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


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


def _or_latest(directories: Sequence[str]) -> Sequence[str]:
    if directories:
        return directories
    manifests = list(Path("stepscope-runs").glob("*/recording.json"))
    if not manifests:
        raise StepscopeError("there is no run in ./stepscope-runs: name a recording's directory")
    return [str(max(manifests, key=lambda path: path.stat().st_mtime_ns).parent)]


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stepscope-runs", prog_name="stepscope")
def stepscope() -> None:
    """Say where a training run's time went, on which rank, and in which line."""


@stepscope.command(cls=_RunCommand)
@click.option("--out", metavar="DIR", help="Where to record. [default: stepscope-runs/TIME-ID]")
@click.option(
    "--hang-after",
    type=_Finite(min=0, min_open=True),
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
    from stepscope.runs._supervise.signals import exit_like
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
    outcome = supervise(
        command, typed=shlex.join(words), out=out, hang_after=hang_after, variables=variables
    )
    try:
        from stepscope.runs._reporting import sum_up

        sum_up(outcome.directory, outcome.launch)
    except Exception as error:  # Whatever went wrong here, the exit code is the script's.
        click.echo(f"stepscope: there is no summary: {error}", err=True)
    finally:
        exit_like(outcome.returncode)


@stepscope.command()
@click.argument("directories", nargs=-1, metavar="[DIR]...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--html", metavar="FILE", help="Also write a self-contained page.")
def report(directories: tuple[str, ...], as_json: bool, html: str | None) -> None:
    """Report on a run, be it live, finished or killed. With no DIR, the latest."""
    from stepscope.runs._render import page, text
    from stepscope.runs._reporting import analyse

    analysed = analyse(_or_latest(directories))
    if html:
        page.write_page(*analysed, html)
    if as_json:
        click.echo(json.dumps(analysed.report, indent=2))
    else:
        text.print_report(analysed.report, stderr=False, footer=f"Wrote {html}" if html else "")


def _step_range(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    ends = [end.strip() for end in text.replace(":", "-").split("-")]
    if len(ends) > 2 or not all(map(str.isdecimal, ends)) or int(ends[0]) > int(ends[-1]):
        raise click.BadParameter(f"{text!r} is not a step or a range of them, such as 100-120.")
    return int(ends[0]), int(ends[-1])


@stepscope.command()
@click.argument("directories", nargs=-1, metavar="[DIR]...")
@click.option("-o", "--output", default="trace.json.gz", show_default=True, metavar="FILE")
@click.option("--steps", callback=_step_range, metavar="FIRST-LAST", help="Only these steps.")
def trace(directories: tuple[str, ...], output: str, steps: tuple[int, int] | None) -> None:
    """Write a timeline to open in Perfetto. With no DIR, the latest run's."""
    from stepscope.profiling import write_trace
    from stepscope.runs._render.text import announce

    write_trace(read(*_or_latest(directories)), output, steps=steps)
    announce(f"Wrote {output}. Open it at https://ui.perfetto.dev")


@stepscope.command()
@click.argument("directory", required=False, metavar="[DIR]")
def watch(directory: str | None) -> None:
    """Follow every rank of a run until it ends. With no DIR, the latest."""
    from stepscope.runs._render import live

    live.watch(directory or _or_latest(())[0])


@stepscope.command()
@click.argument("before")
@click.argument("after")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option(
    "--fail-over",
    type=_Finite(min=0),
    metavar="PERCENT",
    help="Exit with 1 if the step is slower by more than this, and by more than the noise.",
)
def compare(before: str, after: str, as_json: bool, fail_over: float | None) -> None:
    """Say what changed between two runs, by phase."""
    from stepscope.runs._analysis.compare import compare
    from stepscope.runs._analysis.load import load
    from stepscope.runs._render import text

    result = compare(load(read(before)), load(read(after)), (before, after))
    if as_json:
        click.echo(json.dumps(result, indent=2))
    else:
        text.print_comparison(result)
    change = result["step"]["change_percent"] or 0
    if fail_over is not None and result["step"]["exceeds_noise"] and change > fail_over:
        text.announce(f"The step is {change:.1f}% slower, which is over {fail_over:g}%.")
        sys.exit(1)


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
