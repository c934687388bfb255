"""What `stepscope run` costs.

A DataLoader, a two-layer model and SGD, on one thread, with everything on. Every block of steps is
long enough to hold several of the segmenter's batches, so the deferred work is counted.

In the first row, each tool runs the script five times in turn, and the figure is its fastest of 50
blocks of 400 steps, less plain Python's. torch.profiler's figure leaves out the processing of its
events. TraceML runs with its aggregator on loopback, and with each step marked, as it needs for a
plain loop. Bytes are all of the recording but the page.

In the other rows, plain blocks alternate in one process with blocks under `monitor()`, and the
figure is the median of 60 differences. torch.profiler's is the median of 10. A run samples stacks
more often in its first seconds; the rows for each kind of step are at the rate that follows.

The cost grows with the boundaries in a step: six in a plain one, and four more for each batch that
is accumulated. About half of it is the segmenter, which is Python. Steps on a GPU also queue an
event at each boundary, and that cost has not been measured.
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import watched_loop
from measure import Row

from stepscope.runs import monitor
from stepscope.runs._capture.probes import pacing
from stepscope.runs._capture.sampling import sampler

SCRIPT = watched_loop.__file__
STEPS = watched_loop.BLOCKS * (watched_loop.BLOCK_STEPS + watched_loop.UNTIMED_STEPS)
TRACEML = str(Path(sys.executable).with_name("traceml"))
COMMANDS = {
    "plain": [sys.executable, SCRIPT],
    "ours": [sys.executable, "-m", "stepscope.runs", "run", "--out", "out", SCRIPT],
    "profiler": [sys.executable, SCRIPT, "profiler"],
    "traceml": [TRACEML, "run", SCRIPT, "--master-addr", "127.0.0.1", "--args", "traceml"],
}
MOST_MICROSECONDS = 15
ROUNDS, ROUNDS_PER_PROFILE = 60, 6

Way = Callable[[], contextlib.AbstractContextManager[object]]


def under_the_command() -> Iterator[Row]:
    best = dict.fromkeys(COMMANDS, float("inf"))
    for _ in range(5):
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
        f"`stepscope run`, added to a step of {best['plain']:.0f} µs",
        f"{added['ours']:.0f} µs",
        f"torch.profiler: {added['profiler']:.0f} µs; TraceML: {added['traceml']:.0f} µs",
        f"at most {MOST_MICROSECONDS} µs",
        added["ours"] <= MOST_MICROSECONDS,
    )
    yield Row("Written for each such step", f"{size:.0f} bytes", "", "at most 100", size <= 100)


@contextlib.contextmanager
def from_the_start() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, monitor(Path(folder, "out")):
        yield


@contextlib.contextmanager
def settled() -> Iterator[None]:
    """Sample stacks and look at the loss as seldom as a run does after its first seconds."""
    with (
        mock.patch.object(sampler, "_EARLY_SAMPLES", 0),
        mock.patch.object(pacing, "_SHORTEST_PAUSE_NS", pacing._LONGEST_PAUSE_NS),
        from_the_start(),
    ):
        yield


def added_seconds(
    train: Callable[[int], float], steps: int, way: Way
) -> tuple[float, float, float]:
    """The seconds of a plain step, and what `way` and torch.profiler each add to it."""
    plain, ours, profiler = [], [], []
    for round_ in range(ROUNDS):
        if round_ % ROUNDS_PER_PROFILE == 0:
            before = train(steps)
            with torch.profiler.profile():
                profiler.append(train(steps) - before)
        plain.append(train(steps))
        with way():
            ours.append(train(steps) - plain[-1])
    return statistics.median(plain), statistics.median(ours), statistics.median(profiler)


def each_kind_of_step() -> Iterator[Row]:
    for kind, words in watched_loop.KINDS.items():
        train = watched_loop.make_loop(4, kind)
        plain, ours, profiler = (1e6 * each for each in added_seconds(train, 500, settled))
        yield Row(
            f"Added to {words}, of {plain:.0f} µs",
            f"{ours:.0f} µs",
            f"torch.profiler: {profiler:.0f} µs",
            f"at most {MOST_MICROSECONDS} µs",
            ours <= MOST_MICROSECONDS,
        )


def long_steps() -> Iterator[Row]:
    ways = {"once the run has settled": settled, "in a run's first seconds": from_the_start}
    for words, way in ways.items():
        plain, ours, profiler = added_seconds(watched_loop.make_loop(1024), 50, way)
        yield Row(
            f"Added to a step of {plain * 1e3:.0f} ms, {words}",
            f"{ours / plain:.1%}",
            f"torch.profiler: {profiler / plain:.1%}",
            "at most 1%",
            ours / plain <= 0.01,
        )


def collectives() -> Iterator[Row]:
    distributed: Any = torch.distributed
    x = torch.ones(1)

    def reduce(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            distributed.all_reduce(x)
        return (time.perf_counter() - start) / count

    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    plain, ours, profiler = (1e6 * each for each in added_seconds(reduce, 500, settled))
    distributed.destroy_process_group()
    yield Row(
        f"Added to an `all_reduce` of {plain:.0f} µs, on one gloo rank",
        f"{ours:.0f} µs",
        f"torch.profiler: {profiler:.0f} µs",
    )


def run() -> Iterator[Row]:
    yield from under_the_command()
    yield from each_kind_of_step()
    yield from long_steps()
    yield from collectives()
