"""Opening recordings."""

import os
from typing import Any

from stepscope.core._errors import StepscopeError
from stepscope.core._format import encoding as fmt
from stepscope.core._format.manifest import read_manifest
from stepscope.core._logging.loggers import get_logger
from stepscope.core._reading.files import DAMAGED, read_header
from stepscope.core._reading.process import Process


class Recording:
    """One or more directories of one run. `read` makes it."""

    def __init__(self, _directories: list[str]) -> None:
        self.directories = _directories
        """As they were given."""
        self._warnings: dict[str, str] = {}
        files: dict[str, list[str]] = {}
        for directory in dict.fromkeys(_directories):
            self._check(directory)
            for stem, suffix in _list_files(directory):
                files.setdefault(stem, []).append(suffix)
        # A copy of a directory adds no processes.
        stems = {
            os.path.basename(stem): stem for stem in sorted(files, key=lambda s: len(files[s]))
        }
        headers = {stem: self._header(stem, files[stem]) for stem in stems.values()}
        offsets: dict[str, int] = {}
        self.processes: list[Process] = []
        """Every process that wrote something, in the order in which they started."""
        for stem, header in sorted(headers.items(), key=lambda item: item[1].get("unix_ns", 0)):
            # Processes that share a clock share an anchor, which keeps their order exact even if
            # the wall clock was reset between them.
            own = header.get("unix_ns", 0) - header.get("monotonic_ns", 0)
            offset = offsets.setdefault(header.get("system") or stem, own)
            self.processes.append(Process(stem, files[stem], header, offset, self._warn))

    @property
    def warnings(self) -> list[str]:
        """The damage met so far. Each is also logged, once."""
        return list(self._warnings.values())

    @property
    def dropped(self) -> list[str]:
        """A sentence for each loss of events to the cap."""
        losses = [
            f"The cap on events dropped the first {(kept - process.started) / 1e9:.1f} s "
            f"of {process.name} (pid {process.pid})."
            for process in self.processes
            if (kept := process.dropped_before) is not None
        ]
        if swept := sum(note["bytes"] for each in self.processes for note in each.notes("swept")):
            losses.append(f"The cap on events dropped {swept / 2**20:.1f} MiB from ended workers.")
        return losses

    def _check(self, directory: str) -> None:
        if not os.path.isdir(directory):
            cause = "it is a file" if os.path.exists(directory) else "there is no such directory"
            raise StepscopeError(f"{directory} is not a recording: {cause}")
        try:
            _check_version(directory, read_manifest(directory)["stepscope_recording"])
        except (OSError, ValueError) as error:
            if not os.path.isdir(os.path.join(directory, fmt.PROCESSES)):
                raise StepscopeError(
                    f"{directory} is not a recording: it has no readable {fmt.MANIFEST}"
                ) from error
            self._warn(os.path.join(directory, fmt.MANIFEST), DAMAGED)

    def _header(self, stem: str, suffixes: list[str]) -> dict[str, Any]:
        for suffix in suffixes:
            if header := read_header(f"{stem}.{suffix}"):
                _check_version(f"{stem}.{suffix}", header["version"])
                return header
        return {}

    def _warn(self, path: str, damage: str) -> None:
        if path not in self._warnings:
            self._warnings[path] = f"{path} {damage}; what is whole has been read."
            get_logger("core").warning("%s", self._warnings[path])


def _check_version(path: str, version: int) -> None:
    if version > fmt.VERSION:
        raise StepscopeError(
            f"{path} is in recording format {version}, and this Stepscope reads up to "
            f"{fmt.VERSION}: upgrade Stepscope to open it"
        )


def _list_files(directory: str) -> list[tuple[str, str]]:
    found = []
    for folder, _, names in os.walk(os.path.join(directory, fmt.PROCESSES)):
        for name in sorted(names):
            stem, _, suffix = name.partition(".")
            if stem.partition("-")[0].isdecimal():  # Not a file manager's own, like .DS_Store.
                found.append((os.path.join(folder, stem), suffix))
    return found


def read(directory: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Recording:
    """Open a recording, be it live, finished or killed. Give several for nodes that shared none.

    From a damaged file you get what is whole, and a logged warning that names it. A directory
    that is no recording, or is in a newer format, raises `StepscopeError`.
    """
    return Recording([os.fspath(each) for each in (directory, *more)])
