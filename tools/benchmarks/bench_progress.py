"""Progress bars.

Times are the best of several turns, taken in alternation. Every bar draws to a stream in memory
at its default ten frames a second. Loops have a million empty steps, and engines 10,000; peers
that take far longer run fewer. A loop does not time items that come within 10 µs of each other,
so one row forces that timing on, to give its cost in slower loops. The estimate is read after
10 steps of 20 ms, in a run of three epochs of 40, and compared with the time that the run then
took.
"""

import io
import math
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar as IgniteBar
from measure import Row, best_seconds
from tqdm import tqdm

from stepscope.progress import ProgressBar, _bar, _frame, bar

ITEMS, STEPS, FEW = 1_000_000, 10_000, 500
LOSS = torch.tensor(0.25)


def plain_tqdm() -> None:
    for _ in tqdm(range(ITEMS), file=io.StringIO()):
        pass


def tqdm_with_postfix() -> None:
    for _ in (progress := tqdm(range(FEW), file=io.StringIO())):
        progress.set_postfix(loss=LOSS.item())


def plain_bar() -> None:
    for _ in bar(range(ITEMS), file=io.StringIO(), mode="bar"):
        pass


def timed_bar() -> None:
    with mock.patch.object(_bar, "_UNTIMED_RATE", math.inf):
        plain_bar()


def bar_with_set() -> None:
    loss = LOSS
    for _ in (progress := bar(range(ITEMS), file=io.StringIO(), mode="bar")):
        progress.set(loss=loss)


def loops() -> Iterator[Row]:
    rivals = (plain_tqdm, tqdm_with_postfix, plain_bar, timed_bar, bar_with_set)
    best = best_seconds({rival.__name__: rival for rival in rivals}, rounds=9)
    base = best["plain_tqdm"] / ITEMS
    plain = f"tqdm: {base * 1e9:.0f} ns"
    postfix = f"tqdm's `set_postfix`: {best['tqdm_with_postfix'] / FEW / base:.0f}×"
    for what, name, peer, most in (
        ("`bar`, per item", "plain_bar", plain, 1.7),
        ("`bar`, with every wait timed", "timed_bar", plain, 1.7),
        ("`bar`, with `.set(loss=tensor)`", "bar_with_set", postfix, 3),
    ):
        cost = best[name] / ITEMS
        ours = f"{cost * 1e9:.0f} ns ({cost / base:.2f}× tqdm)"
        yield Row(what, ours, peer, f"≤ {most}× tqdm", cost <= most * base)


def engine_run(progress: Any, steps: int, output: torch.Tensor | None) -> Callable[[], object]:
    engine = Engine(lambda engine, batch: output)
    if output is None:
        engine.state.metrics = {f"metric{index}": LOSS for index in range(5)}
    if progress is not None:
        progress.attach(engine, "all", None if output is None else lambda output: output)
    return lambda: engine.run(range(steps))


def engines(what: str, output: torch.Tensor | None, their_steps: int) -> Row:
    best = best_seconds(
        {
            "bare": engine_run(None, STEPS, output),
            "ours": engine_run(ProgressBar(file=io.StringIO(), mode="bar"), STEPS, output),
            "theirs": engine_run(IgniteBar(file=io.StringIO()), their_steps, output),
        }
    )
    bare, ours, theirs = best["bare"] / STEPS, best["ours"] / STEPS, best["theirs"] / their_steps
    return Row(
        what,
        f"{ours * 1e6:.1f} µs a step ({ours / bare:.2f}× a bare Engine)",
        f"ignite's bar: {theirs * 1e6:,.0f} µs ({theirs / bare:,.0f}×)",
        "≤ 1.5× a bare Engine",
        ours <= 1.5 * bare,
    )


def estimate(what: str, resume_at: int) -> Row:
    engine = Engine(lambda engine, batch: time.sleep(0.02))
    engine.load_state_dict({"iteration": resume_at, "epoch_length": 40, "max_epochs": 3})
    ProgressBar(file=io.StringIO(), mode="bar", mininterval=0).attach(engine)
    ends = []
    # The text is rounded to seconds, so the figure is taken from the frame behind it.
    with mock.patch("stepscope.progress._surfaces.fields", wraps=_frame.fields) as fields:

        @engine.on(Events.ITERATION_COMPLETED(once=resume_at + 10))
        def note() -> None:
            ends.append((time.perf_counter(), fields.call_args.args[0].outlook.run_left))

        engine.run(range(40))
    ((then, forecast),) = ends
    error = abs(forecast / (time.perf_counter() - then) - 1)
    return Row(what, f"off by {error:.1%}", "", "≤ 10%", error <= 0.1)


def run() -> Iterator[Row]:
    yield from loops()
    yield engines("`ProgressBar`, five tensor metrics", None, FEW)
    yield engines("`ProgressBar`, a 1,000-element output", torch.rand(1000), 10)
    yield estimate("Whole-run estimate after 10 steps", 0)
    yield estimate("The same, resumed in mid-epoch", 20)
