"""`memory-growth`: memory rises steadily with the steps."""

from collections.abc import Iterator

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.model import Finding, Rank, Run, worst_of_ranks
from stepscope.runs._analysis.wording import size

_MIB = 1 << 20


def _in_rank(run: Run, rank: Rank, where: str) -> Finding | None:
    steps = rank.memory["step"]
    readings = rank.memory[(steps > run.warmup) & (steps < rank.completed)]
    if len(np.unique(readings["step"])) < thresholds.MEMORY_LEAST_READINGS:
        return None
    # The floor of each part must rise, and about evenly: caches and allocators level off.
    parts = np.array_split(readings, thresholds.MEMORY_PARTS)
    floors = np.array([part[part[where].argmin()] for part in parts])
    rises, spans = np.diff(floors[where]), np.diff(floors["step"].astype(np.int64))
    rate = float(rises.sum() / max(spans.sum(), 1))
    if rises.sum() < thresholds.MEMORY_GROWTH_MIB * _MIB or (spans <= 0).any():
        return None
    if (rises / spans < rate * thresholds.MEMORY_EVEN_SHARE).any():
        return None
    first, last = int(readings[where][0]), int(readings[where][-1])
    summary = f"{where.capitalize()} memory grows by {size(rate)} a step, "
    summary += f"from {size(first)} to {size(last)}."
    if where == "host" and (left := int(readings["available"][-1] / rate)):
        summary += f" At that rate the machine runs out in {left:,} more steps."
    return Finding(
        "memory-growth",
        summary,
        "Look for a list or a sum that keeps each step's tensors, and with them their graphs. "
        "Keep loss.item() or tensor.detach() instead.",
        rank=rank.rank,
        evidence={"memory": where, "bytes_per_step": rate, "from_bytes": first, "to_bytes": last},
    )


def find(run: Run) -> Iterator[Finding]:
    for where in ("device", "host"):
        yield from worst_of_ranks(run, (_in_rank(run, rank, where) for rank in run.ranks))


DETECTOR = Detector("memory-growth", find, needs=("updates", "memory"))
