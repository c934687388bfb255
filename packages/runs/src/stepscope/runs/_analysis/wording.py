"""Numbers and names as findings put them."""

from collections.abc import Sequence

from stepscope.runs._analysis.model import Run, locate
from stepscope.runs._schema import Frame


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 1:
        return f"{seconds * 1e3:.{1 if seconds < 0.1 else 0}f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} bytes"


def listed(noun: str, numbers: Sequence[int], most: int = 6) -> str:
    """Such as "rank 1", "ranks 0 and 2" or "steps 1, 2, 3 and 40 more"."""
    if len(numbers) == 1:
        return f"{noun} {numbers[0]}"
    shown = numbers[:most] if len(numbers) > most else numbers[:-1]
    rest = f"{len(numbers) - most} more" if len(numbers) > most else numbers[-1]
    return f"{noun}s {', '.join(map(str, shown))} and {rest}"


def who(run: Run, rank: int | None) -> str:
    if run.world_size == 1 and len(run.ranks) <= 1:
        return "The script"
    return "Every rank" if rank is None else f"Rank {rank}"


def at(line: Frame | None, lead: str = " at") -> str:
    return f"{lead} {locate(line)}" if line else ""
