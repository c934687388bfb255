"""Telling a loader's training passes from its validation passes, by what happens between fetches.

Grad mode does not tell: some frameworks fetch validation batches with it on.
"""

from collections.abc import Iterable

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._schema.phases import FORWARD, OTHER, PHASES


class Pass:
    """One iteration over a loader, or one stretch in eval mode. It may prove to be validation."""

    def __init__(self, key: int = 0) -> None:
        self.key = key
        self.is_training = self.is_exhausted = self.is_released = False
        self.restart()

    def restart(self) -> None:
        """Forget what happened before the last backward pass."""
        self.spent = [0] * len(PHASES)
        """Nanoseconds by phase, which no step has been given yet."""
        self.is_validation = False
        self.fetches = self._work_between_fetches = 0

    def count_fetch(self) -> None:
        self.fetches += 1
        self._work_between_fetches = self.spent[OTHER] + self.spent[FORWARD]

    @property
    def works_between_fetches(self) -> bool:
        least = thresholds.VALIDATION_LEAST_WORK_S * 1e9 * (self.fetches - 1)
        return self.fetches > 1 and self._work_between_fetches > least


def classify(passes: Iterable[Pass], last: Pass | None, *, has_batch: bool) -> None:
    """Decide which of the passes since the last backward pass were validation.

    `last` made the latest fetch. `has_batch` says that a known training pass delivered a batch.
    Several fetches with no backward pass between them are validation, unless nothing else can have
    supplied the batch that is now being learnt from.
    """
    for each in sorted(passes, key=lambda each: each is last):
        if each.fetches > 1 and (each.is_exhausted or each.works_between_fetches):
            builds_graph = each.spent[FORWARD]  # A loss that is summed over the whole pass.
            is_over = each.is_exhausted or each.is_released
            finished_alone = is_over and each.works_between_fetches and not builds_graph
            each.is_validation |= each is not last or has_batch or finished_alone
        if each.fetches and not each.is_validation:
            each.is_training = has_batch = True
