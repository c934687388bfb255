"""Where warm-up ends."""

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Rank


def last_warmup_step(rank: Rank) -> int:
    steps = rank.steps
    if len(steps) <= 1:
        return 0
    slow = float(np.median(steps.seconds[1:])) * thresholds.WARMUP_FACTOR
    compiled = {each.step for each in rank.compiles}
    last = 1
    for number, seconds in zip(steps.number[1:-1], steps.seconds[1:], strict=False):
        if number != last + 1 or number > thresholds.WARMUP_MOST_STEPS:
            break
        if seconds <= slow and number not in compiled:
            break
        last += 1
    return last
