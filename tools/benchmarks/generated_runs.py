"""Recordings of made-up steps, for runs too large or too exact to produce by training."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from stepscope.core.plugin import Journal, Label, enter_phase, record_launch
from stepscope.runs._schema.phases import PHASES
from stepscope.runs._schema.tables import TABLES

_SAMPLE_EVERY_NS = 10**8


def _write_rank(journal: Journal, phases: NDArray[Any], queued: NDArray[Any], start: int) -> None:
    spans = phases.sum(axis=1)
    ends = start + np.cumsum(spans * 1e9).astype(np.int64)
    append = journal.table("steps", TABLES["steps"], mapped=True)
    rows = zip(ends.tolist(), spans.tolist(), phases.tolist(), queued.tolist(), strict=True)
    labels = [Label(name, "stepscope") for name in (*PHASES[:3], "other", *PHASES[3:5])]
    for number, (end, span, row, waited) in enumerate(rows, 1):
        append(number, end, span, *row[:4], waited, 0)
        for label in labels:
            enter_phase(label)
    for phase, name in enumerate(PHASES[:5]):
        frames = [("train.py", 10 + phase, name, True, f"{name}()")]
        journal.note("stack", id=phase, frames=frames, flags=(0, 1, 2, 0, 0)[phase])
    times = np.arange(start, ends[-1], _SAMPLE_EVERY_NS)
    edges = start + np.cumsum(phases.ravel() * 1e9)
    sampled = np.searchsorted(edges, times).clip(max=len(edges) - 1)
    sample, memory = (journal.table(name, TABLES[name]) for name in ("samples", "memory"))
    for index, (time, at) in enumerate(zip(times.tolist(), sampled.tolist(), strict=True)):
        sample(time, 0, at % 5, at % 5)
        if index % 8 == 0:
            memory(time, at // 5, 2**30, 2**34, 0)


def write_run(
    directory: Path,
    phases: NDArray[Any],
    *,
    queued: NDArray[Any] | None = None,
    workers: int = 0,
    device: str = "cpu",
    sharded: bool = False,
    first_rank: int = 0,
    world_size: int | None = None,
    clock_ns: int = 0,
    lost: Sequence[str] = (),
) -> None:
    """`phases` holds seconds by rank, step and phase."""
    world_size = world_size or len(phases)
    queued = np.zeros(phases.shape[:2]) if queued is None else queued
    for index, own in enumerate(phases):
        place = {"RANK": str(first_rank + index), "WORLD_SIZE": str(world_size)}
        with mock.patch.dict(os.environ, place), record_launch(directory) as journal:
            journal.note("watch", launch=None, cwd="")
            journal.note("group")
            journal.note("loader", workers=[0] * workers, persistent=False)
            journal.note("setup", device=device, sharded=sharded)
            for name in lost:
                journal.note("lost", name=name, description=name, error="an error")
            _write_rank(journal, own, queued[index], clock_ns)
            journal.note("exit", phase="other")
