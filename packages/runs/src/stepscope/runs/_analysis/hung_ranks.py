"""Which ranks have made no progress for far longer than the run has ever needed."""

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.failures import timed_out
from stepscope.runs._analysis.model import Rank, Run
from stepscope.runs._analysis.status import launch_of, rank_status
from stepscope.runs._schema import notes
from stepscope.runs._schema.stacks import LEFT_LOOP, WAITING

NEEDS = ("updates", "stacks")
_SHOW_SLOW_PHASES = ("checkpoints", "fetches", "eval mode", "loop")


def _timeout_s(run: Run) -> float:
    """How long a rank may be silent, in a phase where that is not to be expected."""
    longest = [thresholds.HANG_LEAST_S]
    for rank in run.trained:
        steps = run.typical(rank)[-thresholds.HANG_RECENT_STEPS :]
        longest.append(thresholds.HANG_FACTOR * float(np.median(steps.seconds)))
        longest.append(
            thresholds.HANG_LONGEST_FACTOR * float((steps.end - steps.start).max()) / 1e9
        )
    return max(longest)


def _may_take_long(rank: Rank) -> bool:
    if not len(rank.steps) or rank.phase == "checkpoint":
        return True
    if any(lost.name in _SHOW_SLOW_PHASES for lost in rank.noted(notes.Lost)):
        return True
    left_loop = bool(rank.stack and rank.stack.flags & LEFT_LOOP)
    return left_loop and rank.phase != "data" and not is_waiting(rank)


def hung_ranks(run: Run) -> list[Rank]:
    if not run.lost.keys().isdisjoint(NEEDS):
        return []
    usual = _timeout_s(run)
    suspects = [rank for rank in run.ranks if rank_status(run, rank) != "finished"]

    def is_hung(rank: Rank) -> bool:
        launch = launch_of(run, rank)
        if launch and launch.hang_after:
            return rank.quiet_s > launch.hang_after
        if not len(rank.steps) and not rank.noted(notes.TorchImported):
            return False  # Nothing says that this program should be making steps.
        return rank.quiet_s > max(usual, thresholds.HANG_SLOW_PHASE_S * _may_take_long(rank))

    hung = [rank for rank in suspects if is_hung(rank)]
    if not run.is_coupled:
        return hung
    if any(map(timed_out, suspects)):
        return (
            suspects
            if all(r.quiet_s > thresholds.STUCK_S or timed_out(r) for r in suspects)
            else []
        )
    # While one rank works, as in a long validation, the others are meant to wait for it.
    shortest = min((rank.quiet_s for rank in hung), default=0)
    for rank in suspects:
        is_working = rank.exit.running and rank.quiet_s < shortest * thresholds.HANG_QUIET_SHARE
        if is_working or (_may_take_long(rank) and not is_hung(rank) and not is_waiting(rank)):
            return []
    return hung and suspects


def is_waiting(rank: Rank) -> bool:
    return timed_out(rank) or bool(rank.stack and rank.stack.flags & WAITING)
