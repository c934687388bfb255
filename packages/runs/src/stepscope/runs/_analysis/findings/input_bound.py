"""`input-bound`: every rank waits for its batches."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.aligned import AlignedSteps, judged_steps
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.model import Finding, Run, locate
from stepscope.runs._analysis.wording import duration
from stepscope.runs._schema import notes
from stepscope.runs._schema.phases import DATA
from stepscope.runs._schema.tables import NEW_EPOCH


def _waits_on_a_quiet_machine(steps: AlignedSteps) -> NDArray[np.float32]:
    waits = steps.phase(DATA)
    # Workers are sampled only while they fetch. If between them they mostly idle, the wait is for
    # the hand-over of a batch, which a busy machine stretches far more than the rest of a step.
    busy, elapsed = len(steps.samples(0, DATA)), len(steps.samples(0))
    if steps.ranks[0].workers and busy < elapsed * thresholds.MAJORITY:
        waits = np.maximum(waits - np.stack([each.queued for each in steps.steps]), 0)
    return np.asarray(waits.min(axis=0))


def _is_notable(wait: float, step: float) -> bool:
    is_long = wait >= thresholds.INPUT_LONG_WAIT_S
    least_share = thresholds.INPUT_LONG_WAIT_SHARE if is_long else thresholds.INPUT_SHARE
    return wait >= max(least_share * step, thresholds.INPUT_LEAST_WAIT_S)


def find(run: Run) -> Iterator[Finding]:
    steps = judged_steps(run).ordinary
    if len(steps) < thresholds.LEAST_STEPS:
        return
    if not all(rank.noted(notes.Loader) and rank.phases_are_sound for rank in steps.ranks):
        return
    step = float(np.mean([each.phases.sum() for each in steps.steps])) / len(steps)
    if not _is_notable(float(_waits_on_a_quiet_machine(steps).mean()), step):
        return

    waits = steps.phase(DATA).min(axis=0)  # What one rank waits beyond that makes it a straggler.
    lost, wait = float(waits.sum()), float(waits.mean())
    loader = steps.ranks[0].noted(notes.Loader)[-1]
    workers = len(loader.workers)
    opens_epoch = steps.steps[0].flags & NEW_EPOCH != 0
    usual = np.median(waits[~opens_epoch]) if not opens_epoch.all() else 0
    restarts = workers and (waits[opens_epoch] - usual).sum() > lost * thresholds.MAJORITY
    if lost < (thresholds.INPUT_RESTART_LOST_S if restarts else thresholds.LEAST_LOST_S):
        return

    line = None if restarts else steps.samples(0, DATA).top_line()
    if restarts:
        cause = " Most of that is at the start of each epoch."
        remedy = "Make epochs longer" if loader.persistent else "Pass persistent_workers=True"
        advice = f"{remedy}, so that the loader does not start from nothing so often."
    else:
        cause = f" The costliest line is {locate(line)}." if line else ""
        advice = f"Give the DataLoader num_workers above {workers} if there are cores to spare"
        if line and line.is_user:
            advice += (
                ", or make that line cheaper: do its work once beforehand, or a batch at a time."
            )
        else:
            advice += ", or have the dataset return whole batches through __getitems__."
    yield Finding(
        "input-bound",
        f"{wait / step:.0%} of the time goes to waiting for data, {duration(wait)} a step.{cause}",
        advice,
        line=line,
        lost_s=lost,
        evidence={"share": wait / step, "wait_ms": wait * 1e3, "workers": workers},
    )


DETECTOR = Detector("input-bound", find, needs=("updates", "fetches", "loader", "workers", "setup"))
