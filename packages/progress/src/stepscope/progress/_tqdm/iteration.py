"""`for` and `async for` over a tqdm, with the waits for their items timed."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from stepscope.progress._loop import SAMPLE_EVERY_S
from stepscope.progress._tqdm.pace import Pace


class Unstarted:
    """Stands in for an iterable while tqdm.auto sets up, which would call `iter` on it.

    For a DataLoader, that starts a second set of workers and draws a random seed.
    """

    __next__ = None

    def __init__(self, iterable: Any) -> None:
        self._iterable = iterable

    def __len__(self) -> int:
        return len(self._iterable)


def iterate(bar: Any, pace: Pace | None, iterable: Any) -> Iterator[Any]:
    """Yield the items, and close the bar however the loop ends."""
    if bar.disable or pace is None:
        yield from iterable
        return
    pace.restart()
    pace.iterating = timed = True
    loop, clock = pace.loop, time.perf_counter
    n = reported = bar.n  # As in tqdm, items are counted apart, whatever is done to `bar.n`.
    try:
        asked = clock()
        # The hot path: see tools/benchmarks/bench_progress.py before adding to it.
        for item in iterable:
            if timed:
                loop.waited += clock() - asked
                yield item
                n += 1
                bar.n += 1
                asked = clock()
                if asked < pace.due_at and n < pace.due_n:
                    continue
            else:
                yield item
                n += 1
                bar.n += 1
                if n < pace.due_n:
                    continue
            _report(bar, pace, n - reported)
            timed, reported = _plan(bar, pace, n), n
            asked = clock()
    except BaseException:
        if hasattr(bar, "disp"):  # A notebook's widget turns red.
            bar.disp(bar_style="danger")
        raise
    finally:
        bar.n = n
        bar.close()


def _report(bar: Any, pace: Pace, steps: float) -> None:
    """Count the latest steps again through `update`, which draws, and which subclasses watch."""
    pace.sample(time.perf_counter())
    if bar.dynamic_miniters:
        bar.miniters = 0  # It is there to spare a look at the clock, and this is one.
    if not bar.disable:
        bar.n -= steps
        bar.update(steps)


def _plan(bar: Any, pace: Pace, n: float) -> bool:
    """Set when the loop is next to report, and say whether to time its items until then."""
    missing = 0 if bar.dynamic_miniters else bar.miniters - (bar.n - bar.last_print_n)
    wait, pace.due_n = SAMPLE_EVERY_S, n + missing
    if missing <= 0:
        frame_at = max(bar.last_print_t + bar.mininterval, bar.start_t + bar.delay)
        wait, pace.due_n = min(frame_at - bar._time(), wait), math.inf
    now = time.perf_counter()
    pace.due_at = min(now + wait, pace.loop.sample_at)
    steps = pace.loop.untimed_steps(now, pace.due_at - now) if pace.due_at > now else 0
    if steps:
        pace.due_n = min(pace.due_n, n + steps)
    return not steps


def start(iterable: Any) -> tuple[Callable[[], Any], bool]:
    """The function that gives `async for` its next item, and whether that must be awaited."""
    if hasattr(iterable, "__anext__"):
        return iterable.__anext__, True
    if hasattr(iterable, "__aiter__"):
        return aiter(iterable).__anext__, True
    return (iterable if hasattr(iterable, "__next__") else iter(iterable)).__next__, False
