"""What the supervisors of a run saw, and the launchers below them."""

from stepscope.core import Process, Recording
from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Launch
from stepscope.runs._load.notes import has_note, notes_of
from stepscope.runs._schema import notes

Key = tuple[str, int]  # a host and a pid


class SupervisorLog:
    """Launches, deaths, hangs and signals. Times are on the monotonic clock of their host."""

    def __init__(self, recording: Recording) -> None:
        processes = recording.processes
        self.launches: list[Launch] = []
        self.returncodes: dict[Key, int] = {}
        self.deaths: dict[Key, int] = {}
        self.hangs: dict[Key, int] = {}
        self.interruptions: dict[str, int] = {}  # By launch.
        for process in processes:
            for launched in notes_of(process, notes.Launched):
                self._add_launch(process, launched)
            for died in notes_of(process, notes.Died):
                self.deaths[process.host, died.pid] = died.time
                if died.returncode is not None:
                    self.returncodes[process.host, died.pid] = died.returncode
            for hang in notes_of(process, notes.HangAnnounced):
                self.hangs |= {(process.host, pid): hang.time for pid in hang.pids}
        for process in processes:
            for raised in notes_of(process, notes.Raised):
                for pid, code in raised.children.items():
                    self.returncodes.setdefault((process.host, int(pid)), code)

        self._warnings = recording.warnings

    @property
    def all_succeeded(self) -> bool:
        return bool(self.launches) and all(each.returncode == 0 for each in self.launches)

    def has_gaps(self, process: Process, launch: str | None) -> bool:
        """Whether the note of a clean exit could have been lost."""
        lost_launch = launch is not None and all(each.id != launch for each in self.launches)
        path = str(process.path("notes"))
        damaged = any(warning.startswith(path) for warning in self._warnings)
        return lost_launch or damaged or has_note(process, notes.Stopped)

    def _add_launch(self, process: Process, note: notes.Launched) -> None:
        end = next(iter(notes_of(process, notes.Finished)), None)
        signals = [each.time for each in notes_of(process, notes.Interrupted)]
        since = end.time - thresholds.SIGNAL_GRACE_S * 1e9 if end else 0
        if recent := [time for time in signals if time >= since]:
            self.interruptions[note.id] = recent[-1]
        self.launches.append(
            Launch(
                id=note.id,
                command=note.command,
                hang_after=note.hang_after,
                running=end is None and bool(process.alive),
                returncode=end.returncode if end else None,
                interrupted=bool(recent),
            )
        )
