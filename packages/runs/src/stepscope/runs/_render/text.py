"""Reports and announcements on a terminal."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.progress import track
from rich.table import Table
from rich.text import Text

from stepscope.runs._analysis.model import Finding
from stepscope.runs._analysis.report import Report, finding_as_json, rank_stacks
from stepscope.runs._analysis.wording import duration
from stepscope.runs._schema.phases import STEP_PHASES

T = TypeVar("T")

COLOURS = dict(
    zip(STEP_PHASES, ("yellow", "blue", "magenta", "green", "bright_black"), strict=True)
)
_STATUS_COLOURS = {
    "finished": "green",
    "running": "cyan",
    "interrupted": "yellow",
    "unknown": "yellow",
}
_OUTSIDE = {"startup": "start-up", "warmup": "warm-up"}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_BAR_WIDTH = 30
_MOST_RANKS = 16
_MOST_RANGES = 10
_STORY_COLUMN = 11  # where the tracker's text starts, after each row's label
_NO_STEPS = (
    "No training steps were seen. A step ends when a torch.optim optimizer updates. For any other "
    "loop, put `with stepscope.runs.step():` around its body."
)


def plain(text: object, style: str = "") -> Text:
    """Users' text as text: no markup, and no escape codes."""
    return Text(_CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text)), style)


def console(*, stderr: bool) -> Console:
    made = Console(stderr=stderr, highlight=False)
    if not made.is_terminal:
        made.width = 100
    if hasattr(made.file, "reconfigure"):  # An ASCII locale cannot print every path.
        made.file.reconfigure(errors="backslashreplace")
    return made


def with_progress(items: Sequence[T]) -> Iterator[T]:
    shown = console(stderr=True)
    is_quick = len(items) < 4 or not shown.is_terminal
    yield from track(items, "Reading ranks", console=shown, transient=True, disable=is_quick)


def status_text(status: str) -> Text:
    return Text(status, f"bold {_STATUS_COLOURS.get(status, 'red')}")


def grid(*headers: str, left: Sequence[int] = (0,)) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index in left else "right", overflow="fold")
    return table


def _share_cells(phases: dict[str, float | None] | None) -> list[str]:
    shares = [(phases or {}).get(name) for name in STEP_PHASES]
    return ["-" if share is None else f"{share:.0%}" for share in shares]


def _indented(*parts: RenderableType, by: int = 2) -> Padding:
    return Padding(Group(*parts), (0, 0, 0, by), expand=False)


def _chart(report: Report, block: str) -> Table:
    table = grid("", "", "", left=(0, 2))
    for name, cell in zip(STEP_PHASES, _share_cells(report["phases"]), strict=True):
        share = report["phases"][name]
        bar = Text("no DataLoader seen", "dim")
        if share is not None:
            bar = Text(block * round(share * _BAR_WIDTH), COLOURS[name])
        table.add_row(name, cell, bar)
    return table


def _ranks(report: Report) -> RenderableType:
    table = grid("rank", "host", "status", "steps", "step", *STEP_PHASES, left=(1, 2))
    blamed = {finding["rank"] for finding in report["findings"]}
    shown = sorted(report["ranks"], key=lambda rank: rank["rank"] not in blamed)[:_MOST_RANKS]
    for rank in sorted(shown, key=lambda rank: rank["rank"]):
        step = duration(rank["step_ms"]["median"] / 1e3) if rank["step_ms"] else "-"
        cells = str(rank["rank"]), plain(rank["host"]), status_text(rank["status"])
        table.add_row(*cells, str(rank["steps"]), step, *_share_cells(rank["phases"]))
    hidden = len(report["ranks"]) - len(shown)
    return Group(table, Text(f"and {hidden} more", "dim")) if hidden else table


def _unbroken(text: str, style: str) -> Text:
    """For what people copy or click. A terminal folds it without adding a line break."""
    line = plain(text, style)
    line.no_wrap, line.overflow = True, "ignore"
    return line


def _story(story: str) -> RenderableType:
    headline, *rows = story.splitlines()
    table = grid("", "", left=(0, 1))
    for row in rows:
        label, text = row[:_STORY_COLUMN].strip(), row[_STORY_COLUMN:]
        table.add_row(plain(label, "dim"), plain(text))
    return Group(plain(headline), _indented(table))


