"""Keeping the latest collectives that this rank entered, where they outlive an abort or a kill."""

import itertools
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

from stepscope.core.plugin import Journal, is_user_file
from stepscope.runs._capture.sampling.stacks import summarize_calls
from stepscope.runs._schema import collectives as layout
from stepscope.runs._schema import notes


def _users_line(frame: FrameType | None) -> tuple[str, int, str] | None:
    while frame is not None:
        code = frame.f_code
        # Compiled code has a generated file.
        if is_user_file(code.co_filename) and "torchinductor" not in code.co_filename:
            return code.co_filename, frame.f_lineno, code.co_name
        frame = frame.f_back
    return None


class CollectiveLog:
    """Numbers each group's collectives from 1, as they are entered. Any thread may enter one."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._ring: mmap.mmap | None = None
        self._is_mapped, self._is_saved = False, True
        self._slots, self._site_ids = itertools.cycle(range(layout.CAPACITY)), itertools.count(1)
        self._numbers: dict[str, Iterator[int]] = {}
        self._sites: dict[tuple[object, ...], int] = {}

    def entered(
        self,
        operation: str,
        group: str,
        members: Callable[[], Sequence[int]],
        dtype: str,
        elements: int,
        training_thread: int,
    ) -> None:
        """Autograd's own threads have no line of the user's, so they get the training thread's."""
        if self._ring is None:
            self._ring, path = self._journal.map(layout.SUFFIX, layout.BUFFER_SIZE)
            self._is_mapped = path is not None
        if group not in self._numbers:
            self._numbers[group] = itertools.count(1)
            notes.write(self._journal, notes.GroupMembers(group, members()))
        line = _users_line(sys._getframe()) or _users_line(
            sys._current_frames().get(training_thread)
        )
        site = self._sites.get(key := (operation, group, dtype, line))
        if site is None:
            site = self._sites[key] = next(self._site_ids)
            frames = summarize_calls([line] if line else [])[0]
            notes.write(self._journal, notes.CollectiveSite(site, operation, group, dtype, frames))
        offset = next(self._slots) * layout.SLOT.size
        layout.SLOT.pack_into(self._ring, offset, next(self._numbers[group]), elements, site)
        self._is_saved = self._is_mapped

    def save(self) -> None:
        """Write the ring as a note, unless it is a file already."""
        if not self._is_saved and self._ring is not None:
            self._is_saved = True
            slots = [slot for slot in layout.SLOT.iter_unpack(self._ring) if slot[0]]
            notes.write(self._journal, notes.LatestCollectives(slots))
