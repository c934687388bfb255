"""Numbers and names as findings put them."""

from collections.abc import Sequence

from stepscope.runs._analysis.model import Run, locate
from stepscope.runs._schema.phases import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER
from stepscope.runs._schema.stacks import Frame

_MOST_LISTED = 6
_PHASES = {
    DATA: "waiting for data",
    FORWARD: "in the forward pass",
    BACKWARD: "in the backward pass",
    OPTIMIZER: "in the optimizer",
    OTHER: "outside the forward pass, backward pass and optimizer",
}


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


def listed(noun: str, numbers: Sequence[int]) -> str:
    """Such as "rank 1", "ranks 0 and 2" or "steps 1, 2, 3 and 40 more"."""
    return f"{noun}{'s' * (len(numbers) != 1)} {named([*map(str, numbers)])}"


def ranks_with_verb(numbers: Sequence[int], singular: str, plural: str) -> str:
    """Such as "Rank 1 is" or "Ranks 0 and 2 are"."""
    return f"{listed('Rank', numbers)} {singular if len(numbers) == 1 else plural}"


def who(run: Run, rank: int) -> str:
    return "The script" if run.world_size == 1 and len(run.ranks) <= 1 else f"Rank {rank}"


def at(line: Frame | None) -> str:
    return f" at {locate(line)}" if line else ""


def in_phase(phase: int, line: Frame | None) -> str:
    """Such as " at train.py:52, in the forward pass"."""
    return f"{at(line)}{',' if line else ''} {_PHASES[phase]}"


def how_often(count: int, steps: int) -> str:
    return "a step" if count > 0.9 * steps else f"in {count} of {steps} steps"


def headline(message: str) -> str:
    """An exception's message in one line. One from another process ends with its cause."""
    lines = [line.strip() for line in message.splitlines() if line.strip()] or [""]
    quotes = "Traceback (most recent call last)" in message or lines[-1].startswith("SyntaxError")
    return (lines[-1] if quotes else lines[0])[:300].rstrip(".")


def named(names: Sequence[str]) -> str:
    """Such as "a, b and c" or "a, b, c and 40 more"."""
    shown = names[:_MOST_LISTED] if len(names) > _MOST_LISTED else names[:-1]
    rest = f"{len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else names[-1]
    return f"{', '.join(shown)} and {rest}" if shown else rest