def finding_text(finding: dict[str, Any]) -> RenderableType:
    title = Text(finding["kind"], "bold red")
    if finding["lost_s"]:
        title.append(f"  {duration(finding['lost_s'])} lost", "not bold dim")
    parts: list[RenderableType] = [plain(finding["summary"])]
    evidence = finding["evidence"]
    if finding["source"]:
        parts.append(_indented(plain(finding["source"], "cyan"), by=4))
    if "story" in evidence:
        parts.append(_indented(_story(evidence["story"])))
    for place, stack in rank_stacks(evidence)[:_MOST_RANKS]:
        parts += [plain(place, "bold"), _indented(plain("\n".join(stack) or "(no stack)", "dim"))]
    if command := evidence.get("command"):
        advice = plain(finding["advice"].removesuffix(command))
        return Group(title, _indented(*parts, advice), _unbroken(f"      {command}", "cyan"))
    return Group(title, _indented(*parts, plain(finding["advice"])))


def _ranges(rows: Sequence[dict[str, Any]]) -> Table:
    table = grid("range", "count", "total", "self", "median", "p95")
    for row in rows[:_MOST_RANGES]:
        name = f"{row['domain']}: {row['name']}" if row["domain"] else row["name"]
        times = (duration(row[f"{key}_ms"] / 1e3) for key in ("total", "self", "median", "p95"))
        table.add_row(plain(name[:60]), f"{row['count']:,}", *times)
    return table


def headline(report: Report) -> Text:
    line = Text.assemble(("stepscope", "bold"), ": ", status_text(report["status"]))
    line.append(f", {report['steps']:,} step{'s' * (report['steps'] != 1)}")
    if len(report["ranks"]) > 1:
        line.append(f" on {len(report['ranks'])} ranks")
    if report["step_ms"]:
        median, p95 = (duration(report["step_ms"][key] / 1e3) for key in ("median", "p95"))
        line.append(f", {median} a step (p95 {p95})")
    return line


def print_report(report: Report, *, stderr: bool, footer: str = "") -> None:
    shown = console(stderr=stderr)
    blocks: list[RenderableType] = [headline(report)]
    if report["phases"]:
        outside = ", ".join(
            f"{_OUTSIDE.get(name, name)} {duration(seconds)}"
            for name, seconds in report["outside_steps_s"].items()
            if seconds
        )
        chart = _chart(report, "#" if shown.options.ascii_only else "█")
        blocks.append(_indented(chart, Text(f"outside steps: {outside or 'nothing'}", "dim")))
    if len(report["ranks"]) > 1:
        blocks.append(_indented(_ranks(report)))
    blocks += map(finding_text, report["findings"])
    if not report["phases"] and not report["findings"]:
        blocks.append(Text(_NO_STEPS))
    elif not report["findings"]:
        blocks.append(Text("Nothing wrong was found.", "green"))
    if report["ranges"]:
        blocks.append(_indented(_ranges(report["ranges"])))
    remarks = [plain(note, "dim") for note in report["notes"]]
    if footer:
        remarks.append(_unbroken(footer, "dim"))
    if remarks:
        blocks.append(Group(*remarks))
    _print(shown, blocks, lead=stderr)


def print_comparison(comparison: dict[str, Any]) -> None:
    table = grid("mean", "before", "after", "change", "noise", "", left=(0, 5))
    for name, row in {"step": comparison["step"], **comparison["phases"]}.items():
        verdict = Text("within noise", "dim")
        if row["exceeds_noise"]:
            slower = row["after_ms"] > row["before_ms"]
            verdict = Text("slower", "bold red") if slower else Text("faster", "bold green")
        change = "-" if row["change_percent"] is None else f"{row['change_percent']:+.0f}%"
        before, after, noise = (
            duration(row[f"{key}_ms"] / 1e3) for key in ("before", "after", "noise")
        )
        table.add_row(
            name if name == "step" else f"  {name}", before, after, change, noise, verdict
        )
    _print(console(stderr=False), [table])


def announce(message: str) -> None:
    _print(console(stderr=True), [Text.assemble(("stepscope", "bold"), ": ", plain(message))])


def announce_finding(message: str, finding: Finding) -> None:
    opening = Text.assemble(("stepscope", "bold"), ": ", plain(message))
    _print(
        console(stderr=True), [Group(opening, finding_text(finding_as_json(finding)))], lead=True
    )


def _print(shown: Console, blocks: Sequence[RenderableType], *, lead: bool = False) -> None:
    with shown.capture() as captured:
        for index, block in enumerate(blocks):
            if index or lead:
                shown.print()
            shown.print(block, crop=False)
    with contextlib.suppress(OSError):  # The terminal has gone, or the pipe is closed.
        shown.file.write(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE))
        shown.file.flush()
