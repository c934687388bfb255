"""A process's tables and stacks as arrays."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stepscope.core import Process
from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Rows, Samples, Stack, Steps
from stepscope.runs._load.notes import notes_of, watching
from stepscope.runs._schema.notes import SampledStack
from stepscope.runs._schema.phases import OTHER, STEP_PHASES
from stepscope.runs._schema.stacks import Frame
from stepscope.runs._schema.tables import TABLES


def rows(process: Process, name: str, last: int | None = None) -> Rows:
    table = process.table(name, last=last)
    columns, data = table or (TABLES[name], b"")
    return np.frombuffer(data, [(column, f"<{code}") for column, code in columns.items()])


def latest_of_each_step(table: Rows) -> Rows:
    """A step's row is written again when a second optimizer adds to it."""
    is_latest = np.append(table["step"][1:] != table["step"][:-1], True)[: len(table)]
    return table if is_latest.all() else table[is_latest]


def extended(table: Rows, more: Sequence[Sequence[float]]) -> Rows:
    """The latest row of each step, from `table` and `more`. Those leave out trailing columns."""
    if more:
        padding = (0,) * (len(table.dtype.descr) - len(more[0]))
        table = np.concatenate([table, np.array([(*row, *padding) for row in more], table.dtype)])
    return latest_of_each_step(table)


def shorten(path: str, cwd: str) -> str:
    """The path as its author knows it: from the working directory, or from its package."""
    _, in_library, within = path.rpartition(f"-packages{os.sep}")
    return within if in_library else path.removeprefix(cwd.rstrip(os.sep) + os.sep) if cwd else path


def stack_from(process: Process, frames: Iterable[Sequence[Any]], flags: int = 0) -> Stack:
    cwd = watching(process).cwd
    return Stack(tuple(Frame(shorten(f[0], cwd), f[1], f[2], f[3], f[4]) for f in frames), flags)


def samples_of(processes: Sequence[Process], rank: Process, last: int | None = None) -> Samples:
    stacks, parts = [Stack()], [np.empty(0, list(TABLES["samples"].items()))]
    for process in processes:
        table = rows(process, "samples", last)[list(TABLES["samples"])].astype(parts[0].dtype)
        used, positions = np.unique(table["stack"], return_inverse=True)
        table["stack"] = positions + len(stacks)
        notes = {note.id: note for note in notes_of(process, SampledStack)}
        for number in used:
            note = notes.get(number)
            stacks.append(stack_from(rank, note.frames, note.flags) if note else Stack())
        parts.append(table)
    merged = np.concatenate(parts)
    return Samples(merged[np.argsort(merged["time"], kind="stable")], stacks)


def _positions(numbers: Rows, wanted: Rows) -> tuple[Rows, Rows]:
    """Where each of `wanted` stands in `numbers`, and which of them are there at all."""
    at = np.searchsorted(numbers, wanted)
    found = at < len(numbers)
    found[found] = numbers[at[found]] == wanted[found]
    return at[found], found


def steps_of(table: Rows, outside: Rows, device: Rows) -> tuple[Steps, bool]:
    """The steps, and whether their phases are by the device's clock."""
    number, seconds = table["step"].copy(), table["span"].copy()
    start = table["end"] - (table["span"].astype(np.float64) * 1e9).astype(np.int64)
    at, found = _positions(number, outside["step"])
    seconds[at] -= (outside["validation"] + outside["checkpoint"])[found]
    phases = np.empty((len(table), len(STEP_PHASES)), np.float32)
    for column, name in enumerate(STEP_PHASES[:OTHER]):
        phases[:, column] = table[name]
    phases[:, OTHER] = np.maximum(seconds - phases[:, :OTHER].sum(axis=1), 0)

    end, queued, flags = (table[name].copy() for name in ("end", "queued", "flags"))
    no_backlog = np.broadcast_to(np.float32(0), len(table))
    steps = Steps(
        number, start, end, np.maximum(seconds, 0), phases, queued, flags, start, no_backlog
    )
    timed = len(np.intersect1d(number, device["step"])) if len(device) else 0
    # The host may end many steps ahead of the device, and those are never read.
    if timed > len(table) * thresholds.MAJORITY or timed >= thresholds.LEAST_STEPS:
        return _by_device_clock(steps, device), True
    return steps, False


def _by_device_clock(steps: Steps, device: Rows) -> Steps:
    at, found = _positions(steps.number, device["step"])
    device, phases = device[found], np.zeros_like(steps.phases)
    np.add.at(phases, at, np.column_stack([device[name] for name in STEP_PHASES]))
    is_untimed = np.ones(len(steps), bool)
    is_untimed[at] = False
    # The host's time says nothing of such a step, unless it is the first, so it counts as typical.
    phases[is_untimed] = typical = np.median(phases[at], axis=0)
    if is_untimed[0] and steps.number[0] == 1:
        phases[0] = steps.seconds[0] * typical / max(typical.sum(), 1e-9)
    exposed, backlog = steps.start.copy(), np.zeros(len(steps), np.float32)
    if "end" in (device.dtype.names or ()):  # Recordings of the first release lack these.
        backlog[at] = device["backlog"]
        following = at + 1 < len(steps)
        np.maximum.at(exposed, at[following] + 1, device["end"][following])
        exposed[is_untimed] = steps.end[is_untimed]
    return replace(
        steps, seconds=phases.sum(axis=1), phases=phases, exposed=exposed, backlog=backlog
    )
