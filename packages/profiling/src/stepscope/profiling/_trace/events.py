"""One process's events, as lines of Chrome's JSON.

Times there are microseconds. Writing nanoseconds as `1234e-3` is exact, and the quickest to format.
"""

import functools
import itertools
import logging
import math
from collections.abc import Iterator

from stepscope.core import Counter, Log, Mark, Phase, Process, Range
from stepscope.profiling._trace.text import arguments, naming, to_json
from stepscope.profiling._trace.tracks import Track, Tracks
from stepscope.profiling._trace.window import EVERYTHING, Window

_LONGEST_LOG_TITLE = 120


@functools.lru_cache(4096)
def _spell(label: tuple[str, str, object, object]) -> tuple[str, str, str]:
    """A range's names, its `args` if it has no payload, and their start if it has one."""
    name, domain, category, _ = label
    bare = arguments(category=category)
    opening = f"{bare.removesuffix('}')}," if bare else ',"args":{'
    return naming(name, domain), bare, f'{opening}"payload":'


class ProcessTrace:
    def __init__(self, process: Process, tracks: Tracks, window: Window, origin: int) -> None:
        self._process, self._tracks, self._window, self._origin = process, tracks, window, origin
        self._overlapping = itertools.count(1)

    def lines(self) -> Iterator[str]:
        return itertools.chain(self._dropped(), self._steps(), self._events())

    def _dropped(self) -> Iterator[str]:
        kept = self._process.dropped_before
        if kept is not None and kept > self._window.start:
            names = naming("events dropped by the cap", "stepscope")
            yield self._slice(self._tracks.named("Dropped"), names, self._process.started, kept)

    def _steps(self) -> Iterator[str]:
        for number, start, end in self._process.steps():
            if start < self._window.end and end > self._window.start:
                names = f'"name":"step {number}","cat":"step"'
                yield self._slice(self._tracks.named("Steps"), names, start, end, step=number)

    def _events(self) -> Iterator[str]:
        # This loop is the cost of an export, so the common range is written in line.
        (first, last), origin = self._window, self._origin
        last_lane = last_label = None
        cut = []
        for event in self._process.events():
            if type(event) is not Range:
                if line := self._other(event):
                    yield line
                continue
            label, lane, start, end, value, _, detached = event
            if start > last or (end is not None and end < first):
                continue
            if lane is not last_lane:
                last_lane, track = lane, self._tracks.of_lane(lane)
                admit, place = track.nesting.admit, track.place
            if label is not last_label:
                last_label, category = label, label[2]
                names, bare_args, before_payload = _spell(label)
            if detached or not admit(start, EVERYTHING.end - 1 if end is None else end):
                yield self._overlap(track, names, start, end, category=category, payload=value)
            elif start < first:
                cut.append(self._slice(track, names, start, end, category=category, payload=value))
            elif end is None or end > last:
                yield self._slice(track, names, start, end, category=category, payload=value)
            else:
                at, took = start - origin, end - start
                args = bare_args if value is None else f"{before_payload}{to_json(value)}}}"
                yield f'{{"ph":"X",{names},{place},"ts":{at}e-3,"dur":{took}e-3{args}}}'
        yield from reversed(cut)  # Of slices cut to the same times, Perfetto puts the first on top.

    def _other(self, event: object) -> str | None:
        first, last = self._window
        match event:
            case Phase(label, _, start, end) if start < last and (end is None or end > first):
                return self._slice(
                    self._tracks.named("Phases"), naming(label.name, "phase"), start, end
                )
            case Mark(label, lane, time, value) if first <= time <= last:
                track, names = self._tracks.of_lane(lane), naming(label.name, label.domain)
                return self._instant(track, names, time, category=label.category, payload=value)
            case Counter(time=time) if first <= time <= last:
                return self._counter(event)
            case Log(time=time) if first <= time <= last:
                return self._log(event)
        return None

    def _counter(self, event: Counter) -> str:
        label, lane, time, value = event
        track = self._tracks.of_lane(lane)
        name = f"{label.domain}: {label.name}" if label.domain else label.name
        if not isinstance(value, int | float) or not math.isfinite(value):  # No graph can show it.
            return self._instant(track, naming(f"{name} = {value}", "counter"), time)
        where = f'{track.place},"ts":{time - self._origin}e-3'
        return f'{{"ph":"C",{naming(name, "")},{where}{arguments(value=float(value))}}}'

    def _log(self, event: Log) -> str:
        level = logging.getLevelName(event.level)
        title = f"{level}: {event.message}".partition("\n")[0][:_LONGEST_LOG_TITLE]
        return self._instant(
            self._tracks.named("Log"),
            f'"name":{to_json(title)},"cat":"log"',
            event.time,
            message=event.message,
            level=level,
            logger=event.label.name,
            location=event.location or None,
            thread=event.lane.thread_name,
            context=event.context or None,
        )

    def _instant(self, track: Track, names: str, time: int, **fields: object) -> str:
        where = f'{track.place},"ts":{time - self._origin}e-3'
        return f'{{"ph":"i","s":"t",{names},{where}{arguments(**fields)}}}'

    def _slice(
        self, track: Track, names: str, start: int, end: int | None, **fields: object
    ) -> str:
        start, end, args = self._fit(start, end, fields)
        common = f'{names},{track.place},"ts":{start}e-3{args}'
        if end is None:
            return f'{{"ph":"B",{common}}}'
        return f'{{"ph":"X",{common},"dur":{end - start}e-3}}'

    def _overlap(
        self, track: Track, names: str, start: int, end: int | None, **fields: object
    ) -> str:
        """An async slice, which Perfetto puts on a row of its own, named after it."""
        start, end, args = self._fit(start, end, fields)
        if '"cat":' not in names:  # Async slices need one. A name's own quotes are escaped.
            names += ',"cat":"range"'
        common = f'{names},{track.place},"id2":{{"local":{next(self._overlapping)}}}'
        begin = f'{{"ph":"b",{common},"ts":{start}e-3{args}}}'
        return begin if end is None else f'{begin},\n{{"ph":"e",{common},"ts":{end}e-3}}'

    def _fit(
        self, start: int, end: int | None, fields: dict[str, object]
    ) -> tuple[int, int | None, str]:
        """A slice's times, cut to the window and counted from the origin, and its `args`."""
        first, last = self._window
        if end is None:
            fields["unfinished"] = True
            end = None if last == EVERYTHING.end else last
        elif start < first or end > last:
            fields["uncut_ms"] = (end - start) / 1e6
        start = max(start, first) - self._origin
        return start, None if end is None else min(end, last) - self._origin, arguments(**fields)
