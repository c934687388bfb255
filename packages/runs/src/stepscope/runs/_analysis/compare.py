"""What changed between two runs, and whether that is more than noise."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.core import StepscopeError
from stepscope.runs._analysis import thresholds
from stepscope.runs._analysis.model import Run
from stepscope.runs._analysis.report import SCHEMA
from stepscope.runs._schema import STEP_PHASES

_BLOCKS = 8
_SPREADS = 3.0  # standard errors: about 99% for eight blocks a side


def _block_means(run: Run, name: str) -> NDArray[np.float64]:
    """Milliseconds for the step and each phase, in consecutive blocks of steps.

    Neighbouring steps rise and fall together, so it takes blocks to measure the noise honestly.
    """
    ranks = [steps for rank in run.ranks if len(steps := run.steady(rank)) >= _BLOCKS]
    if not ranks:
        raise StepscopeError(
            f"{name} has too few steps to compare: it needs {_BLOCKS} after warm-up"
        )
    means = [
        [block.mean(axis=0, dtype=np.float64) for block in np.array_split(steps.phases, _BLOCKS)]
        for steps in ranks
    ]
    phases = np.mean(means, axis=0) * 1e3
    return np.column_stack([phases.sum(axis=1), phases])


def compare(before: Run, after: Run, names: tuple[str, str]) -> dict[str, Any]:
    old, new = _block_means(before, names[0]), _block_means(after, names[1])
    floor = thresholds.COMPARE_LEAST_SHARE * old[:, 0].mean()

    def change(column: int) -> dict[str, Any]:
        was, now = float(old[:, column].mean()), float(new[:, column].mean())
        error = math.sqrt((old[:, column].var(ddof=1) + new[:, column].var(ddof=1)) / _BLOCKS)
        noise = float(max(_SPREADS * error, floor))
        return {
            "before_ms": was,
            "after_ms": now,
            "change_percent": (now / was - 1) * 100 if was else None,
            "noise_ms": noise,
            "exceeds_noise": abs(now - was) > noise,
        }

    phases = {name: change(column) for column, name in enumerate(STEP_PHASES, 1)}
    return {"schema": SCHEMA, "step": change(0), "phases": phases}
