"""From directories to a finished report, for the commands that show one."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from stepscope.core import Recording, StepscopeError, read
from stepscope.profiling import summarize
from stepscope.runs._analysis.diagnose import diagnose
from stepscope.runs._analysis.model import Run
from stepscope.runs._analysis.report import Report, build_report, pictures_of
from stepscope.runs._load.attachments import load_attachments
from stepscope.runs._load.run import load
from stepscope.runs._render import page, text

_MOST_RANGES = 200
_WAIT_FOR_NODES_S = 5.0
_RANGE_KEYS = ("name", "domain", "count", "total_ms", "self_ms", "median_ms", "p95_ms")


class Analysed(NamedTuple):
    """A recording, its run, and the report on it."""

    recording: Recording
    run: Run
    report: Report


def analyse(directories: Sequence[str]) -> Analysed:
    recording = read(*directories)
    run = load(recording, track=text.with_progress)
    report = build_report(run, diagnose(run))
    rows = list(summarize(recording))[:_MOST_RANGES]
    report["ranges"] = [{key: getattr(row, key) for key in _RANGE_KEYS} for row in rows]
    report["notes"] += recording.dropped + recording.warnings
    return Analysed(recording, run, report)


def write_page(analysed: Analysed, path: str | Path) -> None:
    recording, run, report = analysed
    html = page.render_page(run, report, load_attachments(recording, pictures_of(report)))
    try:
        Path(path).write_text(html, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise StepscopeError(f"cannot write {path}: {error.strerror}") from error


def print_summary(directory: str, launch: str) -> None:
    """Print the summary at the end of `stepscope run`, and leave the page beside the recording."""
    shown = os.path.relpath(directory) if directory.startswith(os.getcwd() + os.sep) else directory
    deadline = time.monotonic() + _WAIT_FOR_NODES_S
    while len((so_far := load(read(directory), last=1)).launches) > 1:
        if any(rank.rank == 0 and rank.launch != launch for rank in so_far.ranks):
            text.announce(f"Recorded to {shown}. The launcher of rank 0 prints the summary.")
            return
        others_run = any(rank.exit.running for rank in so_far.ranks)
        if not (others_run or any(each.running for each in so_far.launches)):
            break
        if time.monotonic() > deadline:
            break
        time.sleep(0.2)

    analysed, path = analyse([directory]), Path(directory, "report.html")
    footer = f"Recorded to {shown}"
    if not path.exists() or page.MARKER.encode() in path.read_bytes()[:500]:
        try:
            write_page(analysed, path)
            footer = f"The full report is {os.path.join(shown, path.name)}"
        except StepscopeError as error:
            footer += f" ({error})"
    text.print_report(analysed.report, stderr=True, footer=footer)
