"""The recorder.

The best of 15 rounds of 200,000 pairs, less the empty loop, taking turns with nvtx, which has no
tool attached. The recording is on the local disk. Imports are the best of 15 fresh interpreters.
`import stepscope` loads no package until one of its names is used.
"""

import tempfile
from collections.abc import Iterator

import nvtx  # type: ignore[import-untyped]
from measure import Row, best_seconds, import_seconds

from stepscope.core import record
from stepscope.core.plugin import Label, begin, end

PAIRS = 200_000


def ours() -> None:
    push, pop, label = begin, end, Label("x")
    for _ in range(PAIRS):
        push(label)
        pop(label)


def theirs() -> None:
    push, pop = nvtx.push_range, nvtx.pop_range
    for _ in range(PAIRS):
        push("x")
        pop()


def empty() -> None:
    for _ in range(PAIRS):
        pass


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory, record(directory):
        best = best_seconds({"ours": ours, "nvtx": theirs, "loop": empty})
    best = {name: seconds - best["loop"] for name, seconds in best.items()}
    ratio = best["ours"] / best["nvtx"]
    yield Row(
        "`begin` and `end`, recording",
        f"{best['ours'] / PAIRS * 1e9:.0f} ns ({ratio:.2f}×)",
        f"nvtx `push_range` and `pop_range`: {best['nvtx'] / PAIRS * 1e9:.0f} ns",
        "at most 0.4×",
        ratio <= 0.4,
    )
    logging = import_seconds("logging")
    for module, limit_ms in (("stepscope.core", 15), ("stepscope", 20)):
        seconds = import_seconds(module)
        yield Row(
            f"`import {module}`",
            f"{seconds * 1e3:.0f} ms",
            f"`import logging`: {logging * 1e3:.0f} ms",
            f"at most {limit_ms} ms more",
            (seconds - logging) * 1e3 <= limit_ms,
        )
