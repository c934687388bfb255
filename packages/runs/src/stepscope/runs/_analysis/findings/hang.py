"""`hang`: no progress for far longer than the run has ever needed."""

from collections.abc import Iterator, Sequence

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis import hang_wording
from stepscope.runs._analysis.collectives import divergence
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.failures import died_in_a_collective, first_to_die, timed_out
from stepscope.runs._analysis.hung_ranks import NEEDS, hung_ranks, is_waiting
from stepscope.runs._analysis.model import Finding, Rank, Run, culprit_of, locate
from stepscope.runs._analysis.wording import duration

_MOST_STACKS = 64


def _culprits(hung: Sequence[Rank]) -> list[Rank]:
    """A guess, for where the collectives do not tell.

    It is those outside communication, and of them the least advanced: on a GPU, a rank that
    waits may do so in any line that reads a result.
    """
    outside = [rank for rank in hung if not is_waiting(rank)]

    def position(rank: Rank) -> tuple[int, bool]:
        return rank.completed, rank.phase != "data"

    if outside and len(outside) == len(hung) and any(rank.device != "cpu" for rank in hung):
        return [rank for rank in outside if position(rank) == min(map(position, outside))]
    return outside


def _positions(hung: Sequence[Rank], culprits: set[Rank]) -> list[dict[str, object]]:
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
    quiet, found = max(rank.quiet_s for rank in hung), divergence(run)
    culprits = _culprits(hung) if run.is_coupled else list(hung)
    if found:
        culprits, explanation = [*found.others] or found.absent, hang_wording.diverged(found)
    elif culprits:
        waiting = [rank for rank in hung if rank not in culprits]
        explanation = hang_wording.stuck(run, culprits, waiting, duration(quiet))
    else:
        explanation = hang_wording.all_waiting(run, hung, duration(quiet))
    first = (culprits or hung)[0]
    explanation = hang_wording.with_dead_thread(explanation, first)
    gil = " Native code is holding the GIL there." if first.holds_gil else ""
    return Finding(
        "hang",
        explanation.summary + gil,
        explanation.advice,
        rank=explanation.blamed,
        step=first.completed + 1,
        line=explanation.line,
        lost_s=quiet,
        evidence={
            "quiet_s": quiet,
            "holds_gil": first.holds_gil,
            "ranks": _positions(hung, set(culprits)),
        },
    )


def find(run: Run) -> Iterator[Finding]:
    hung, dead = hung_ranks(run), first_to_die(run)
    if dead and died_in_a_collective(run, dead):
        yield describe(run, run.ranks)
        return
    # Ranks that wait for one that died at work have not hung. One that died waiting has.
    longest = max((rank.quiet_s for rank in hung), default=0)
    died_at_work = dead and dead.quiet_s <= longest * thresholds.HANG_QUIET_SHARE
    if hung and (dead is None or timed_out(dead) or not died_at_work):
        yield describe(run, hung)


DETECTOR = Detector("hang", find, needs=NEEDS, is_fatal=True)
