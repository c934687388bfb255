"""A run as plain data: what `load` makes, and what every diagnosis reads."""

import collections
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.runs._schema import Frame

Rows = NDArray[Any]
"""A structured array with the columns of one table in the schema."""


def locate(frame: Frame | None) -> str | None:
    return frame and f"{frame.path}:{frame.line}"


@dataclass(frozen=True)
class Stack:
    frames: tuple[Frame, ...] = ()
    flags: int = 0

    @property
    def culprit(self) -> Frame | None:
        """The innermost frame in the user's own code, or else the innermost of all."""
        return next((f for f in self.frames if f.is_user), self.frames[0] if self.frames else None)

    def lines(self) -> list[str]:
        return [f"{locate(frame)} in {frame.function}" for frame in self.frames]


def culprit_of(stack: Stack | None) -> Frame | None:
    return stack.culprit if stack else None


@dataclass(frozen=True)
class Samples:
    """Stack samples in order of time. The column `stack` indexes `stacks`."""

    rows: Rows
    stacks: Sequence[Stack]

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, mask: NDArray[np.bool_]) -> "Samples":
        return Samples(self.rows[mask], self.stacks)

    def in_phase(self, phase: int) -> "Samples":
        return self.where(self.rows["phase"] == phase)

    def during(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> "Samples":
        """Those within any of the given stretches, which are in order and do not overlap."""
        at = np.searchsorted(ends, self.rows["time"])
        inside = at < len(ends)
        inside[inside] = self.rows["time"][inside] >= starts[at[inside]]
        return self.where(inside)

    def flagged(self, flag: int) -> NDArray[np.bool_]:
        flags = np.array([stack.flags for stack in self.stacks], dtype=np.int64)
        return np.asarray(flags[self.rows["stack"]] & flag != 0)

    def counts(self) -> list[tuple[Stack, int]]:
        numbers, counts = np.unique(self.rows["stack"], return_counts=True)
        return [(self.stacks[n], int(count)) for n, count in zip(numbers, counts, strict=True)]

    def top_line(self) -> Frame | None:
        """The line seen most. One sample could be anywhere, so it takes two."""
        lines = collections.Counter[Frame | None]()
        for stack, count in self.counts():
            lines[stack.culprit] += count
        return next((line for line, count in lines.most_common(1) if count > 1), None)


@dataclass(frozen=True)
class Steps:
    """A rank's completed steps. Times are on its host's monotonic clock, and durations seconds."""

    number: NDArray[np.uint32]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    seconds: NDArray[np.float32]
    """By the host's clock, without validation or checkpoints."""
    phases: NDArray[np.float32]
    """A column for each phase, by the device's clock where it was read."""
    queued: NDArray[np.float32]
    flags: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Steps":
        return Steps(*(column[which] for column in vars(self).values()))


@dataclass(frozen=True)
class Raised:
    """An exception that ended a process."""

    type: str
    message: str
    stack: Stack
    phase: str


@dataclass(frozen=True)
class Compilation:
    step: int
    id: str
    """Dynamo's, as in `FUNCTION/VERSION`."""
    seconds: float
    stack: Stack


@dataclass(frozen=True)
class Fate:
    """What is known of how a process stands or ended."""

    running: bool
    known_dead: bool
    exited: bool
    """It reached its exit handlers, which a signal or `os._exit` skips."""
    returncode: int | None
    """Negative for a signal."""
    raised: Raised | None
    fatal_stack: Stack | None
    died_at: int | None
    """When its supervisor saw it go. Comparable only with others on its host."""


@dataclass(frozen=True, eq=False)
class Rank:
    rank: int
    host: str
    pid: int
    launch: str | None
    recorder: str
    steps: Steps
    outside: Rows
    startup_s: float
    samples: Samples
    worker_samples: Samples
    memory: Rows
    loss: Rows
    notes: Mapping[str, Sequence[Mapping[str, Any]]]
    compiles: Sequence[Compilation]
    device_timed: bool
    fate: Fate
    phase: str
    """Its latest."""
    quiet_s: float
    """From its last progress to the last time that it was known to be alive."""
    stack: Stack | None
    """Where it has been since that progress, if it was seen there."""
    holds_gil: bool

    @property
    def completed(self) -> int:
        return int(self.steps.number[-1]) if len(self.steps) else 0

    def latest(self, kind: str) -> Mapping[str, Any]:
        return self.notes[kind][-1] if self.notes.get(kind) else {}

    @property
    def device(self) -> str:
        return str(self.latest("setup").get("device", "cpu"))

    @property
    def phases_are_sound(self) -> bool:
        """Host timers say nothing about an accelerator that works behind the host's back."""
        return self.device == "cpu" or self.device_timed


@dataclass(frozen=True)
class Launch:
    """One `stepscope run`."""

    id: str
    command: str
    hang_after: float | None
    running: bool
    returncode: int | None
    interrupted: bool


@dataclass(frozen=True)
class Run:
    """The last attempt of a job."""

    ranks: Sequence[Rank]
    launches: Sequence[Launch]
    attempt: int
    world_size: int
    warmup: int
    """The number of the last warm-up step."""
    other_failures: Sequence[Raised]
    """Exceptions of launchers, of earlier attempts and of other processes that are no rank."""
    other_trainers: int

    @functools.cached_property
    def is_coupled(self) -> bool:
        """Whether its ranks wait for each other."""
        return self.world_size > 1 and any(rank.notes.get("group") for rank in self.ranks)

    @functools.cached_property
    def interludes(self) -> NDArray[np.uint32]:
        """The steps in which any rank validated or saved, unless that is the norm."""
        steps = np.unique(np.concatenate([rank.outside["step"] for rank in self.ranks]))
        return steps if len(steps) < max(rank.completed for rank in self.ranks) / 2 else steps[:0]

    @functools.cached_property
    def trained(self) -> list[Rank]:
        """The ranks that completed a step."""
        return [rank for rank in self.ranks if len(rank.steps)]

    def steady(self, rank: Rank) -> Steps:
        """Its steps without warm-up, and without those stretched by the chores around a
        validation or a checkpoint, or by waiting for another rank's.
        """
        steps = rank.steps[int(np.searchsorted(rank.steps.number, self.warmup, "right")) :]
        if len(self.interludes):
            return steps[~np.isin(steps.number, self.interludes)]
        return steps

    def typical(self, rank: Rank) -> Steps:
        """Its steady steps, or in a run too short to have any, all of them."""
        return self.steady(rank) or rank.steps


@dataclass(frozen=True)
class Finding:
    kind: str
    summary: str
    advice: str
    rank: int | None = None
    step: int | None = None
    line: Frame | None = None
    lost_s: float = 0.0
    evidence: Mapping[str, object] = field(default_factory=dict)


def worst_of_ranks(run: Run, findings: Iterable[Finding | None]) -> Iterator[Finding]:
    """One finding for what several ranks have. It names no rank if they all do."""
    if found := [finding for finding in findings if finding]:
        worst = max(found, key=lambda finding: finding.lost_s)
        yield replace(worst, rank=None) if len(found) == len(run.ranks) else worst
