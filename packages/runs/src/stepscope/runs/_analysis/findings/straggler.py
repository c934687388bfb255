"""`straggler`: ranks wait for one that is slower.

Coupled ranks all take the same time over a step, and the healthy ones look slowest in whichever
phase they wait. So what is compared is each rank's own work: its phases, less the share of each in
which stack samples found it communicating.
"""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.aligned import AlignedSteps, judged_steps
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.model import Finding, Run
from stepscope.runs._analysis.wording import duration, how_often, in_phase, listed
from stepscope.runs._schema import notes
from stepscope.runs._schema.phases import BACKWARD, DATA, OTHER, STEP_PHASES
from stepscope.runs._schema.stacks import WAITING

_ADVICE = {
    "data": "Look at what that rank reads: a slower disk, larger samples, or too few free cores.",
    "other": "Work that only one rank does, such as logging, holds up all of them. Do it less "
    "often, or off the training thread.",
}
_UNEVEN_WORK = "Even out the work, such as by batching samples of like length, and check that "
_UNEVEN_WORK += "nothing else is using that rank's device."


def compares_data_only(run: Run) -> bool:
    """Sharded ranks wait in every phase. On a device, stack samples cannot see where."""
    return any(
        rank.device != "cpu"
        and (any(setup.sharded for setup in rank.noted(notes.Setup)) or not rank.device_timed)
        for rank in run.ranks
    )


def _working_shares(steps: AlignedSteps, index: int) -> NDArray[np.float32]:
    shares = np.ones(len(STEP_PHASES), np.float32)
    shares[BACKWARD] = 0
    if steps.ranks[index].device == "cpu":
        samples = steps.samples(index)
        waiting, phases = samples.flagged(WAITING), samples.rows["phase"]
        for phase in range(DATA + 1, OTHER + 1):
            seen = waiting[phases == phase]
            if len(seen) >= (thresholds.LEAST_SAMPLES if phase == BACKWARD else 1):
                shares[phase] = 1 - seen.mean()
    return shares


@functools.lru_cache(maxsize=1)
def with_held_up_steps(run: Run) -> tuple[Finding, NDArray[np.bool_]] | None:
    """The finding, and which of the judged steps it explains. Those are no stalls."""
    steps = judged_steps(run).all
    if not run.is_coupled or len(steps.ranks) <= 1 or len(steps) < thresholds.LEAST_STEPS:
        return None
    only_data = np.zeros((len(steps.ranks), len(STEP_PHASES)), np.float32)
    only_data[:, DATA] = 1
    found = None
    if not compares_data_only(run):
        shares = np.stack([_working_shares(steps, index) for index in range(len(steps.ranks))])
        found = _compare(steps, shares)
    return found or _compare(steps, only_data)


def find(run: Run) -> Iterator[Finding]:
    if found := with_held_up_steps(run):
        yield found[0]


def _compare(
    steps: AlignedSteps, shares: NDArray[np.float32]
) -> tuple[Finding, NDArray[np.bool_]] | None:
    own = np.stack([each.phases @ share for each, share in zip(steps.steps, shares, strict=True)])
    columns = np.arange(len(steps))
    slowest = own.argmax(axis=0)
    queued = np.stack([each.queued for each in steps.steps])[slowest, columns]
    middle = (len(own) - 1) // 2
    lead = own[slowest, columns] - np.partition(own, middle, axis=0)[middle] - queued
    seconds = steps.seconds[slowest, columns]
    least = np.maximum(seconds * thresholds.STRAGGLER_STEP_SHARE, thresholds.STRAGGLER_LEAST_LEAD_S)
    held = lead > least
    if held.sum() < thresholds.LEAST_STEPS:
        return None
    # A few huge delays are stalls, so none counts for more here than the fifth largest.
    ceiling = np.sort(lead[held])[-thresholds.LEAST_STEPS]
    regular, lost = float(np.minimum(lead[held], ceiling).sum()), float(lead[held].sum())
    total = float(seconds.sum())
    if regular < max(
        thresholds.STRAGGLER_SHARE * (total - lost + regular), thresholds.LEAST_LOST_S
    ):
        return None

    blame = np.bincount(slowest[held], lead[held], len(own)) / lost
    index = int(blame.argmax())
    is_listed = blame >= thresholds.STRAGGLER_LISTED_SHARE / len(own)
    guilty = [steps.ranks[i].rank for i in np.flatnonzero(is_listed)]
    are_many = len(guilty) > len(own) * thresholds.MAJORITY
    rotates = blame[index] < thresholds.STRAGGLER_BLAME_SHARE and are_many
    its_steps = steps.only(held & (slowest == index))
    means = np.stack([each.phases.mean(axis=0) for each in its_steps.steps]) * shares
    phase = int((means[index] - np.median(np.delete(means, index, axis=0), axis=0)).argmax())
    samples = its_steps.samples(index, phase)
    line = samples.where(~samples.flagged(WAITING)).top_line()

    counted = held if rotates else held & (slowest == index)
    delay, name = duration(float(lead[counted].mean())), STEP_PHASES[phase]
    when = how_often(int(counted.sum()), len(steps))
    subject = f"Rank {steps.ranks[index].rank} holds up the others by"
    if rotates:
        subject = f"Taking turns, {listed('rank', guilty)} hold up the others by"
    finding = Finding(
        "straggler",
        f"{subject} {delay} {when},{in_phase(phase, line)}.",
        _ADVICE.get(name, _UNEVEN_WORK),
        rank=None if rotates else steps.ranks[index].rank,
        line=line,
        lost_s=lost,
        evidence={
            "phase": name,
            "share": lost / total,
            "delay_ms": float(lead[counted].mean()) * 1e3,
            "steps_held_up": int(held.sum()),
            "ranks": guilty,
        },
    )
    return finding, held


DETECTOR = Detector(
    "straggler",
    find,
    needs=("updates", "fetches", "backward", "groups", "setup", "stacks"),
    supersedes=("hot-spot",),
)
