"""The trace as a whole."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator

from stepscope.core import Process, Recording, StepscopeError
from stepscope.profiling._recordings import Source, open_recording
from stepscope.profiling._trace.events import ProcessTrace
from stepscope.profiling._trace.nesting import Spill
from stepscope.profiling._trace.output import write_whole
from stepscope.profiling._trace.text import naming
from stepscope.profiling._trace.tracks import Numbers, Tracks
from stepscope.profiling._trace.window import Window, by_seconds, by_steps

_LINES_PER_WRITE = 1024


def write_trace(
    recording: Source,
    path: str | os.PathLike[str],
    *,
    steps: tuple[int, int] | None = None,
    seconds: tuple[float | None, float | None] | None = None,
) -> None:
    """Write a trace that https://ui.perfetto.dev opens. A name that ends in `.gz` is gzipped.

    `recording` is what `read` returned, or a directory. Memory does not grow with the events.

    So that a long run still opens, `steps=(first, last)` keeps only those steps, both included.
    Or `seconds=(start, end)` keeps that time, counted from the recording's start. As in a slice,
    None leaves an end open and a negative number counts back from the last event.

    Raises `StepscopeError` if the recording has none of those steps or seconds, or if `path` cannot
    be written. Whatever was at `path` is then left as it was.
    """
    if steps is not None and seconds is not None:
        raise StepscopeError("a trace is cut by steps or by seconds: give only one of them")
    opened, path = open_recording(recording), os.fspath(path)
    origin = _origin(opened)
    shown = by_steps(opened, steps) if seconds is None else by_seconds(opened, seconds, origin)
    try:
        with contextlib.closing(Spill()) as spill:
            write_whole(path, _document(_sections(opened, shown, origin, spill), origin))
    except OSError as error:
        raise StepscopeError(f"cannot write a trace to {path}: {error.strerror}") from error


def _origin(recording: Recording) -> int:
    """Times count from here, as a double cannot hold nanoseconds since 1970."""
    starts = (process.started for process in recording.processes if process.started)
    steps = (
        step.start for each in recording.processes for step in itertools.islice(each.steps(), 1)
    )
    return min(itertools.chain(starts, steps), default=0)


def _document(sections: Iterator[Iterable[str]], origin: int) -> Iterator[str]:
    lines = itertools.chain.from_iterable(sections)
    yield '{"traceEvents":['
    separator = "\n"
    while batch := list(itertools.islice(lines, _LINES_PER_WRITE)):
        yield separator + ",\n".join(batch)
        separator = ",\n"
    yield f'\n],"baseTimeNanoseconds":{origin}}}\n'


def _sections(
    recording: Recording, shown: dict[Process, Window], origin: int, spill: Spill
) -> Iterator[Iterable[str]]:
    numbers = Numbers()
    has_hosts = len({process.host for process in shown}) > 1
    has_attempts = len({process.attempt for process in recording.processes}) > 1
    for process in sorted(shown, key=lambda each: (each.attempt, each.rank, each.is_worker)):
        tracks = Tracks(process, numbers, spill)
        yield ProcessTrace(process, tracks, shown[process], origin).lines()
        title = process.name + (f" on {process.host}" if has_hosts else "")
        yield tracks.metadata(title + (f", attempt {process.attempt}" if has_attempts else ""))
    start = max(min((window.start for window in shown.values()), default=origin), origin) - origin
    for loss in (*recording.dropped, *recording.warnings):
        yield [f'{{"ph":"i","s":"g",{naming(loss, "stepscope")},"ts":{start}e-3}}']
