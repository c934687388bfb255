"""Telling a loader's training passes from its validation passes, by what happens between fetches.

Grad mode does not tell: some frameworks fetch validation batches with it on.
"""

import weakref
from collections.abc import Iterable
from typing import Any

from stepscope.runs._schema import FORWARD, OTHER, PHASES

_LEAST_WORK_NS = 100_000  # Between two fetches, less than this is prefetching, and not a model.


class Ledger:
    """Nanoseconds by phase, for a stretch that may yet turn out to be validation."""

    __slots__ = ("is_validation", "spent")

    def __init__(self) -> None:
        self.spent = [0] * len(PHASES)
        self.is_validation = False


class Pass:
    """One iteration over a loader."""

    def __init__(self) -> None:
        self.iterator: weakref.ref[Any] | None = None
        self.is_training = self.exhausted = False
        self.restart()

    def restart(self) -> None:
        """Forget what happened before the last backward."""
        self.ledger, self.calls, self.between = Ledger(), 0, 0

    def count_fetch(self) -> None:
        self.calls += 1
        self.between = self.ledger.spent[OTHER] + self.ledger.spent[FORWARD]

    @property
    def works_between_fetches(self) -> bool:
        return self.calls > 1 and self.between > _LEAST_WORK_NS * (self.calls - 1)

    @property
    def is_over(self) -> bool:
        return self.exhausted or (self.iterator is not None and self.iterator() is None)


def judge(passes: Iterable[Pass], last: Pass | None, *, fed: bool) -> None:
    """Decide which of the passes since the last backward were validation.

    `last` made the latest fetch. `fed` says that a known training pass delivered a batch. Several
    fetches with no backward between them are validation, unless nothing else can have supplied
    the batch that is now being learnt from.
    """
    for each in sorted(passes, key=lambda each: each is last):
        if each.calls > 1 and (each.exhausted or each.works_between_fetches):
            builds_graph = each.ledger.spent[FORWARD]  # A loss summed over the whole pass.
            finished_alone = each.is_over and each.works_between_fetches and not builds_graph
            each.ledger.is_validation |= each is not last or fed or finished_alone
        if each.calls and not each.ledger.is_validation:
            each.is_training = fed = True
