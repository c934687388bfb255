"""One frame of `stepscope watch`: every rank's latest steps."""

from rich.console import Console, Group, RenderableType
from rich.text import Text

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Run
from stepscope.runs._analysis.report import Report
from stepscope.runs._analysis.wording import duration, size
from stepscope.runs._render import text
from stepscope.runs._schema.phases import STEP_PHASES

_BAR_WIDTH = 20
_LETTERS = dict(zip(STEP_PHASES, "dfbo.", strict=True))  # Where there is no colour.


def _bar(phases: dict[str, float | None] | None, block: str) -> Text:
    bar, share = Text(no_wrap=True), 0.0
    for name, part in (phases or {}).items():
        share += part or 0
        width = round(share * _BAR_WIDTH) - len(bar)
        bar.append((block or _LETTERS[name]) * width, text.COLOURS[name])
    return bar


def frame(run: Run, report: Report, console: Console) -> RenderableType:
    block = "█" if console.color_system and not console.options.ascii_only else ""
    height = max(console.height - 12, 4)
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
    legend.append(f"  (the last {thresholds.HANG_RECENT_STEPS} steps)", "dim")
    if len(rows) > height:
        legend.append(f"; {len(rows) - height} more ranks", "dim")
    findings = map(text.finding_text, report["findings"][:1])
    return Group(text.headline(report), "", table, legend, "", *findings)
