"""A run as plain data: what `load` makes, and what every diagnosis reads."""

import collections
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._schema import notes
from stepscope.runs._schema.stacks import Frame

T = TypeVar("T")

Rows = NDArray[Any]
"""A structured array with the columns of one table in the schema."""


def locate(frame: Frame | None) -> str | None:
    return frame and f"{frame.path}:{frame.line}"


@dataclass(frozen=True)
class Stack:
    """Frames, innermost first, and the flags that the schema defines."""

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
        """The line seen most, if that is often enough. One sample could be anywhere."""
        lines = collections.Counter[Frame | None]()
        for stack, count in self.counts():
            lines[stack.culprit] += count
        often = (line for line, n in lines.most_common(1) if n >= thresholds.LINE_LEAST_SAMPLES)
        return next(often, None)


@dataclass(frozen=True)
class Steps:
    """A rank's completed steps. Times are on its host's monotonic clock, and durations seconds."""

    number: NDArray[np.uint32]
    start: NDArray[np.int64]
    end: NDArray[np.int64]
    seconds: NDArray[np.float32]
    """Without validation or checkpoints, and by the device's clock where that was read."""
    phases: NDArray[np.float32]
    """A column for each phase."""
    queued: NDArray[np.float32]
    flags: NDArray[np.uint8]
    exposed: NDArray[np.int64]
    """From when the host's time counted: once the device had finished the step before."""
    backlog: NDArray[np.float32]
    """The work that the device still had queued when the backward pass began."""

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Steps":
        return Steps(*(column[which] for column in vars(self).values()))


@dataclass(frozen=True)
class Failure:
    """An exception that ended a process."""

    type: str
    message: str
    stack: Stack
    phase: str
    unused_parameters: Sequence[str] = ()


@dataclass(frozen=True)
class DeadWorker:
    """A loader's worker whose death made its rank raise."""

    pid: int
    signal: int | None
    """Known only if faulthandler wrote its stack."""
    stack: Stack | None
    """At that signal, and else where it was last sampled."""
    memory: Rows


@dataclass(frozen=True)
class DeadThread:
    """A thread that an exception ended while the training went on."""

    name: str
    message: str
    stack: Stack


class Collective(NamedTuple):
    """One that a rank entered. It has no dtype or elements where ranks need not agree on them."""

    number: int
    operation: str
    dtype: str
    elements: int
    line: Frame | None


@dataclass(frozen=True)
class GroupProgress:
    """A process group's global ranks, and the collectives that one rank entered last, in order."""

    members: Sequence[int]
    entered: Sequence[Collective]


@dataclass(frozen=True)
class Compilation:
    """One run of torch.compile's compiler."""

    step: int
    id: str
    """Dynamo's, as in `FUNCTION/VERSION`."""
    seconds: float
    stack: Stack


@dataclass(frozen=True)
class ExitState:
    """Whether a process is running, and if not, what is known of how it ended."""

    running: bool
    known_dead: bool
    exited: bool
    """It reached its exit handlers, which a signal or `os._exit` skips."""
    returncode: int | None
    """Negative for a signal."""
    raised: Failure | None
    fatal_stack: Stack | None
    exit_stack: Stack | None
    """Of its call of `sys.exit`."""
    died_at: int | None
    """When its supervisor saw it go. Comparable only with others on its host."""


@dataclass(frozen=True, eq=False)
class Rank:
    """All that one rank's process recorded, and what was seen of it from outside."""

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
    notes: Mapping[type, Sequence[Any]]
    compiles: Sequence[Compilation]
    device_timed: bool
    groups: Mapping[str, GroupProgress]
    dead_worker: DeadWorker | None
    dead_threads: Sequence[DeadThread]
    exit: ExitState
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

    def noted(self, note_type: type[T]) -> Sequence[T]:
        return self.notes[note_type]

    def latest(self, note_type: type[T]) -> T | None:
        return next(reversed(self.noted(note_type)), None)

    @property
    def workers(self) -> int:
        """How many its training loader has."""
        loader = self.latest(notes.Loader)
        return len(loader.workers) if loader else 0

    @property
    def device(self) -> str:
        setup = self.latest(notes.Setup)
        return setup.device if setup else "cpu"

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


@dataclass(frozen=True, eq=False)
class Run:
    """The last attempt of a job."""

    ranks: Sequence[Rank]
    launches: Sequence[Launch]
    attempt: int
    world_size: int
    warmup: int
    """The number of the last warm-up step."""
    other_failures: Sequence[Failure]
    """Exceptions of launchers, of earlier attempts and of other processes that are no rank."""
    other_trainers: int

    @functools.cached_property
    def is_coupled(self) -> bool:
        """Whether its ranks wait for each other."""
        return self.world_size > 1 and any(rank.noted(notes.JoinedGroup) for rank in self.ranks)

    @functools.cached_property
    def eval_or_save_steps(self) -> NDArray[np.uint32]:
        """The steps in which any rank validated or saved, unless that is the norm."""
        steps = np.unique(np.concatenate([rank.outside["step"] for rank in self.ranks]))
        most = thresholds.MAJORITY * max(rank.completed for rank in self.ranks)
        return steps if len(steps) < most else steps[:0]

    @functools.cached_property
    def lost(self) -> dict[str, notes.Lost]:
        """The hooks and probes that failed on any rank, by name."""
        return {lost.name: lost for rank in self.ranks for lost in rank.noted(notes.Lost)}

    @property
    def found_nan(self) -> bool:
        """Whether `--find-nan` stopped the run."""
        return any(rank.noted(notes.NanFound) for rank in self.ranks)

    @functools.cached_property
    def trained(self) -> list[Rank]:
        """The ranks that completed a step."""
        return [rank for rank in self.ranks if len(rank.steps)]

    def steady(self, rank: Rank) -> Steps:
        """Its steps without warm-up, and without those stretched by the scoring and copying around
        a validation or a checkpoint, or by waiting for another rank's.
        """
        steps = rank.steps[int(np.searchsorted(rank.steps.number, self.warmup, "right")) :]
        if len(self.eval_or_save_steps):
            return steps[~np.isin(steps.number, self.eval_or_save_steps)]
        return steps

    def typical(self, rank: Rank) -> Steps:
        """Its steady steps, or in a run too short to have any, all of them."""
        return self.steady(rank) or rank.steps


@dataclass(frozen=True)
class Attachments:
    """What the page shows besides the report."""

    warnings: Sequence[tuple[str, str, str]]
    """The process, the logger and the message of each."""
    pictures: Mapping[str, bytes]


@dataclass(frozen=True, eq=False)
class Finding:
    """One cause of trouble, with what to do about it."""

    kind: str
    summary: str
    advice: str
    rank: int | None = None
    step: int | None = None
    line: Frame | None = None
    lost_s: float = 0.0
    evidence: Mapping[str, object] = field(default_factory=dict)
    misplaced_share: float = 0.0
    """The share of a step that was counted as forward, and that this shows to be other work."""


def worst_of_ranks(run: Run, findings: Iterable[Finding | None]) -> Iterator[Finding]:
    """One finding for what several ranks have. It names no rank if they all do."""
    if found := [finding for finding in findings if finding]:
        worst = max(found, key=lambda finding: finding.lost_s)
        yield replace(worst, rank=None) if len(found) == len(run.ranks) else worst
