"""`hot-spot`: a line of the user's, outside the model, takes a large share of every step."""

import collections
import math
import re
from collections.abc import Iterator

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.aligned import AlignedSteps, judged_steps
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.model import Finding, Run, Samples, Steps, locate
from stepscope.runs._analysis.wording import duration
from stepscope.runs._schema.phases import BACKWARD, FORWARD, OTHER, STEP_PHASES
from stepscope.runs._schema.stacks import IN_MODEL, PREPARING, WAITING, Frame

_TENSOR_MATH = re.compile(r"@|matmul|einsum|mm\(|conv\d|\bF\.|softmax|attention")
_READS_DEVICE = re.compile(r"\.(item|tolist|numpy|cpu|synchronize)\(|\b(float|int|bool|print)\(")


def _suspects(samples: Samples) -> list[Samples]:
    """Samples outside the model, grouped by function if that never calls it, and else by line."""
    in_model = samples.where(samples.flagged(IN_MODEL))
    callers = {(f.path, f.function) for stack, _ in in_model.counts() for f in stack.frames}
    outside = samples.where(~samples.flagged(IN_MODEL | WAITING | PREPARING))
    groups = collections.defaultdict(list)
    for number in np.unique(outside.rows["stack"]):
        line = samples.stacks[number].culprit
        if line and line.is_user:
            function = line.path, line.function
            is_helper = callers and function not in callers and line.function != "<module>"
            groups[function if is_helper else (line.path, str(line.line))].append(number)
    return [outside.where(np.isin(outside.rows["stack"], group)) for group in groups.values()]


def _lower_bound(hits: int, tries: int) -> float:
    """The lower end of Wilson's interval for the share of hits."""
    z = thresholds.HOT_SPOT_DEVIATIONS
    spread = z * math.sqrt(hits * (tries - hits) / tries + z**2 / 4)
    return (hits + z**2 / 2 - spread) / (tries + z**2)


def _may_be_model(line: Frame, comes_first: bool, times_backward: float) -> bool:
    """Not all of a model is in modules. A hand-written loss comes after them, and has a backward
    pass about as long as itself.
    """
    may_be_loss = not comes_first and times_backward < thresholds.HOT_SPOT_BACKWARD_FACTOR
    return may_be_loss or bool(_TENSOR_MATH.search(line.source))


def _comes_before_launches(steps: Steps) -> bool:
    """Whether the device still had the forward pass to do when the host had finished it. If so, no
    line in it waited for the model's results.
    """
    least = thresholds.HOT_SPOT_BACKLOG_SHARE * steps.phases[:, BACKWARD].mean()
    return bool(steps.backlog.mean() >= least)


def _in_rank(steps: AlignedSteps, index: int) -> Iterator[tuple[Frame, int, float]]:
    """Each hot line, with its phase and its seconds a step."""
    own, samples = steps.steps[index], steps.samples(index)
    means, is_on_device = own.phases.mean(axis=0), steps.ranks[index].device != "cpu"
    exposed_s = float(np.maximum(own.end - own.exposed, 0).mean()) / 1e9
    if not means[BACKWARD]:  # With no torch, nothing tells the model from the rest.
        return
    for phase in (FORWARD, OTHER):
        if means[phase] < thresholds.HOT_SPOT_SHARE * means.sum():
            continue
        in_phase = samples.in_phase(phase)
        model = in_phase.rows["quiet"][in_phase.flagged(IN_MODEL)]
        for hits in _suspects(samples):
            found = hits.in_phase(phase)
            if len(found) < thresholds.LEAST_SAMPLES or not (line := found.top_line()):
                continue
            # On a device, only as much of a phase is the host's as the host was seen to take.
            phase_s = float(means[phase])
            if is_on_device:
                phase_s = min(phase_s, exposed_s * len(in_phase) / len(samples))
            seconds = phase_s * len(found) / len(in_phase)
            surely = phase_s * _lower_bound(len(found), len(in_phase))
            positions = np.searchsorted(own.end, found.rows["time"])
            parts = positions * thresholds.HOT_SPOT_PARTS // len(own)
            comes_first = bool(len(model) and np.median(found.rows["quiet"]) < np.median(model))
            if is_on_device:
                is_ahead = _comes_before_launches(own) and (comes_first or not len(model))
                if _READS_DEVICE.search(line.source) or (phase == FORWARD and not is_ahead):
                    continue
            elif phase == FORWARD and _may_be_model(line, comes_first, seconds / means[BACKWARD]):
                continue
            if (
                surely >= thresholds.HOT_SPOT_SHARE * means.sum()
                and seconds >= thresholds.HOT_SPOT_LEAST_S
                and len(set(parts)) == thresholds.HOT_SPOT_PARTS
            ):
                yield line, phase, seconds


def find(run: Run) -> Iterator[Finding]:
    steps = judged_steps(run).ordinary
    if len(steps) < thresholds.LEAST_STEPS:
        return
    sound = [i for i, rank in enumerate(steps.ranks) if rank.phases_are_sound]
    found: dict[tuple[Frame, int], dict[int, float]] = collections.defaultdict(dict)
    for index in sound[: thresholds.HOT_SPOT_MOST_RANKS]:
        for line, phase, seconds in _in_rank(steps, index):
            found[line, phase][index] = seconds
    for (line, phase), by_rank in found.items():
        index = max(by_rank, key=by_rank.__getitem__)
        seconds = by_rank[index]
        share = seconds / float(steps.steps[index].phases.sum(axis=1).mean())
        rank = steps.ranks[index].rank if len(by_rank) == 1 and len(run.ranks) > 1 else None
        where = "" if rank is None else f" on rank {rank}"
        idle = "" if steps.ranks[index].device == "cpu" else ", while the device waits for work"
        if seconds * len(steps) >= thresholds.LEAST_LOST_S:
            yield Finding(
                "hot-spot",
                f"{locate(line)} takes about {share:.0%} of each step{where}, {duration(seconds)}, "
                f"outside the model{idle}.",
                "If it builds batches, do that once beforehand or in a DataLoader's workers. "
                "If it logs or scores, do that every so many steps.",
                rank=rank,
                line=line,
                lost_s=seconds * len(steps),
                evidence={"share": share, "phase": STEP_PHASES[phase], "ms": seconds * 1e3},
                misplaced_share=share if phase == FORWARD else 0,
            )


DETECTOR = Detector(
    "hot-spot", find, needs=("updates", "fetches", "forward", "backward", "setup", "stacks")
)
