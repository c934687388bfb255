"""The stretch of time that a choice of steps covers."""

from typing import NamedTuple

from stepscope.core import Process, Recording, StepscopeError


class Window(NamedTuple):
    start: int
    end: int


EVERYTHING = Window(-(1 << 63), 1 << 63)


def windows(recording: Recording, steps: tuple[int, int] | None) -> dict[Process, Window]:
    """When each process did those steps.

    One that did not, such as a worker or a stuck rank, is shown for as long as its attempt was.
    """
    if steps is None:
        return dict.fromkeys(recording.processes, EVERYTHING)
    first, last = _check(steps)
    own: dict[Process, Window | None] = {}
    lowest, highest = 1 << 63, 0
    for process in recording.processes:
        for step in process.steps():
            lowest, highest = min(lowest, step.number), max(highest, step.number)
            window = own.setdefault(process, None)
            if first <= step.number <= last:
                own[process] = Window(window.start if window else step.start, step.end)
    if not any(own.values()):
        has = f"its steps are {lowest} to {highest}" if own else "it has no steps at all"
        raise StepscopeError(f"the recording has no steps from {first} to {last}: {has}")
    by_attempt: dict[int, Window] = {}
    for process, window in own.items():
        if window:
            so_far = by_attempt.get(process.attempt, window)
            by_attempt[process.attempt] = Window(
                min(so_far.start, window.start), max(so_far.end, window.end)
            )
    return {
        process: own.get(process) or by_attempt[process.attempt]
        for process in recording.processes
        if process.attempt in by_attempt
    }


def _check(steps: tuple[int, int]) -> tuple[int, int]:
    match steps:
        case (int(first), int(last)) if first <= last:
            return first, last
    raise StepscopeError(f"steps must be (first, last), with the first no greater, not {steps!r}")
