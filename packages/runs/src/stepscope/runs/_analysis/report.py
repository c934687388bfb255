"""The report: plain JSON data, from which the text, the page and the comparison are all made."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stepscope.runs._analysis.caveats import caveats
from stepscope.runs._analysis.diagnose import Diagnosis
from stepscope.runs._analysis.model import Finding, Rank, Run, culprit_of, locate
from stepscope.runs._analysis.wording import listed
from stepscope.runs._schema import notes
from stepscope.runs._schema.phases import FORWARD, OTHER, STEP_PHASES

Report = dict[str, Any]

SCHEMA = 1


def _timing(run: Run, ranks: Sequence[Rank], moved: float) -> Report:
    """`moved` is the share of a step that samples show to be in forward only by position."""
    steps = [run.typical(rank) for rank in ranks if len(rank.steps)]
    if not steps:
        return {"step_ms": None, "phases": None}
    median, p95 = np.percentile(np.concatenate([each.seconds for each in steps]), [50, 95])
    totals = np.sum([each.phases.sum(axis=0, dtype=np.float64) for each in steps], axis=0)
    shares = totals / totals.sum() if totals.sum() else np.eye(len(totals))[OTHER]
    moved = min(moved, shares[FORWARD])
    shares[FORWARD] -= moved
    shares[OTHER] += moved
    phases: dict[str, float | None] = dict(zip(STEP_PHASES, map(float, shares), strict=True))
    if not any(rank.noted(notes.Loader) for rank in ranks):
        phases |= {"data": None, "other": float(shares[OTHER] + shares[0])}
    return {"step_ms": {"median": float(median) * 1e3, "p95": float(p95) * 1e3}, "phases": phases}


def _outside_of(run: Run, rank: Rank) -> tuple[float, float, float, float]:
    steps, outside, steady = rank.steps, rank.outside, run.steady(rank)
    validation, checkpoint = float(outside["validation"].sum()), float(outside["checkpoint"].sum())
    if len(steady) and len(run.eval_or_save_steps):
        # What such a step takes beyond the usual is the scoring or copying that goes with them.
        extra = np.maximum(steps.seconds - np.median(steady.seconds), 0)
        extra[steps.number <= run.warmup] = 0
        saved = np.isin(steps.number, outside["step"][outside["checkpoint"] > 0])
        checkpoint += float(extra[saved].sum())
        validation += float(extra[np.isin(steps.number, outside["step"]) & ~saved].sum())
    warmup = float(steps.seconds[steps.number <= run.warmup].sum())
    return rank.startup_s, warmup, validation, checkpoint


def _outside(run: Run) -> dict[str, float]:
    """Of the rank that spent most on each."""
    rows = [_outside_of(run, rank) for rank in run.ranks]
    most = map(float, np.max(rows or [(0, 0, 0, 0)], axis=0))
    return dict(zip(("startup", "warmup", "validation", "checkpoint"), most, strict=True))


def _last_location(rank: Rank) -> str | None:
    state = rank.exit
    if state.raised:
        return locate(state.raised.stack.culprit)
    return None if state.exited else locate(culprit_of(state.fatal_stack or rank.stack))


def finding_as_json(finding: Finding) -> Report:
    return {
        "kind": finding.kind,
        "rank": finding.rank,
        "step": finding.step,
        "location": locate(finding.line),
        "source": (finding.line and finding.line.source) or None,
        "lost_s": finding.lost_s,
        "evidence": dict(finding.evidence),
        "summary": finding.summary,
        "advice": finding.advice,
    }


def rank_stacks(evidence: Report) -> list[tuple[str, list[str]]]:
    """A title and a stack for each set of ranks that a finding's evidence has in the same place."""
    groups: dict[tuple[Any, ...], list[Report]] = {}
    for each in evidence.get("ranks", ()):
        if isinstance(each, dict):
            place = each["step"], each["phase"], each["waiting"], each["location"]
            groups.setdefault(place, []).append(each)
    return [
        (
            f"{listed('rank', [each['rank'] for each in ranks])}: step {step}, {phase}"
            + ", waiting" * waiting,
            ranks[0]["stack"],
        )
        for (step, phase, waiting, _), ranks in groups.items()
    ]


def pictures_of(report: Report) -> set[str]:
    return {name for each in report["findings"] if (name := each["evidence"].get("picture"))}


def build_report(run: Run, diagnosis: Diagnosis) -> Report:
    def moved(rank: int | None) -> float:
        return sum(f.misplaced_share for f in diagnosis.findings if f.rank in (None, rank))

    return {
        "schema": SCHEMA,
        "status": diagnosis.status,
        "attempt": run.attempt,
        "command": run.launches[0].command if run.launches else None,
        "steps": min((rank.completed for rank in run.ranks), default=0),
        **_timing(run, run.ranks, moved(None)),
        "outside_steps_s": _outside(run),
        "ranks": [
            {
                "rank": rank.rank,
                "host": rank.host,
                "status": status,
                "steps": rank.completed,
                **_timing(run, [rank], moved(rank.rank)),
                "last": {"phase": rank.phase, "location": _last_location(rank)},
            }
            for rank, status in zip(run.ranks, diagnosis.rank_statuses, strict=True)
        ],
        "findings": [finding_as_json(finding) for finding in diagnosis.findings],
        "notes": caveats(run, diagnosis, moved(None)),
    }
