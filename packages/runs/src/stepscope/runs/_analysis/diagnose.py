"""Running every diagnosis, so that each cause is named once, worst first."""

from typing import NamedTuple

import numpy as np

from stepscope.runs._analysis.aligned import align
from stepscope.runs._analysis.findings import (
    crash,
    hang,
    hot_spot,
    input_bound,
    memory_growth,
    non_finite,
    recompiles,
    stall,
    straggler,
)
from stepscope.runs._analysis.model import Finding, Run
from stepscope.runs._analysis.status import rank_status, run_status


class Verdict(NamedTuple):
    status: str
    rank_statuses: list[str]
    findings: list[Finding]


def how_it_stands(run: Run) -> Verdict:
    """The status, and the findings that end a run or make it worthless."""
    hung, dead = hang.hung_ranks(run), crash.first_to_die(run)
    status = run_status(run, dead)
    searched = any(rank.notes["nan"] for rank in run.ranks)
    findings = []
    # Ranks that wait for one that died at work are no cause. One that died waiting is none either.
    longest = max((rank.quiet_s for rank in hung), default=0)
    if hung and (dead is None or hang.timed_out(dead) or dead.quiet_s > longest / 2):
        findings.append(hang.find(run, hung))
    if dead and not searched:
        findings.append(crash.of_rank(run, dead))
    elif status in ("failed", "killed") and not searched and (failure := crash.of_command(run)):
        findings.append(failure)
    findings += non_finite.find(run)
    statuses = [rank_status(run, rank) for rank in run.ranks]
    stuck = {rank for rank in hung if rank.fate.running}
    if searched and status != "running":
        status = "failed"
    return Verdict(
        "hung" if stuck else status,
        ["hung" if rank in stuck else word for rank, word in zip(run.ranks, statuses, strict=True)],
        findings,
    )


def _slowness(run: Run) -> list[Finding]:
    steps = align(run)
    if not len(steps):
        return []
    long = stall.long_steps(steps)
    compiling = [each.step for rank in run.ranks for each in rank.compiles]
    compiled = np.isin(steps.steps[0].number, compiling)
    findings, unexplained = [], long.copy()
    if found := straggler.find(run, steps.only(~compiled)):
        findings.append(found[0])
        unexplained[~compiled] &= ~found[1]
    findings += stall.find(run, steps, unexplained & ~compiled)
    ordinary = steps.only(~long & ~compiled)
    findings += input_bound.find(ordinary)
    named = {finding.line for finding in findings if finding.kind == "straggler"}
    findings += [each for each in hot_spot.find(run, ordinary) if each.line not in named]
    return findings


def diagnose(run: Run) -> Verdict:
    verdict = how_it_stands(run)
    costs = [*_slowness(run), *recompiles.find(run), *memory_growth.find(run)]
    costs.sort(key=lambda finding: -finding.lost_s)
    return verdict._replace(findings=verdict.findings + costs)
