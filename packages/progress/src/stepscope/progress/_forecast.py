"""What a nest of loops says about the time left, and about waiting for data."""

from typing import NamedTuple

from stepscope.progress._loop import Loop, seconds_per_step

# Waiting is worth a word from this share of the time, and once it can be told from noise.
_NOTABLE_SHARE = 0.1
_NOTABLE_STEPS = 3
_NOTABLE_S = 0.05
_NOTABLE_S_PER_STEP = 1e-5


class Outlook(NamedTuple):
    """What a frame adds to tqdm's own figures. Each is None if unknown, or not worth showing."""

    left: float | None = None  # In place of tqdm's estimate, which cannot see into a step.
    run_left: float | None = None
    wait_share: float | None = None


class _Pace(NamedTuple):
    step: float  # The seconds that a usual step takes.
    left: float | None
    surplus: float  # Warm-up, less the steps that a resumed loop skipped.


def _pace(loop: Loop, now: float) -> _Pace | None:
    origin, first, anchor, child = loop.origin, loop.first, loop.anchor, loop.child
    last = loop.recent[-1]
    inner = _pace(child, now) if child is not None else None
    inside = inner.left if inner is not None else None
    warm_up = loop.inner_surplus or 0.0

    if first is not None and last.n > anchor.n and anchor is not origin:
        step = seconds_per_step(anchor, last)
        warm_up = first.time - origin.time - step * (first.n - origin.n)
    elif first is not None and (loop.has_laps or loop.parent is None):
        step = (first.time - origin.time - warm_up) / (first.n - origin.n)
    elif inner is not None and inside is not None:
        warm_up += inner.surplus
        step = now - origin.time + inside - warm_up
    elif loop.inner_surplus is not None:
        step = now - origin.time - warm_up
    else:
        return None  # An inner loop's first step alone would be multiplied, warm-up and all.

    left = None
    if loop.total is not None and loop.n <= loop.total:
        later = max(loop.total - loop.n - 1, 0) * step
        by_pace = (loop.total - last.n) * step - (now - last.time)
        # In a first step, the loop within knows better than a pace that was derived from it.
        left = max(by_pace if first is not None else 0, later + (inside or 0))
    return _Pace(step, left, warm_up - origin.n * step)


def time_left(loop: Loop, now: float) -> float | None:
    """Seconds until this loop ends, with all that runs within its steps."""
    pace = _pace(loop, now)
    return None if pace is None else pace.left


def run_left(loop: Loop, now: float) -> float | None:
    """Seconds until the outermost loop around this one ends."""
    while (parent := loop.parent) is not None:
        loop = parent
    return time_left(loop, now)


def wait_share(loop: Loop) -> float | None:
    """The share of time spent waiting for data, if it matters. The first fetch is left out."""
    anchor, last = loop.anchor, loop.recent[-1]
    steps, waited = last.n - anchor.n, last.waited - anchor.waited
    if steps < _NOTABLE_STEPS or waited < max(_NOTABLE_S, _NOTABLE_S_PER_STEP * steps):
        return None
    share = waited / (last.time - anchor.time)
    return share if share >= _NOTABLE_SHARE else None


def outlook(loop: Loop, now: float) -> Outlook:
    """The figures for a bar that counts this very loop."""
    return Outlook(
        left=time_left(loop, now) if loop.has_laps else None,
        run_left=run_left(loop, now) if loop.parent is not None else None,
        wait_share=wait_share(loop),
    )


def finish(loop: Loop, now: float) -> None:
    """End a loop, and tell the one around it how much of the time will not recur."""
    pace = _pace(loop, now)
    loop.leave(0.0 if pace is None else pace.surplus)
