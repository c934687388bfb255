"""What the supervisors of a run saw, and the launchers below them."""

from typing import Any

from stepscope.core import Process, Recording
from stepscope.runs._analysis import thresholds
from stepscope.runs._analysis.model import Launch

Key = tuple[str, int]  # a host and a pid


class Witnesses:
    """Times are on the monotonic clock of the host in question."""

    def __init__(self, recording: Recording) -> None:
        processes = recording.processes
        self.launches: list[Launch] = []
        self.returncodes: dict[Key, int] = {}
        self.deaths: dict[Key, int] = {}
        self.hangs: dict[Key, int] = {}
        self.interruptions: dict[str, int] = {}  # By launch.
        for process in processes:
            for note in process.notes("launch"):
                self._add_launch(process, note)
            for note in process.notes("died"):
                self.deaths[process.host, note["pid"]] = note["time"]
                if note["returncode"] is not None:
                    self.returncodes[process.host, note["pid"]] = note["returncode"]
            for note in process.notes("hang"):
                self.hangs |= {(process.host, pid): note["time"] for pid in note["pids"]}
        for process in processes:
            for note in process.notes("exception"):
                for pid, code in note["children"].items():
                    self.returncodes.setdefault((process.host, int(pid)), code)

        self._warnings = recording.warnings

    def has_gaps(self, process: Process, launch: str | None) -> bool:
        """Whether the note of a clean exit could have been lost."""
        lost_launch = launch is not None and all(each.id != launch for each in self.launches)
        notes = str(process.path("notes"))
        damaged = any(warning.startswith(notes) for warning in self._warnings)
        return lost_launch or damaged or bool(process.notes("stopped"))

    def _add_launch(self, process: Process, note: dict[str, Any]) -> None:
        end = next(iter(process.notes("finished")), None)
        signals = [each["time"] for each in process.notes("signal")]
        since = end["time"] - thresholds.SIGNAL_GRACE_S * 1e9 if end else 0
        if recent := [time for time in signals if time >= since]:
            self.interruptions[note["id"]] = recent[-1]
        self.launches.append(
            Launch(
                id=note["id"],
                command=note["command"],
                hang_after=note["hang_after"],
                running=end is None and bool(process.alive),
                returncode=end["returncode"] if end else None,
                interrupted=bool(recent),
            )
        )
