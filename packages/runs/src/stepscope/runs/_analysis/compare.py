"""What changed between two runs, and whether that is more than noise."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Run
from stepscope.runs._analysis.report import SCHEMA
from stepscope.runs._schema.phases import STEP_PHASES


class TooFewStepsError(ValueError):
    """A run is too short for its noise to be measured."""


def _block_means(run: Run, name: str) -> NDArray[np.float64]:
    """Milliseconds for the step and each phase, in consecutive blocks of steps.

    Neighbouring steps rise and fall together, so it takes blocks to measure the noise honestly.
    """
    blocks = thresholds.COMPARE_BLOCKS
    ranks = [steps for rank in run.ranks if len(steps := run.steady(rank)) >= blocks]
    if not ranks:
        raise TooFewStepsError(
            f"{name} has too few steps to compare: it needs {blocks} after warm-up"
        )
    means = [
        [block.mean(axis=0, dtype=np.float64) for block in np.array_split(steps.phases, blocks)]
        for steps in ranks
    ]
    phases = np.mean(means, axis=0) * 1e3
    return np.column_stack([phases.sum(axis=1), phases])


def compare(before: Run, after: Run, names: tuple[str, str]) -> dict[str, Any]:
    old, new = _block_means(before, names[0]), _block_means(after, names[1])
    floor = thresholds.COMPARE_LEAST_SHARE * old[:, 0].mean()

    def change(column: int) -> dict[str, Any]:
        was, now = float(old[:, column].mean()), float(new[:, column].mean())
        error = math.sqrt(
            (old[:, column].var(ddof=1) + new[:, column].var(ddof=1)) / thresholds.COMPARE_BLOCKS
        )
        noise = float(max(thresholds.COMPARE_STANDARD_ERRORS * error, floor))
        return {
            "before_ms": was,
            "after_ms": now,
            "change_percent": (now / was - 1) * 100 if was else None,
            "noise_ms": noise,
            "exceeds_noise": abs(now - was) > noise,
        }

    phases = {name: change(column) for column, name in enumerate(STEP_PHASES, 1)}
    return {"schema": SCHEMA, "step": change(0), "phases": phases}
