"""The loop that bench_runs times. As a script it prints the step time of its fastest block.

Its argument says how it is watched, where that needs a change of code: general, profiler or
traceml.
"""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

BLOCKS, BLOCK_STEPS, UNTIMED_STEPS = 20, 400, 3


def make_loop(width: int) -> Callable[..., float]:
    """A function that trains for some steps, and returns the mean seconds of one."""
    torch.set_num_threads(1)
    layers = torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    batch = torch.ones(width // 4, width)

    def train(steps: int, around_step: Callable[[Any], Any] = contextlib.nullcontext) -> float:
        batches: Any = [batch] * (steps + UNTIMED_STEPS)
        for number, x in enumerate(torch.utils.data.DataLoader(batches, batch_size=None)):
            if number == UNTIMED_STEPS:
                start = time.perf_counter()
            with around_step(model):
                optimizer.zero_grad()
                model(x).sum().backward()
                optimizer.step()
        return (time.perf_counter() - start) / steps

    return train


def main(watcher: str) -> None:
    around_step: Any = contextlib.nullcontext
    if watcher == "traceml":
        traceml = importlib.import_module("traceml_ai")
        traceml.init()
        around_step = traceml.trace_step
    if watcher == "general":
        importlib.import_module("stepscope.runs._capture.cruise").CRUISE.engage = lambda *_: None
    train = make_loop(4)
    if watcher == "profiler":
        with torch.profiler.profile():
            seconds = min(train(BLOCK_STEPS) for _ in range(BLOCKS // 4))
    else:
        seconds = min(train(BLOCK_STEPS, around_step) for _ in range(BLOCKS))
    print(f"seconds a step: {seconds:.9f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[-1])
