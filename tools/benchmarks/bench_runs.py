"""What `stepscope run` costs.

A DataLoader, a two-layer model and SGD, on one thread, with everything on. For tiny steps, each
tool runs the script six times in turn, and the figure is its fastest block of 400 steps less
plain Python's. TraceML runs with its aggregator on loopback, and with each step marked, as it
needs for a plain loop. Bytes are all of the recording but the page. For long steps, blocks of 60
under `monitor()` alternate with plain ones in one process, and the figure is the median of 48
ratios. Between runs, the figures vary by about 10 µs and half a point.

Plain steps have a fast path. Those with accumulation, a closure, a scaler or several optimizers,
and all steps on a GPU, take the general one, which the benchmark forces for one row. The hooks are
Python, and run on caches that torch has just filled, which is where their cost comes from.
"""

import collections
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import watched_loop
from measure import Row

from stepscope.runs import monitor
from stepscope.runs._capture import loss, sampler

SCRIPT = watched_loop.__file__
STEPS = watched_loop.BLOCKS * (watched_loop.BLOCK_STEPS + watched_loop.UNTIMED_STEPS)
TRACEML = str(Path(sys.executable).with_name("traceml"))
COMMANDS = {
    "plain": [sys.executable, SCRIPT],
    "ours": [sys.executable, "-m", "stepscope.runs", "run", "--out", "out", SCRIPT],
    "general": [sys.executable, "-m", "stepscope.runs", "run", SCRIPT, "general"],
    "profiler": [sys.executable, SCRIPT, "profiler"],
    "traceml": [TRACEML, "run", SCRIPT, "--master-addr", "127.0.0.1", "--args", "traceml"],
}


def tiny_steps() -> Iterator[Row]:
    best = dict.fromkeys(COMMANDS, float("inf"))
    for _ in range(6):
        with tempfile.TemporaryDirectory() as folder:
            for name, command in COMMANDS.items():
                done = subprocess.run(
                    command, cwd=folder, capture_output=True, text=True, check=True
                )
                (seconds,) = re.findall(r"seconds a step: ([\d.]+)", done.stdout)
                best[name] = min(best[name], float(seconds) * 1e6)
            files = Path(folder, "out", "processes").glob("*/*")
            size = sum(path.stat().st_size for path in files) / STEPS
    added = {name: microseconds - best["plain"] for name, microseconds in best.items()}
    yield Row(
        f"Added to a step of {best['plain']:.0f} µs",
        f"{added['ours']:.0f} µs",
        f"torch.profiler: {added['profiler']:.0f} µs; TraceML: {added['traceml']:.0f} µs",
        "at most 30 µs",
        added["ours"] <= 30,
    )
    general = added["general"]
    yield Row(
        "The same, on the general path", f"{general:.0f} µs", "", "at most 30 µs", general <= 30
    )
    yield Row("Written for each such step", f"{size:.0f} bytes", "", "at most 100", size <= 100)


@contextlib.contextmanager
def settled() -> Iterator[None]:
    """Sample stacks and look at the loss as seldom as a run does after its first seconds."""
    with (
        mock.patch.object(sampler, "_EARLY_SAMPLES", 0),
        mock.patch.object(loss, "_SHORTEST_PAUSE_NS", loss._LONGEST_PAUSE_NS),
    ):
        yield


def long_steps() -> Iterator[Row]:
    train = watched_loop.make_loop(1024)
    ways: dict[str, Callable[[], Any]] = {
        "once the run has settled": settled,
        "in a run's first seconds": contextlib.nullcontext,
    }
    plain, added = [], collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for round_ in range(48):
            for name, way in ways.items():
                plain.append(train(60))
                with way(), monitor(Path(folder, str(len(plain)))):
                    added[name].append(train(60) / plain[-1] - 1)
            if round_ % 6 == 0:
                with torch.profiler.profile():
                    added["profiler"].append(train(60) / plain[-1] - 1)
    for name in ways:
        share = statistics.median(added[name])
        yield Row(
            f"Added to a step of {statistics.median(plain) * 1e3:.0f} ms, {name}",
            f"{share:.1%}",
            f"torch.profiler: {statistics.median(added['profiler']):.1%}",
            "at most 1%",
            share <= 0.01,
        )


def run() -> Iterator[Row]:
    yield from tiny_steps()
    yield from long_steps()
