"""The sentences of a `hang`."""

from collections.abc import Sequence
from typing import NamedTuple

from stepscope.runs._analysis.collectives import Divergence
from stepscope.runs._analysis.model import Collective, Rank, Run, culprit_of
from stepscope.runs._analysis.wording import at, headline, listed, ranks_with_verb, who
from stepscope.runs._schema.stacks import LEFT_LOOP, Frame

_SAME_CALLS = "Check that every rank makes the same collective calls, in the same order."
_SAME_BATCHES = "Give every rank the same number of batches, and have them all stop together."
_SEE_STACK = (
    "Its stack shows what it is waiting for. If that is meant to take so long, raise --hang-after."
)
_WAITS_FOR_THREADS = ("queue.py", "threading.py", "_base.py")


class Explanation(NamedTuple):
    """The rank to blame, if one is, the finding's two texts, and its line."""

    blamed: int | None
    summary: str
    advice: str
    line: Frame | None


def _where(rank: Rank) -> str:
    when = f"in step {rank.completed + 1} ({rank.phase})"
    return (when if len(rank.steps) else "before its first step") + at(culprit_of(rank.stack))


def _numbers(ranks: Sequence[Rank]) -> list[int]:
    return [rank.rank for rank in ranks]


def stuck(run: Run, culprits: Sequence[Rank], waiting: Sequence[Rank], quiet: str) -> Explanation:
    first, *others = culprits
    line = culprit_of(first.stack)
    if others and len(culprits) == len(run.ranks):
        summary = f"Every rank has been stuck for {quiet}, rank {first.rank} {_where(first)}."
        return Explanation(None, summary, _SEE_STACK, line)
    summary = f"{who(run, first.rank)} has been stuck for {quiet} {_where(first)}."
    if others:
        summary += (
            f" So {'has' if len(others) == 1 else 'have'} {listed('rank', _numbers(others))}."
        )
    if waiting:
        summary += f" {ranks_with_verb(_numbers(waiting), 'is', 'are')} waiting for it."
    return Explanation(first.rank, summary, _SEE_STACK, line)


def all_waiting(run: Run, hung: Sequence[Rank], quiet: str) -> Explanation:
    summary = f"{ranks_with_verb(_numbers(hung), 'has', 'have')} been waiting in "
    summary += f"communication for {quiet}, {_where(hung[0])}."
    line = culprit_of(hung[0].stack)
    if gone := [rank.rank for rank in run.ranks if rank not in hung]:
        summary += f" {listed('Rank', gone)} had already left the loop."
        return Explanation(gone[0], summary, _SAME_BATCHES, line)
    advice = _SAME_CALLS
    if len(run.ranks) < run.world_size:
        advice = "Other ranks recorded elsewhere: give `stepscope report` every directory."
    return Explanation(None, summary, advice, line)


def _call(collective: Collective, beside: Collective | None = None) -> str:
    """Its size is given only where that is what tells it from another."""
    is_alike = beside is not None and beside.operation == collective.operation
    noun = "element" if collective.elements == 1 else "elements"
    size = f" of {collective.elements:,} {collective.dtype} {noun}" * is_alike
    return f"{collective.operation} #{collective.number}{size}{at(collective.line)}"


def _has_left_loop(rank: Rank) -> bool:
    return bool(len(rank.steps) and rank.stack and rank.stack.flags & LEFT_LOOP)


def diverged(found: Divergence) -> Explanation:
    culprits = [*found.others] or found.absent
    first, other = culprits[0], next(iter(found.others.values()), None)
    summary = f"{listed('Rank', _numbers(found.waiting))} entered {_call(found.expected, other)}. "
    summary += f"{listed('Rank', _numbers(culprits))} never did: "
    summary += "it " if len(culprits) == 1 else f"rank {first.rank} "
    left = f"left the loop after step {first.completed}, and " * _has_left_loop(first)
    if other:
        summary += f"{left}entered {_call(other, found.expected)} instead."
        advice = _SAME_BATCHES if left and other.operation == "barrier" else _SAME_CALLS
        return Explanation(first.rank if found.is_clear else None, summary, advice, other.line)
    if first.exit.exited and not first.exit.raised:
        line = culprit_of(first.exit.exit_stack)
        summary += f"exited after step {first.completed}{at(line)}."
        return Explanation(first.rank, summary, _SAME_BATCHES, line)
    summary += f"{left}{'is' if first.exit.running else 'was'} stuck {_where(first)}."
    return Explanation(first.rank, summary, _SEE_STACK, culprit_of(first.stack))


def with_dead_thread(explanation: Explanation, rank: Rank) -> Explanation:
    """The thread is taken for the cause only if the rank waits on a queue, a lock or a future."""
    for thread in rank.dead_threads[-1:]:
        line = thread.stack.culprit
        summary = f"{explanation.summary} Earlier, the thread {thread.name} had died{at(line)} of "
        summary += f"{headline(thread.message)}."
        if rank.stack and any(f.path.endswith(_WAITS_FOR_THREADS) for f in rank.stack.frames[:1]):
            advice = (
                "Mend that error, and have the thread pass its errors on to whoever waits for it."
            )
            return Explanation(explanation.blamed, summary, advice, line)
        return explanation._replace(summary=summary)
    return explanation
