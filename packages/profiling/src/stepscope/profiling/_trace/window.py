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
    own = _own_windows(recording, *_check(steps))
    by_attempt: dict[int, Window] = {}
    for process, window in own.items():
        start, end = by_attempt.get(process.attempt, window)
        by_attempt[process.attempt] = Window(min(start, window.start), max(end, window.end))
    return {
        process: own.get(process) or by_attempt[process.attempt]
        for process in recording.processes
        if process.attempt in by_attempt
    }


def _own_windows(recording: Recording, first: int, last: int) -> dict[Process, Window]:
    own: dict[Process, Window] = {}
    lowest, highest = 1 << 63, 0
    for process in recording.processes:
        for number, start, end in process.steps():
            lowest, highest = min(lowest, number), max(highest, number)
            if first <= number <= last:
                own[process] = Window(own[process].start if process in own else start, end)
    if not own:
        has = f"its steps are {lowest} to {highest}" if highest else "it has no steps at all"
        raise StepscopeError(f"the recording has no steps from {first} to {last}: {has}")
    return own


def _check(steps: tuple[int, int]) -> tuple[int, int]:
    match steps:
        case (int(first), int(last)) if first <= last:
            return first, last
    raise StepscopeError(f"steps must be (first, last), with the first no greater, not {steps!r}")
