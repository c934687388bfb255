"""The ranks' steps side by side. They are matched by number, so hosts' clocks need not agree."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stepscope.runs._analysis.model import Rank, Run, Samples, Steps
from stepscope.runs._schema import DATA, NEW_OPTIMIZER


@dataclass(frozen=True)
class Aligned:
    """The steady steps that every training rank completed, and that none had cause to stretch."""

    ranks: list[Rank]
    steps: list[Steps]

    def __len__(self) -> int:
        return len(self.steps[0]) if self.steps else 0

    def phase(self, phase: int) -> NDArray[np.float32]:
        """Seconds in `phase`, with a row for each rank."""
        return np.stack([steps.phases[:, phase] for steps in self.steps])

    @functools.cached_property
    def seconds(self) -> NDArray[np.float32]:
        return np.stack([steps.seconds for steps in self.steps])

    def only(self, mask: NDArray[np.bool_]) -> "Aligned":
        return self if mask.all() else Aligned(self.ranks, [steps[mask] for steps in self.steps])

    def samples(self, index: int, phase: int | None = None) -> Samples:
        """One rank's samples within these steps. For data, they are its workers' if it has any."""
        rank, steps = self.ranks[index], self.steps[index]
        if phase == DATA and rank.latest("loader").get("workers"):
            return rank.worker_samples.during(steps.start, steps.end)
        samples = rank.samples if phase is None else rank.samples.in_phase(phase)
        return samples.during(steps.start, steps.end)


def align(run: Run) -> Aligned:
    ranks = run.trained
    if not ranks:
        return Aligned([], [])
    votes = np.zeros(max(rank.completed for rank in ranks) + 1, np.int64)
    for rank in ranks:
        steps = run.steady(rank)
        votes[steps.number[steps.flags & NEW_OPTIMIZER == 0]] += 1
    shared = votes == len(ranks)
    return Aligned(ranks, [rank.steps[shared[rank.steps.number]] for rank in ranks])
