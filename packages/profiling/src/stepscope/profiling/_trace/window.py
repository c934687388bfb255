"""The stretch of time that a choice of steps or seconds covers."""

import math
import numbers
from typing import NamedTuple

from stepscope.core import Phase, Process, Range, Recording, StepscopeError


class Window(NamedTuple):
    start: int
    end: int


EVERYTHING = Window(-(1 << 63), 1 << 63)


def by_steps(recording: Recording, steps: tuple[int, int] | None) -> dict[Process, Window]:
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


def by_seconds(
    recording: Recording, seconds: tuple[float | None, float | None], origin: int
) -> dict[Process, Window]:
    """That time, for each process that had started and whose attempt had not ended."""
    first, last = _check_seconds(seconds)
    ends: dict[int, int] = {}
    for process in recording.processes:
        ends[process.attempt] = max(ends.get(process.attempt, origin), _last_time(process))
    length = (max(ends.values(), default=origin) - origin) / 1e9
    start, end = (time + length if time < 0 else time for time in (first, last))
    if start > length or end <= max(start, 0):
        raise StepscopeError(
            f"the recording has no time from {start:g} to {end:g} seconds: it lasts {length:g}"
        )
    window = Window(
        origin + round(start * 1e9) if start > 0 else EVERYTHING.start,
        origin + round(end * 1e9) if end < length else EVERYTHING.end,
    )
    return {
        process: window
        for process in recording.processes
        if process.started <= window.end and ends[process.attempt] >= window.start
    }


def _last_time(process: Process) -> int:
    last = max((step.end for step in process.steps()), default=process.started)
    for event in process.events():
        time = (event.end or event.start) if isinstance(event, Range | Phase) else event.time
        last = max(last, time)
    return last


def _check_seconds(seconds: object) -> tuple[float, float]:
    match seconds:
        case (numbers.Real() | None as start, numbers.Real() | None as end):
            first, last = float(start or 0), math.inf if end is None else float(end)
            if first < last or last < 0 <= first:
                return first, last
    raise StepscopeError(
        f"seconds must be (start, end), each a number or None, with the start sooner, "
        f"not {seconds!r}"
    )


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
