"""Numbering and naming the rows of a trace."""

import collections
import itertools
from collections.abc import Iterator

from stepscope.core import Process
from stepscope.profiling._trace.nesting import Nesting, Spill
from stepscope.profiling._trace.text import arguments, to_json

Lane = tuple[int, str, int]


class Numbers:
    """Hands out ids. Real ones are kept, unless another host or process has used them."""

    def __init__(self) -> None:
        self._taken: set[int] = set()
        self._invented = itertools.count(1 << 23)  # Linux's own stop at 2**22.

    def claim(self, wanted: int = 0) -> int:
        if not 0 < wanted < 1 << 23 or wanted in self._taken:
            return next(self._invented)
        self._taken.add(wanted)
        return wanted


class Track:
    """A row. `place` is the keys that put an event on it."""

    __slots__ = ("name", "nesting", "place")

    def __init__(self, name: str, pid: int, tid: int, spill: Spill) -> None:
        self.name, self.place, self.nesting = name, f'"pid":{pid},"tid":{tid}', Nesting(spill)


class Tracks:
    """One process's rows: its threads, their asyncio tasks, and those of our own."""

    def __init__(self, process: Process, numbers: Numbers, spill: Spill) -> None:
        self._process, self._numbers, self._spill = process, numbers, spill
        self.pid = numbers.claim(process.pid)
        self._tracks: dict[object, Track] = {}
        self._task_counts: collections.Counter[int] = collections.Counter()

    def named(self, name: str) -> Track:
        return self._tracks.get(name) or self._add(name, name, self._numbers.claim())

    def of_lane(self, lane: Lane) -> Track:
        thread, name, task = lane
        if track := self._tracks.get((thread, task)):
            if not task:
                track.name = name  # A thread goes by the system's name until Python first writes.
            return track
        if task:
            self._task_counts[thread] += 1
            name, tid = f"{name} task {self._task_counts[thread]}", self._numbers.claim()
        else:
            tid = self.pid if thread == self._process.pid else self._numbers.claim(thread)
        return self._add((thread, task), name, tid)

    def metadata(self, title: str) -> Iterator[str]:
        """The events that name the process and its rows."""
        if self._tracks:
            yield f'{{"ph":"M","name":"process_name","pid":{self.pid}{arguments(name=title)}}}'
        for track in self._tracks.values():
            name = to_json(track.name)
            yield f'{{"ph":"M","name":"thread_name",{track.place},"args":{{"name":{name}}}}}'

    def _add(self, key: object, name: str, tid: int) -> Track:
        track = self._tracks[key] = Track(name, self.pid, tid, self._spill)
        return track
