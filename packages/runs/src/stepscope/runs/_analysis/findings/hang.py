"""`hang`: no progress for far longer than the run has ever needed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepscope.runs._analysis import thresholds
from stepscope.runs._analysis.model import Finding, Rank, Run, culprit_of, locate
from stepscope.runs._analysis.status import launch_of, rank_status
from stepscope.runs._analysis.wording import at, duration, listed, ranks_with_verb, who
from stepscope.runs._schema import LEFT_LOOP, WAITING

RECENT_STEPS = 200
_MOST_STACKS = 64
_TIMED_OUT = re.compile(
    "Timed out waiting|timeout caused pair closure"  # gloo gives either.
    "|collective operation timeout"
)


def _patience_s(run: Run) -> float:
    """How long a rank may be silent, in a phase where that is not to be expected."""
    longest = [thresholds.HANG_LEAST_S]
    for rank in run.trained:
        steps = run.typical(rank)[-RECENT_STEPS:]
        longest.append(thresholds.HANG_FACTOR * float(np.median(steps.seconds)))
        longest.append(2 * float((steps.end - steps.start).max()) / 1e9)
    return max(longest)


def _may_take_long(rank: Rank) -> bool:
    if not len(rank.steps) or rank.phase == "checkpoint":
        return True
    left_loop = bool(rank.stack and rank.stack.flags & LEFT_LOOP)
    return left_loop and rank.phase != "data" and not _is_waiting(rank)


def timed_out(rank: Rank) -> bool:
    """Whether it gave up waiting in a collective."""
    return bool(rank.fate.raised and _TIMED_OUT.search(rank.fate.raised.message))


def hung_ranks(run: Run) -> list[Rank]:
    usual = _patience_s(run)
    suspects = [rank for rank in run.ranks if rank_status(run, rank) != "finished"]

    def is_hung(rank: Rank) -> bool:
        launch = launch_of(run, rank)
        if launch and launch.hang_after:
            return rank.quiet_s > launch.hang_after
        if not len(rank.steps) and not rank.notes["torch"]:
            return False  # Nothing says that this program should be making steps.
        return rank.quiet_s > max(usual, thresholds.HANG_SLOW_PHASE_S * _may_take_long(rank))

    hung = [rank for rank in suspects if is_hung(rank)]
    if not run.is_coupled:
        return hung
    if any(map(timed_out, suspects)):
        return suspects if all(r.quiet_s > 1 or timed_out(r) for r in suspects) else []
    # While one rank works, as in a long validation, the others are meant to wait for it.
    shortest = min((rank.quiet_s for rank in hung), default=0)
    for rank in suspects:
        is_working = rank.fate.running and rank.quiet_s < shortest / 2
        if is_working or (_may_take_long(rank) and not is_hung(rank) and not _is_waiting(rank)):
            return []
    return hung and suspects


def _is_waiting(rank: Rank) -> bool:
    return timed_out(rank) or bool(rank.stack and rank.stack.flags & WAITING)


def _culprits(hung: Sequence[Rank]) -> list[Rank]:
    """Those outside communication, and of them the least advanced: on a GPU, a rank that waits
    may do so in any line that reads a result.
    """
    outside = [rank for rank in hung if not _is_waiting(rank)]

    def position(rank: Rank) -> tuple[int, bool]:
        return rank.completed, rank.phase != "data"

    if outside and len(outside) == len(hung) and any(rank.device != "cpu" for rank in hung):
        return [rank for rank in outside if position(rank) == min(map(position, outside))]
    return outside


class _Account(NamedTuple):
    blamed: int | None
    summary: str
    advice: str


def _where(rank: Rank) -> str:
    when = f"in step {rank.completed + 1} ({rank.phase})"
    return (when if len(rank.steps) else "before its first step") + at(culprit_of(rank.stack))


def _stuck(run: Run, culprits: Sequence[Rank], waiting: Sequence[int], quiet: str) -> _Account:
    first, *others = culprits
    advice = "Its stack shows what it is waiting for. If that is meant to take so long, raise "
    advice += "--hang-after."
    if others and len(culprits) == len(run.ranks):
        summary = f"Every rank has been stuck for {quiet}, rank {first.rank} {_where(first)}."
        return _Account(None, summary, advice)
    summary = f"{who(run, first.rank)} has been stuck for {quiet} {_where(first)}."
    if numbers := [rank.rank for rank in others]:
        summary += f" So {'has' if len(numbers) == 1 else 'have'} {listed('rank', numbers)}."
    if waiting:
        summary += f" {ranks_with_verb(waiting, 'is', 'are')} waiting for it."
    return _Account(first.rank, summary, advice)


def _all_waiting(run: Run, hung: Sequence[Rank], quiet: str) -> _Account:
    summary = f"{ranks_with_verb([rank.rank for rank in hung], 'has', 'have')} been waiting in "
    summary += f"communication for {quiet}, {_where(hung[0])}."
    if gone := [rank.rank for rank in run.ranks if rank not in hung]:
        summary += f" {listed('Rank', gone)} had already left the loop."
        advice = "Give every rank the same number of batches, or use DDP's join()."
        return _Account(gone[0], summary, advice)
    advice = "Check that every rank makes the same collective calls, in the same order."
    if len(run.ranks) < run.world_size:
        advice = "Other ranks recorded elsewhere: give `stepscope report` every directory."
    return _Account(None, summary, advice)


def _positions(hung: Sequence[Rank], culprits: Sequence[Rank]) -> list[dict[str, object]]:
    return [
        {
            "rank": rank.rank,
            "step": rank.completed + 1,
            "phase": rank.phase,
            "waiting": rank not in culprits,
            "location": locate(culprit_of(rank.stack)),
            "stack": rank.stack.lines() if rank.stack and position < _MOST_STACKS else [],
        }
        for position, rank in enumerate(sorted(hung, key=lambda rank: rank not in culprits))
    ]


def find(run: Run, hung: Sequence[Rank]) -> Finding:
    culprits = _culprits(hung) if run.is_coupled else list(hung)
    first, quiet = (culprits or hung)[0], max(rank.quiet_s for rank in hung)
    if culprits:
        waiting = [rank.rank for rank in hung if rank not in culprits]
        account = _stuck(run, culprits, waiting, duration(quiet))
    else:
        account = _all_waiting(run, hung, duration(quiet))
    gil = " Native code is holding the GIL there." if first.holds_gil else ""
    return Finding(
        "hang",
        account.summary + gil,
        account.advice,
        rank=account.blamed,
        step=first.completed + 1,
        line=culprit_of(first.stack),
        lost_s=quiet,
        evidence={
            "quiet_s": quiet,
            "holds_gil": first.holds_gil,
            "ranks": _positions(hung, culprits),
        },
    )
