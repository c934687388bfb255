"""The loops that bench_runs times: one for each kind of step.

As a script it prints the step time of its fastest block of plain steps. Its argument says how it is
watched, where that needs a change of code: profiler or traceml.
"""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

BLOCKS, BLOCK_STEPS, UNTIMED_STEPS = 10, 400, 3
MICRO_BATCHES = 4
KINDS = {
    "plain": "a plain step",
    "accumulation": f"a step that accumulates {MICRO_BATCHES} batches",
    "closure": "a step with a closure",
    "scaler": "a step with a GradScaler",
    "optimizers": "a step with two optimizers",
}

AroundStep = Callable[[Any], Any]


def make_loop(width: int, kind: str = "plain") -> Callable[..., float]:
    """A function that trains for some steps, and returns the mean seconds of one."""
    torch.set_num_threads(1)
    layers = torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)
    model = torch.nn.Sequential(*layers)
    parts = [layers[0], layers[2]] if kind == "optimizers" else [model]
    optimizers: list[Any] = [torch.optim.SGD(part.parameters(), lr=1e-6) for part in parts]
    scaler: Any = torch.amp.GradScaler("cpu")
    batch = torch.ones(width // 4, width)
    fetches = MICRO_BATCHES if kind == "accumulation" else 1

    def step(batches: Any) -> None:
        for optimizer in optimizers:
            optimizer.zero_grad()
        if kind == "closure":
            x = next(batches)
            optimizers[0].step(lambda: model(x).sum().backward())
        elif kind == "scaler":
            scaler.scale(model(next(batches)).sum()).backward()
            scaler.step(optimizers[0])
            scaler.update()
        else:
            for _ in range(fetches):
                model(next(batches)).sum().backward()
            for optimizer in optimizers:
                optimizer.step()

    def train(steps: int, around_step: AroundStep = contextlib.nullcontext) -> float:
        dataset: Any = [batch] * (steps + UNTIMED_STEPS) * fetches
        batches = iter(torch.utils.data.DataLoader(dataset, batch_size=None))
        for number in range(steps + UNTIMED_STEPS):
            if number == UNTIMED_STEPS:
                start = time.perf_counter()
            with around_step(model):
                step(batches)
        return (time.perf_counter() - start) / steps

    return train


def main(watcher: str) -> None:
    around_step: AroundStep = contextlib.nullcontext
    around_block = torch.profiler.profile if watcher == "profiler" else contextlib.nullcontext
    if watcher == "traceml":
        traceml = importlib.import_module("traceml_ai")
        traceml.init()
        around_step = traceml.trace_step
    train, blocks = make_loop(4), []
    for _ in range(BLOCKS):
        with around_block():
            blocks.append(train(BLOCK_STEPS, around_step))
    print(f"seconds a step: {min(blocks):.9f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[-1])
