"""`stepscope trace`."""

import click

from stepscope.core import read
from stepscope.runs._commands.arguments import or_latest


def _step_range(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    ends = [end.strip() for end in text.replace(":", "-").split("-")]
    if len(ends) > 2 or not all(map(str.isdecimal, ends)) or int(ends[0]) > int(ends[-1]):
        raise click.BadParameter(f"{text!r} is not a step or a range of them, such as 100-120.")
    return int(ends[0]), int(ends[-1])


@click.command()
@click.argument("directories", nargs=-1, metavar="[DIR]...")
@click.option("-o", "--output", default="trace.json.gz", show_default=True, metavar="FILE")
@click.option("--steps", callback=_step_range, metavar="FIRST-LAST", help="Only these steps.")
def trace(directories: tuple[str, ...], output: str, steps: tuple[int, int] | None) -> None:
    """Write a timeline to open in Perfetto. With no DIR, the latest run's."""
    from stepscope.profiling import write_trace
    from stepscope.runs._render.text import announce

    write_trace(read(*or_latest(directories)), output, steps=steps)
    announce(f"Wrote {output}. Open it at https://ui.perfetto.dev")
