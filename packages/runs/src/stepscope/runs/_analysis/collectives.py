"""Where the ranks' collectives stopped matching."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from stepscope.runs._analysis.model import Collective, Rank, Run


class Divergence(NamedTuple):
    """The first collective of a group that its ranks did not all enter alike."""

    expected: Collective
    waiting: list[Rank]
    """Those that entered it."""
    absent: list[Rank]
    """Those that never got as far."""
    others: Mapping[Rank, Collective]
    """Those that entered something else in its place."""
    is_clear: bool
    """Whether it is known that `expected` was the right one."""


def _signature(collective: Collective) -> tuple[str, str, int]:
    return collective.operation, collective.dtype, collective.elements


def _familiarity(entered: Sequence[Collective], collective: Collective) -> tuple[bool, bool]:
    """Whether the rank had made this call after the same call before, and any from its line."""
    calls = [each[1:] for each in entered if each.number <= collective.number]
    pairs = list(itertools.pairwise(calls))
    lines = {each.line for each in entered if each.number < collective.number}
    return bool(pairs) and pairs.count(pairs[-1]) > 1, collective.line in lines


def _mismatch(entered: Mapping[Rank, Sequence[Collective]]) -> Divergence | None:
    by_number: dict[int, dict[Rank, Collective]] = collections.defaultdict(dict)
    for rank, own in entered.items():
        for collective in own:
            by_number[collective.number][rank] = collective
    for _, calls in sorted(by_number.items()):
        sides = collections.defaultdict(list)
        for rank, collective in calls.items():
            sides[_signature(collective)].append(rank)
        if len(sides) > 1:
            # The larger side is right, and failing that, the one that kept to its habits.
            scores = [
                (len(side), _familiarity(entered[side[0]], calls[side[0]]))
                for side in sides.values()
            ]
            waiting = list(sides.values())[scores.index(max(scores))]
            right = set(waiting)
            others = {rank: each for rank, each in calls.items() if rank not in right}
            return Divergence(
                calls[waiting[0]], waiting, [], others, scores.count(max(scores)) == 1
            )
    return None


def _absence(entered: Mapping[Rank, Sequence[Collective]]) -> Divergence | None:
    last = {rank: own[-1].number if own else 0 for rank, own in entered.items()}
    missed = min(last.values()) + 1
    waiting = [rank for rank in entered if last[rank] >= missed]
    for collective in entered[waiting[0]] if waiting else ():
        if collective.number == missed:
            absent = [rank for rank in entered if last[rank] < missed]
            return Divergence(collective, waiting, absent, {}, is_clear=True)
    return None


def _in_each_group(run: Run) -> Iterator[Divergence]:
    by_number = {rank.rank: rank for rank in run.ranks if rank.groups}
    groups = {name: each.members for rank in run.ranks for name, each in rank.groups.items()}
    for name, members in groups.items():
        ranks = [by_number[member] for member in members if member in by_number]
        # A rank whose ring has only other groups' collectives left says nothing about this one.
        entered = {
            rank: rank.groups[name].entered if name in rank.groups else ()
            for rank in ranks
            if name not in rank.groups or rank.groups[name].entered
        }
        if entered and (found := _mismatch(entered) or _absence(entered)):
            yield found


@functools.lru_cache(maxsize=1)
def divergence(run: Run) -> Divergence | None:
    """A mismatch if there is one. Else an absence of ranks that do not wait in another group."""
    if "collectives" in run.lost:
        return None
    found = list(_in_each_group(run))
    waiting = {rank for each in found for rank in each.waiting}
    return min(
        found, key=lambda each: (not each.others, waiting.issuperset(each.absent)), default=None
    )
