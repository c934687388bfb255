"""`stepscope watch`."""

import time

import click

from stepscope.core import read
from stepscope.runs._commands.arguments import or_latest

_TERMINAL_PAUSE_S, _LOG_PAUSE_S = 0.5, 5.0
_PAUSE_PER_WORK = 4


@click.command()
@click.argument("directory", required=False, metavar="[DIR]")
def watch(directory: str | None) -> None:
    """Follow every rank of a run until it ends. With no DIR, the latest."""
    from rich.live import Live

    from stepscope.runs import _thresholds as thresholds
    from stepscope.runs._analysis.diagnose import diagnose
    from stepscope.runs._analysis.report import build_report
    from stepscope.runs._load.run import load
    from stepscope.runs._render import live, text

    directory, console = directory or or_latest(())[0], text.console(stderr=False)
    with Live(console=console, auto_refresh=False) as display:
        while True:
            started = time.monotonic()
            run = load(read(directory), last=thresholds.HANG_RECENT_STEPS)
            report = build_report(run, diagnose(run, fatal_only=True))
            if console.is_terminal:
                display.update(live.frame(run, report, console), refresh=True)
            else:
                console.print(live.frame(run, report, console))
            if report["status"] not in ("running", "hung"):
                return
            pause = _TERMINAL_PAUSE_S if console.is_terminal else _LOG_PAUSE_S
            time.sleep(max(pause, _PAUSE_PER_WORK * (time.monotonic() - started)))
