"""The numbers behind the page's charts, averaged down so that its size is bounded."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.runs._analysis.model import Run
from stepscope.runs._schema.phases import STEP_PHASES

_MOST_POINTS = 400
_MOST_MEMORY_LINES = 8


def _rounded(values: NDArray[Any]) -> list[float | None]:
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in values]


def _over_steps(run: Run) -> dict[str, Any] | None:
    ranks = [run.typical(rank) for rank in run.trained]
    if not ranks:
        return None
    first = min(int(steps.number[0]) for steps in ranks)
    span = max(int(steps.number[-1]) for steps in ranks) - first + 1
    width = -(-span // _MOST_POINTS)
    bins = -(-span // width)
    sums, counts, longest = np.zeros((len(STEP_PHASES), bins)), np.zeros(bins), np.zeros(bins)
    for steps in ranks:
        which = (steps.number - first) // width
        counts += np.bincount(which, minlength=bins)
        np.maximum.at(longest, which, steps.seconds.astype(np.float64))
        for phase, total in enumerate(sums):
            total += np.bincount(which, steps.phases[:, phase], bins)  # noqa: PLW2901
    means = sums[:, counts > 0] / counts[counts > 0] * 1e3
    return {
        "step": np.arange(first, first + span, width)[counts > 0].tolist(),
        "width": width,
        "longest": _rounded(longest[counts > 0] * 1e3),
        "phases": dict(zip(STEP_PHASES, map(_rounded, means), strict=True)),
    }


def _memory(run: Run) -> list[dict[str, Any]]:
    lines = []
    for where in ("host", "device"):
        ranks = [rank for rank in run.ranks if rank.memory[where].any()]
        ranks.sort(key=lambda rank: -int(rank.memory[where].max()))
        for rank in sorted(ranks[:_MOST_MEMORY_LINES], key=lambda rank: rank.rank):
            starts = np.arange(0, len(rank.memory), -(-len(rank.memory) // _MOST_POINTS))
            lines.append(
                {
                    "name": f"rank {rank.rank}, {where}" if len(run.ranks) > 1 else where,
                    "seconds": _rounded(
                        (rank.memory["time"][starts] - rank.memory["time"][0]) / 1e9
                    ),
                    "step": rank.memory["step"][starts].tolist(),
                    "mib": _rounded(np.maximum.reduceat(rank.memory[where], starts) / 2**20),
                }
            )
    return lines


def chart_data(run: Run) -> dict[str, Any]:
    means = np.array([run.typical(rank).phases.mean(axis=0) * 1e3 for rank in run.trained])
    return {
        "steps": _over_steps(run),
        "ranks": {
            "rank": [rank.rank for rank in run.trained],
            "phases": dict(zip(STEP_PHASES, map(_rounded, means.T), strict=False)),
        },
        "memory": _memory(run),
    }
