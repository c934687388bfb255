"""Progress bars.

Times are the best of several turns, taken in alternation. Bars draw at their default ten frames a
second, to a stream in memory, or where the row says so to a pseudo-terminal. Loops have a million
empty steps, and engines 10,000; peers that take far longer run fewer. An empty step shows a bar's
own cost, and makes any ratio as large as it can be. So one row trains a model: a 784-256-10
perceptron on batches of 64, on one thread. A loop does not time items that come within 10 µs of
each other, so two rows force that timing on, to give its cost in slower loops. The estimate is read
after 10 steps of 20 ms, in a run of three epochs of 40, and compared with the time that the run
then took.
"""

import asyncio
import contextlib
import functools
import io
import math
import pty
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO
from unittest import mock

import torch
from ignite.engine import Engine, Events, create_supervised_trainer
from ignite.handlers import ProgressBar as IgniteBar
from measure import Row, best_seconds
from tqdm import auto, tqdm

from stepscope import progress as stepscope_progress
from stepscope.progress import ProgressBar, _frame, _loop, bar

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
    with mock.patch.object(_loop, "_UNTIMED_RATE", math.inf):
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


def iterate(kind: Any, items: int) -> None:
    for _ in kind(range(items)):
        pass


def iterate_timed(kind: Any, items: int) -> None:
    with mock.patch.object(_loop, "_UNTIMED_RATE", math.inf):
        iterate(kind, items)


def update(kind: Any, items: int) -> None:
    with kind(total=items) as progress:
        for _ in range(items):
            progress.update()


def iterate_async(kind: Any, items: int) -> None:
    async def loop() -> None:
        async for _ in kind(range(items)):
            pass

    asyncio.run(loop())


def show_number(kind: Any, items: int) -> None:
    for item in (progress := kind(range(items))):
        progress.set_postfix(loss=item / 7)


def show_tensor(kind: Any, items: int) -> None:
    is_lazy = kind.func is stepscope_progress.tqdm
    for _ in (progress := kind(range(items))):
        progress.set_postfix(loss=LOSS if is_lazy else LOSS.item())


def open_and_close(kind: Any, items: int) -> None:
    for _ in range(items):
        kind(total=1).close()


@contextlib.contextmanager
def terminal() -> Iterator[TextIO]:
    """A pseudo-terminal that another process drains, as standard error."""
    reader, writer = pty.openpty()
    termios.tcsetwinsize(writer, (40, 100))
    with (
        open(reader, "rb") as source,
        subprocess.Popen(
            ["cat"], stdin=source, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ),
        open(writer, "w", encoding="utf-8") as file,
        contextlib.redirect_stderr(file),
    ):
        yield file


def drop_in() -> Iterator[Row]:
    cases = (
        ("per item", iterate, ITEMS, True),
        ("with every wait timed", iterate_timed, ITEMS, False),
        ("per `update()`", update, ITEMS, True),
        ("per item of `async for`", iterate_async, ITEMS, True),
        ("`set_postfix` of a number", show_number, 2 * FEW, True),
        ("`set_postfix` of a tensor", show_tensor, 2 * FEW, True),
        ("opening and closing a bar", open_and_close, 100, False),
    )
    kinds = {
        "ours": functools.partial(stepscope_progress.tqdm, mode="bar"),
        "theirs": functools.partial(auto.tqdm),
    }
    for what, case, items, has_target in cases:
        with terminal():
            rivals = {name: functools.partial(case, kind, items) for name, kind in kinds.items()}
            best = best_seconds(rivals, rounds=9)
        ours, theirs = best["ours"] / items, best["theirs"] / items
        yield Row(
            f"`tqdm` on a terminal, {what}",
            f"{ours * 1e9:,.0f} ns ({ours / theirs:.2f}× tqdm)",
            f"`tqdm.auto`: {theirs * 1e9:,.0f} ns",
            "≤ 1.2× tqdm" if has_target else "",
            ours <= 1.2 * theirs if has_target else None,
        )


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


def training_run(progress: Any) -> Callable[[], object]:
    model = torch.nn.Sequential(
        torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    )
    trainer = create_supervised_trainer(
        model,
        torch.optim.SGD(model.parameters(), lr=0.01),
        torch.nn.CrossEntropyLoss(),
        output_transform=lambda x, y, y_pred, loss: loss.detach(),
    )
    if progress is not None:
        progress.attach(trainer, output_transform=lambda loss: {"loss": loss})
    batches = [(torch.randn(64, 784), torch.randint(10, (64,)))] * FEW
    return lambda: trainer.run(batches)


def training() -> Row:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        best = best_seconds(
            {
                "bare": training_run(None),
                "ours": training_run(ProgressBar(file=io.StringIO(), mode="bar")),
                "theirs": training_run(IgniteBar(file=io.StringIO())),
            },
            rounds=9,
        )
    finally:
        torch.set_num_threads(threads)
    bare, ours, theirs = (best[name] / FEW for name in ("bare", "ours", "theirs"))
    return Row(
        "`ProgressBar`, training a small model",
        f"{ours * 1e6:,.0f} µs a step ({ours / bare:.2f}× a bare Engine)",
        f"ignite's bar: {theirs * 1e6:,.0f} µs ({theirs / bare:.2f}×)",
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
    yield from drop_in()
    yield from loops()
    yield engines("`ProgressBar`, empty step, five tensor metrics", None, FEW)
    yield engines("`ProgressBar`, empty step, a 1,000-element output", torch.rand(1000), 10)
    yield training()
    yield estimate("Whole-run estimate after 10 steps", 0)
    yield estimate("The same, resumed in mid-epoch", 20)
