"""Following the recording while the child runs, to announce a hang."""

import contextlib
import os
import signal
import time
from collections.abc import Callable

from stepscope.core import Process, Recording, read
from stepscope.core.plugin import Journal
from stepscope.runs import _thresholds as thresholds
from stepscope.runs._load.liveness import most_quiet_s
from stepscope.runs._load.notes import has_note, notes_of
from stepscope.runs._schema import notes

_SHORTEST_PAUSE_S = 0.25
_PAUSE_PER_WORK = 100  # Following may take one part in this many of a core.


def _ask_for_stacks(process: Process) -> None:
    """Only a thread that is in native code may be dumped: running Python could crash under it."""
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        if psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
            for note in notes_of(process, notes.SamplerStarted)[-1:]:
                if note.dumps:
                    os.kill(note.thread, signal.SIGURG)  # Linux prefers the thread that is named.


class HangMonitor:
    """Announces a hang of this launch's ranks once, and its end if the run moves again."""

    def __init__(self, journal: Journal, launch: str, hang_after: float | None) -> None:
        self._journal, self._launch = journal, launch
        self._least_s = hang_after or thresholds.HANG_LEAST_S
        self._due = self._last_turn = time.monotonic()
        self._announced: list[int] | None = None

    def poll(self, found: Callable[[int], None]) -> None:
        """Call this several times a second. `found` gets the pid of each watched process."""
        now, last_turn = time.monotonic(), self._last_turn
        if now - last_turn > 2:  # The whole job was suspended, and has not caught up yet.
            self._due = now + 2
        if now >= self._due and not self._journal.closed:
            work = time.process_time()
            recording = read(self._journal.directory)
            here = [
                p
                for p in recording.processes
                if p.path("stacks") and p.alive and has_note(p, notes.Watching)
            ]
            for process in here:
                found(process.pid)
            pause = (time.process_time() - work) * _PAUSE_PER_WORK
            if self._announced or any(most_quiet_s(process) > self._least_s for process in here):
                self._examine(recording)
                pause = max(pause, self._least_s / 8)
            self._due = time.monotonic() + min(max(pause, _SHORTEST_PAUSE_S), self._least_s / 2)
        self._last_turn = time.monotonic()

    def _examine(self, recording: Recording) -> None:
        from stepscope.runs._analysis.findings import hang
        from stepscope.runs._analysis.hung_ranks import hung_ranks
        from stepscope.runs._load.run import load
        from stepscope.runs._render.text import announce, announce_finding

        run = load(recording, last=thresholds.HANG_RECENT_STEPS)
        ours = [r for r in hung_ranks(run) if r.launch == self._launch and r.exit.running]
        position = [rank.completed for rank in run.ranks]
        if self._announced is not None and position != self._announced:
            self._announced = None
            announce("The run is moving again.")
        if not ours or self._announced is not None:
            return
        if unseen := {rank.pid for rank in ours if rank.stack is None}:
            for process in recording.processes:
                if process.pid in unseen and process.alive:
                    _ask_for_stacks(process)
            time.sleep(0.2)
            run = load(read(self._journal.directory), last=thresholds.HANG_RECENT_STEPS)
        if hung := hung_ranks(run):
            self._announced = position
            notes.write(self._journal, notes.HangAnnounced([rank.pid for rank in ours]))
            announce_finding("the run looks hung. It is left running.", hang.describe(run, hung))
