"""`stall`: a few steps took far longer than their neighbours."""

import collections
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.aligned import AlignedSteps, is_long, judged_steps, usual_seconds
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.findings import straggler
from stepscope.runs._analysis.model import Finding, Rank, Run, Samples
from stepscope.runs._analysis.wording import duration, in_phase, listed
from stepscope.runs._schema.phases import BACKWARD, DATA, FORWARD, OTHER, STEP_PHASES
from stepscope.runs._schema.stacks import IN_MODEL, WAITING, Frame


class _Stall(NamedTuple):
    """One long step, its extra seconds, and the usual seconds around it."""

    step: int
    extra: float
    usual: float


def find(run: Run) -> Iterator[Finding]:
    steps, candidates, ordinary = judged_steps(run)
    if found := straggler.DETECTOR.can_run_on(run) and straggler.with_held_up_steps(run):
        candidates = candidates & ~found[1]
    if not candidates.any():
        return
    seconds = steps.seconds.max(axis=0)
    usual = usual_seconds(seconds)
    queued = np.max([each.queued for each in steps.steps], axis=0)
    columns = np.flatnonzero(candidates & is_long(seconds - queued, usual))
    columns = np.sort(columns[np.argsort(-seconds[columns])][: thresholds.STALL_MOST_EXAMINED])

    groups = collections.defaultdict(list)
    for column in columns:
        one = AlignedSteps(steps.ranks, [each[column : column + 1] for each in steps.steps])
        if cause := _cause(run, one, float(seconds[column] - usual[column]), ordinary):
            extra = float(seconds[column] - usual[column] - queued[column])
            groups[cause].append(_Stall(int(one.steps[0].number[0]), extra, float(usual[column])))
    findings = [_describe(run, *cause, stalls) for cause, stalls in groups.items()]
    findings.sort(key=lambda finding: -finding.lost_s)
    yield from findings[: thresholds.STALL_MOST_FINDINGS]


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


def _is_evaluation(samples: Samples, phase: int, ordinary: AlignedSteps, index: int) -> bool:
    """Whether the time went to the model, called from somewhere that training does not call it."""
    if not len(samples) or samples.flagged(IN_MODEL).mean() < thresholds.MAJORITY:
        return False
    usual = _model_calls(ordinary.samples(index)) if phase == FORWARD else set()
    return phase == OTHER or bool(usual and _model_calls(samples) - usual)


def _is_waiting(rank: Rank, phase: int, samples: Samples) -> bool:
    if rank.device_timed:  # Its host goes on, so it is the device that waits for other ranks.
        return phase == BACKWARD
    return bool(len(samples) and samples.flagged(WAITING).mean() >= thresholds.MAJORITY)


def _cause(
    run: Run, one: AlignedSteps, extra: float, ordinary: AlignedSteps
) -> tuple[int | None, int, Frame | None] | None:
    """The rank, phase and line of one stalled step, or None if it was a hand-made validation."""
    slow = [i for i, each in enumerate(one.steps) if each.seconds[0] > extra * thresholds.MAJORITY]
    phases = {i: int(one.steps[i].phases[0].argmax()) for i in slow}
    samples = {i: one.samples(i) for i in slow}
    busy = [i for i in slow if not _is_waiting(one.ranks[i], phases[i], samples[i])]
    index = (busy or slow)[0]
    if _is_evaluation(samples[index], phases[index], ordinary, index):
        return None
    is_alone = len(busy or slow) == 1 and (len(one.ranks) > 1 or run.world_size == 1)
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
        f"The time was spent{where}{in_phase(phase, line)}.",
        "Look for a sample or a file that is slow to read."
        if phase == DATA
        else "If that is work that the run needs, do it less often, or off the training thread.",
        rank=rank,
        step=worst.step,
        line=line,
        lost_s=sum(stall.extra for stall in stalls),
        evidence={"steps": numbers, "phase": STEP_PHASES[phase], "usual_ms": worst.usual * 1e3},
    )


DETECTOR = Detector(
    "stall",
    find,
    needs=("updates", "fetches", "checkpoints", "eval mode", "compilations", "setup", "stacks"),
)
