"""The ranks' steps side by side. They are matched by number, so hosts' clocks need not agree."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Rank, Run, Samples, Steps
from stepscope.runs._schema.phases import DATA
from stepscope.runs._schema.tables import NEW_EPOCH, NEW_OPTIMIZER


@dataclass(frozen=True)
class AlignedSteps:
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

    def only(self, mask: NDArray[np.bool_]) -> "AlignedSteps":
        return (
            self if mask.all() else AlignedSteps(self.ranks, [steps[mask] for steps in self.steps])
        )

    def samples(self, index: int, phase: int | None = None) -> Samples:
        """One rank's samples within these steps. For data, they are its workers' if it has any.

        What the host did while its device was still busy with earlier steps cost nothing, and is
        left out.
        """
        rank, steps = self.ranks[index], self.steps[index]
        if phase == DATA and rank.workers:
            return rank.worker_samples.during(steps.exposed, steps.end)
        samples = rank.samples if phase is None else rank.samples.in_phase(phase)
        return samples.during(steps.exposed, steps.end)


def _align(run: Run) -> AlignedSteps:
    ranks = run.trained
    if not ranks:
        return AlignedSteps([], [])
    votes = np.zeros(max(rank.completed for rank in ranks) + 1, np.int64)
    for rank in ranks:
        steps = run.steady(rank)
        votes[steps.number[steps.flags & NEW_OPTIMIZER == 0]] += 1
    shared = votes == len(ranks)
    return AlignedSteps(ranks, [rank.steps[shared[rank.steps.number]] for rank in ranks])


def usual_seconds(seconds: NDArray[np.float32]) -> NDArray[np.float32]:
    """The median around each step, so that a run which changes pace has not stalled."""
    width = min(thresholds.STALL_NEIGHBOURS, len(seconds))
    medians = np.median(seconds[: len(seconds) // width * width].reshape(-1, width), axis=1)
    medians = np.append(medians, np.median(seconds[-width:]))
    padded = np.pad(medians, 1, mode="edge")
    nearby = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return np.repeat(nearby, width)[: len(seconds)]


def is_long(seconds: NDArray[np.float32], usual: NDArray[np.float32]) -> NDArray[np.bool_]:
    is_many_times = seconds > usual * thresholds.STALL_FACTOR
    return is_many_times & (seconds > usual + thresholds.STALL_LEAST_EXTRA_S)


def _long_steps(steps: AlignedSteps) -> NDArray[np.bool_]:
    """Those that would distort an average, whatever their cause."""
    if len(steps) < thresholds.LEAST_STEPS:
        return np.zeros(len(steps), bool)
    seconds = steps.seconds.max(axis=0)
    opens_epoch = steps.steps[0].flags & NEW_EPOCH != 0
    in_data = steps.phase(DATA).max(axis=0) > seconds * thresholds.MAJORITY
    # Starting workers is a cost of the input pipeline, and no surprise.
    restarts = opens_epoch & in_data & bool(steps.ranks[0].workers)
    return np.asarray(is_long(seconds, usual_seconds(seconds)) & ~restarts)


class JudgedSteps(NamedTuple):
    """The aligned steps that findings about speed are made from. None of them compiled."""

    all: AlignedSteps
    long: NDArray[np.bool_]
    """Which of them would distort an average."""
    ordinary: AlignedSteps
    """The others."""


@functools.lru_cache(maxsize=1)  # Several detectors start from this.
def judged_steps(run: Run) -> JudgedSteps:
    steps = _align(run)
    if len(steps):
        compiling = [each.step for rank in run.ranks for each in rank.compiles]
        steps = steps.only(~np.isin(steps.steps[0].number, compiling))
    long = _long_steps(steps)
    return JudgedSteps(steps, long, steps.only(~long))
