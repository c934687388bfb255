"""Following the recording while the child runs, to speak up about a hang."""

import contextlib
import os
import signal
import struct
import time
from collections.abc import Callable

from stepscope.core import Process, Recording, read
from stepscope.core.plugin import Journal
from stepscope.runs._analysis import thresholds

_SHORTEST_PAUSE_S = 0.25
_PAUSE_PER_WORK = 100  # Following may take one part in this many of a core.


def _quiet_s(process: Process) -> float:
    """An upper bound, from one row: a healthy run is not worth importing numpy for."""
    table = process.table("samples", last=1)
    progress = process.started - process.clock_offset
    if table and table.rows:
        sampled, quiet = struct.unpack_from("<qf", table.rows)
        progress = sampled - quiet * 1e9
    return (time.monotonic_ns() - progress) / 1e9


def _ask_for_stacks(process: Process) -> None:
    """Only a thread that is in native code may be dumped: running Python could crash under it."""
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        if psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
            for note in process.notes("sampler")[-1:]:
                os.kill(note["thread"], signal.SIGURG)  # Linux prefers the thread that is named.


class Lookout:
    def __init__(self, journal: Journal, launch: str, hang_after: float | None) -> None:
        self._journal, self._launch = journal, launch
        self._least_s = hang_after or thresholds.HANG_LEAST_S
        self._due = self._last_turn = time.monotonic()
        self._announced: list[int] | None = None

    def look(self, found: Callable[[int], None]) -> None:
        """Call this several times a second. `found` gets the pid of each watched process."""
        now, last_turn = time.monotonic(), self._last_turn
        if now - last_turn > 2:  # The whole job was suspended, and has not caught up yet.
            self._due = now + 2
        if now >= self._due and not self._journal.closed:
            work = time.process_time()
            recording = read(self._journal.directory)
            here = [p for p in recording.processes if p.path("stacks") and p.alive]
            for process in here:
                found(process.pid)
            pause = (time.process_time() - work) * _PAUSE_PER_WORK
            if self._announced or any(_quiet_s(process) > self._least_s for process in here):
                self._examine(recording)
                pause = max(pause, self._least_s / 8)
            self._due = time.monotonic() + min(max(pause, _SHORTEST_PAUSE_S), self._least_s / 2)
        self._last_turn = time.monotonic()

    def _examine(self, recording: Recording) -> None:
        from stepscope.runs._analysis.findings import hang
        from stepscope.runs._analysis.load import load
        from stepscope.runs._render.text import announce, announce_hang

        run = load(recording, last=hang.RECENT_STEPS)
        ours = [r for r in hang.hung_ranks(run) if r.launch == self._launch and r.fate.running]
        position = [rank.completed for rank in run.ranks]
        if self._announced is not None and position != self._announced:
            self._announced = None
            announce("The run is moving again.")
        if not ours or self._announced is not None:
            return
        if mute := {rank.pid for rank in ours if rank.stack is None}:
            for process in recording.processes:
                if process.pid in mute and process.alive:
                    _ask_for_stacks(process)
            time.sleep(0.2)
            run = load(read(self._journal.directory), last=hang.RECENT_STEPS)
        if hung := hang.hung_ranks(run):
            self._announced = position
            self._journal.note("hang", pids=[rank.pid for rank in ours])
            announce_hang(hang.find(run, hung))
