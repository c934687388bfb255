"""`stepscope trace`."""

import re

import click

from stepscope.core import read
from stepscope.runs._commands.arguments import FiniteFloat, or_latest


def _step_range(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    ends = [end.strip() for end in text.replace(":", "-").split("-")]
    if len(ends) > 2 or not all(map(str.isdecimal, ends)) or int(ends[0]) > int(ends[-1]):
        raise click.BadParameter(f"{text!r} is not a step or a range of them, such as 100-120.")
    return int(ends[0]), int(ends[-1])


def _time_range(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[float | None, float | None] | None:
    if text is None:
        return None
    end = r"\s*(?:(\d+\.?\d*|\.\d+)\s*s?)?\s*"
    found = re.fullmatch(f"{end}[-:]{end}", text)
    if not found or not any(found.groups()):
        raise click.BadParameter(f"{text!r} is not a range of seconds, such as 60-70 or 60-.")
    return float(found[1]) if found[1] else None, float(found[2]) if found[2] else None


@click.command()
@click.argument("directories", nargs=-1, metavar="[DIR]...")
@click.option("-o", "--output", default="trace.json.gz", show_default=True, metavar="FILE")
@click.option("--steps", callback=_step_range, metavar="FIRST-LAST", help="Only these steps.")
@click.option(
    "--seconds",
    callback=_time_range,
    metavar="START-END",
    help="Only this time, counted from the run's start. Either end may be left out.",
)
@click.option(
    "--last",
    type=FiniteFloat(min=0, min_open=True),
    metavar="SECONDS",
    help="Only the end of the run.",
)
def trace(
    directories: tuple[str, ...],
    output: str,
    steps: tuple[int, int] | None,
    seconds: tuple[float | None, float | None] | None,
    last: float | None,
) -> None:
    """Write a timeline to open in Perfetto. With no DIR, the latest run's."""
    from stepscope.profiling import write_trace
    from stepscope.runs._render.text import announce

    if sum(each is not None for each in (steps, seconds, last)) > 1:
        raise click.UsageError("give only one of --steps, --seconds and --last")
    seconds = (-last, None) if last else seconds
    write_trace(read(*or_latest(directories)), output, steps=steps, seconds=seconds)
    announce(f"Wrote {output}. Open it at https://ui.perfetto.dev")
