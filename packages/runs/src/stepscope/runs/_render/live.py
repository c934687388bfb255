"""`stepscope watch`: every rank's latest steps, redrawn until the run ends."""

import time

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from stepscope.core import read
from stepscope.runs._analysis.diagnose import how_it_stands
from stepscope.runs._analysis.findings.hang import RECENT_STEPS
from stepscope.runs._analysis.load import load
from stepscope.runs._analysis.report import build_report
from stepscope.runs._analysis.wording import duration, size
from stepscope.runs._render import text
from stepscope.runs._schema import STEP_PHASES

_TERMINAL_PAUSE_S, _LOG_PAUSE_S = 0.5, 5.0
_BAR_WIDTH = 20
_LETTERS = dict(zip(STEP_PHASES, "dfbo.", strict=True))  # Where there is no colour.


def _bar(phases: dict[str, float | None] | None, block: str) -> Text:
    bar, share = Text(no_wrap=True), 0.0
    for name, part in (phases or {}).items():
        share += part or 0
        width = round(share * _BAR_WIDTH) - len(bar)
        bar.append((block or _LETTERS[name]) * width, text.COLOURS[name])
    return bar


def _frame(directory: str, height: int, block: str) -> tuple[RenderableType, str]:
    run = load(read(directory), last=RECENT_STEPS)
    report = build_report(run, how_it_stands(run))
    table = text.grid("rank", "status", "steps", "step", "phases", "memory", "now", left=(1, 4, 6))
    blamed = {finding["rank"] for finding in report["findings"]}
    rows = sorted(
        zip(report["ranks"], run.ranks, strict=True), key=lambda row: row[1].rank not in blamed
    )
    for row, rank in rows[:height]:
        now = f"{row['last']['phase']} {row['last']['location'] or ''}"
        table.add_row(
            str(rank.rank),
            text.status_text(row["status"]),
            f"{row['steps']:,}",
            duration(row["step_ms"]["median"] / 1e3) if row["step_ms"] else "-",
            _bar(row["phases"], block),
            size(rank.memory["host"][-1]) if len(rank.memory) else "-",
            text.plain(now if row["status"] != "finished" else ""),
        )
    legend = Text("  ").join(
        Text(f"{block or _LETTERS[name]} {name}", text.COLOURS[name]) for name in STEP_PHASES
    )
    legend.append(f"  (the last {RECENT_STEPS} steps)", "dim")
    if len(rows) > height:
        legend.append(f"; {len(rows) - height} more ranks", "dim")
    findings = map(text.finding_text, report["findings"][:1])
    return Group(text.headline(report), "", table, legend, "", *findings), report["status"]


def watch(directory: str) -> None:
    shown = text.console(stderr=False)
    block = "█" if shown.color_system and not shown.options.ascii_only else ""
    with Live(console=shown, auto_refresh=False) as live:
        while True:
            started = time.monotonic()
            frame, status = _frame(directory, max(shown.height - 12, 4), block)
            if shown.is_terminal:
                live.update(frame, refresh=True)
            else:
                shown.print(frame)
            if status not in ("running", "hung"):
                return
            pause = _TERMINAL_PAUSE_S if shown.is_terminal else _LOG_PAUSE_S
            time.sleep(max(pause, 4 * (time.monotonic() - started)))
