"""`stall`: a few steps took far longer than their neighbours."""

import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepscope.runs._analysis import thresholds
from stepscope.runs._analysis.aligned import Aligned
from stepscope.runs._analysis.model import Finding, Run, Samples
from stepscope.runs._analysis.wording import at, duration, listed
from stepscope.runs._schema import (
    DATA,
    FORWARD,
    IN_MODEL,
    NEW_EPOCH,
    OTHER,
    STEP_PHASES,
    WAITING,
    Frame,
)

_MOST_EXAMINED = 200
_MOST_FINDINGS = 3


class _Stall(NamedTuple):
    step: int
    extra: float
    usual: float


def _usual(seconds: NDArray[np.float32]) -> NDArray[np.float32]:
    """The median around each step, so that a run which changes pace has not stalled."""
    width = min(thresholds.STALL_NEIGHBOURS, len(seconds))
    medians = np.median(seconds[: len(seconds) // width * width].reshape(-1, width), axis=1)
    medians = np.append(medians, np.median(seconds[-width:]))
    padded = np.pad(medians, 1, mode="edge")
    nearby = np.maximum.reduce([padded[:-2], padded[1:-1], padded[2:]])
    return np.repeat(nearby, width)[: len(seconds)]


def _is_long(seconds: NDArray[np.float32], usual: NDArray[np.float32]) -> NDArray[np.bool_]:
    is_long = seconds > usual * thresholds.STALL_FACTOR
    return is_long & (seconds > usual + thresholds.STALL_LEAST_EXTRA_S)


def long_steps(steps: Aligned) -> NDArray[np.bool_]:
    """Those that would distort an average, whatever their cause."""
    if len(steps) < thresholds.LEAST_STEPS:
        return np.zeros(len(steps), bool)
    seconds = steps.seconds.max(axis=0)
    opens_epoch = steps.steps[0].flags & NEW_EPOCH != 0
    in_data = steps.phase(DATA).max(axis=0) > seconds / 2
    # Starting workers is a cost of the input pipeline, and no surprise.
    restarts = opens_epoch & in_data & bool(steps.ranks[0].latest("loader").get("workers"))
    return np.asarray(_is_long(seconds, _usual(seconds)) & ~restarts)


def find(run: Run, steps: Aligned, candidates: NDArray[np.bool_]) -> Iterator[Finding]:
    if not candidates.any():
        return
    seconds = steps.seconds.max(axis=0)
    usual = _usual(seconds)
    queued = np.max([each.queued for each in steps.steps], axis=0)
    columns = np.flatnonzero(candidates & _is_long(seconds - queued, usual))
    columns = np.sort(columns[np.argsort(-seconds[columns])][:_MOST_EXAMINED])

    ordinary = steps.only(~candidates)
    groups = collections.defaultdict(list)
    for column in columns:
        one = Aligned(steps.ranks, [each[column : column + 1] for each in steps.steps])
        if cause := _cause(run, one, float(seconds[column] - usual[column]), ordinary):
            extra = float(seconds[column] - usual[column] - queued[column])
            groups[cause].append(_Stall(int(one.steps[0].number[0]), extra, float(usual[column])))
    findings = [_describe(run, *cause, stalls) for cause, stalls in groups.items()]
    yield from sorted(findings, key=lambda finding: -finding.lost_s)[:_MOST_FINDINGS]


def _model_calls(samples: Samples) -> set[tuple[Frame, ...]]:
    """The user's stacks from which the model was called."""
    return {
        tuple(
            itertools.takewhile(
                lambda f: f.function != "forward", (f for f in stack.frames[::-1] if f.is_user)
            )
        )
        for stack, _ in samples.where(samples.flagged(IN_MODEL)).counts()
    }


def _is_evaluation(samples: Samples, phase: int, ordinary: Aligned, index: int) -> bool:
    """Whether the time went to the model, called from somewhere that training does not call it."""
    if not len(samples) or samples.flagged(IN_MODEL).mean() < 0.5:
        return False
    usual = _model_calls(ordinary.samples(index)) if phase == FORWARD else set()
    return phase == OTHER or bool(usual and _model_calls(samples) - usual)


def _cause(
    run: Run, one: Aligned, extra: float, ordinary: Aligned
) -> tuple[int | None, int, Frame | None] | None:
    """The rank, phase and line of one stalled step, or None if it was a hand-made validation."""
    slow = [i for i, each in enumerate(one.steps) if each.seconds[0] > extra / 2]
    phases = {i: int(one.steps[i].phases[0].argmax()) for i in slow}
    samples = {i: one.samples(i) for i in slow}
    busy = [i for i in slow if not len(samples[i]) or samples[i].flagged(WAITING).mean() < 0.5]
    index = (busy or slow)[0]
    if _is_evaluation(samples[index], phases[index], ordinary, index):
        return None
    is_alone = len(busy) == 1 and (len(one.ranks) > 1 or run.world_size == 1)
    line = one.samples(index, DATA).top_line() if phases[index] == DATA else None
    rank = one.ranks[index].rank if is_alone else None
    return rank, phases[index], line or samples[index].top_line()


def _describe(
    run: Run, rank: int | None, phase: int, line: Frame | None, stalls: list[_Stall]
) -> Finding:
    worst, numbers = max(stalls, key=lambda stall: stall.extra), [stall.step for stall in stalls]
    where = f" on rank {rank}" if rank is not None and len(run.ranks) > 1 else ""
    return Finding(
        "stall",
        f"{listed('Step', numbers)} took {'up to ' * (len(stalls) > 1)}"
        f"{duration(worst.extra + worst.usual)}, where {duration(worst.usual)} is usual. "
        f"The time went{where} in {STEP_PHASES[phase]}{at(line)}.",
        "Look for a sample or a file that is slow to read."
        if phase == DATA
        else "If that is work that the run needs, do it less often, or off the training thread.",
        rank=rank,
        step=worst.step,
        line=line,
        lost_s=sum(stall.extra for stall in stalls),
        evidence={"steps": numbers, "phase": STEP_PHASES[phase], "usual_ms": worst.usual * 1e3},
    )
