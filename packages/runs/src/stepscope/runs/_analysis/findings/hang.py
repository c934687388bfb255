"""`hang`: no progress for far longer than the run has ever needed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.failures import first_to_die, timed_out
from stepscope.runs._analysis.hung_ranks import NEEDS, hung_ranks, is_waiting
from stepscope.runs._analysis.model import Finding, Rank, Run, culprit_of, locate
from stepscope.runs._analysis.wording import at, duration, listed, ranks_with_verb, who

_MOST_STACKS = 64


def _culprits(hung: Sequence[Rank]) -> list[Rank]:
    """Those outside communication, and of them the least advanced: on a GPU, a rank that waits
    may do so in any line that reads a result.
    """
    outside = [rank for rank in hung if not is_waiting(rank)]

    def position(rank: Rank) -> tuple[int, bool]:
        return rank.completed, rank.phase != "data"

    if outside and len(outside) == len(hung) and any(rank.device != "cpu" for rank in hung):
        return [rank for rank in outside if position(rank) == min(map(position, outside))]
    return outside


class _Explanation(NamedTuple):
    """The rank to blame, if one is, and the finding's two texts."""

    blamed: int | None
    summary: str
    advice: str


def _where(rank: Rank) -> str:
    when = f"in step {rank.completed + 1} ({rank.phase})"
    return (when if len(rank.steps) else "before its first step") + at(culprit_of(rank.stack))


def _stuck(run: Run, culprits: Sequence[Rank], waiting: Sequence[int], quiet: str) -> _Explanation:
    first, *others = culprits
    advice = "Its stack shows what it is waiting for. If that is meant to take so long, raise "
    advice += "--hang-after."
    if others and len(culprits) == len(run.ranks):
        summary = f"Every rank has been stuck for {quiet}, rank {first.rank} {_where(first)}."
        return _Explanation(None, summary, advice)
    summary = f"{who(run, first.rank)} has been stuck for {quiet} {_where(first)}."
    if numbers := [rank.rank for rank in others]:
        summary += f" So {'has' if len(numbers) == 1 else 'have'} {listed('rank', numbers)}."
    if waiting:
        summary += f" {ranks_with_verb(waiting, 'is', 'are')} waiting for it."
    return _Explanation(first.rank, summary, advice)


def _all_waiting(run: Run, hung: Sequence[Rank], quiet: str) -> _Explanation:
    summary = f"{ranks_with_verb([rank.rank for rank in hung], 'has', 'have')} been waiting in "
    summary += f"communication for {quiet}, {_where(hung[0])}."
    if gone := [rank.rank for rank in run.ranks if rank not in hung]:
        summary += f" {listed('Rank', gone)} had already left the loop."
        advice = "Give every rank the same number of batches, or use DDP's join()."
        return _Explanation(gone[0], summary, advice)
    advice = "Check that every rank makes the same collective calls, in the same order."
    if len(run.ranks) < run.world_size:
        advice = "Other ranks recorded elsewhere: give `stepscope report` every directory."
    return _Explanation(None, summary, advice)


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


def describe(run: Run, hung: Sequence[Rank]) -> Finding:
    culprits = _culprits(hung) if run.is_coupled else list(hung)
    first, quiet = (culprits or hung)[0], max(rank.quiet_s for rank in hung)
    if culprits:
        waiting = [rank.rank for rank in hung if rank not in culprits]
        explanation = _stuck(run, culprits, waiting, duration(quiet))
    else:
        explanation = _all_waiting(run, hung, duration(quiet))
    gil = " Native code is holding the GIL there." if first.holds_gil else ""
    return Finding(
        "hang",
        explanation.summary + gil,
        explanation.advice,
        rank=explanation.blamed,
        step=first.completed + 1,
        line=culprit_of(first.stack),
        lost_s=quiet,
        evidence={
            "quiet_s": quiet,
            "holds_gil": first.holds_gil,
            "ranks": _positions(hung, culprits),
        },
    )


def find(run: Run) -> Iterator[Finding]:
    hung, dead = hung_ranks(run), first_to_die(run)
    # Ranks that wait for one that died at work have not hung. One that died waiting has.
    longest = max((rank.quiet_s for rank in hung), default=0)
    died_at_work = dead and dead.quiet_s <= longest * thresholds.HANG_QUIET_SHARE
    if hung and (dead is None or timed_out(dead) or not died_at_work):
        yield describe(run, hung)


DETECTOR = Detector("hang", find, needs=NEEDS, is_fatal=True)
