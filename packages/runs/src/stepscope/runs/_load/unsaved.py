"""The steps that a process had made, but not yet written, when it was killed or got stuck.

They are still in its mapped buffer of boundaries, and the same segmenter runs over those here.
"""

import itertools
from pathlib import Path
from typing import NamedTuple

from stepscope.core import Process
from stepscope.runs._analysis.model import Rows
from stepscope.runs._capture.steps.rows import Row, outside_row, step_row
from stepscope.runs._capture.steps.segmenter import Segmenter
from stepscope.runs._schema import boundaries as layout
from stepscope.runs._schema.boundaries import Boundary

_STEPS_OF_HISTORY = 4  # From these, the segmenter learns the shape of the loop.


class Buffer(NamedTuple):
    """What a buffer holds, and whether that goes back to the process's first boundary."""

    boundaries: list[Boundary]
    is_complete: bool


class Unsaved(NamedTuple):
    """Rows to add to the tables, and the phase that the process was last in, with its start."""

    steps: list[Row]
    outside: list[Row]
    phase: int
    since: int


def read_buffer(process: Process) -> Buffer | None:
    """None if everything is saved. Read this before the tables, which a live process adds to."""
    path = process.path(layout.SUFFIX)
    try:
        content = memoryview(Path(path).read_bytes() if path else b"")
    except FileNotFoundError:  # The process has just finished.
        return None
    if len(content) != layout.BUFFER_SIZE:
        return None
    words = content.cast("q")
    appended = words[layout.APPENDED]
    if appended <= words[layout.SAVED]:
        return None
    slots = list(layout.SLOT.iter_unpack(layout.slots_between(content, 0, appended)))
    # A live writer may have replaced the oldest during the read. There is no checksum, so damage
    # is known in the same way: only the newest unbroken stretch counts.
    sound = list(itertools.takewhile(_is_in_order, itertools.pairwise(reversed(slots))))
    kept = [slot for slot in slots[-len(sound) - 1 :] if slot[0] in layout.KINDS]
    return Buffer(kept, len(kept) == appended) if kept else None


def _is_in_order(pair: tuple[Boundary, Boundary]) -> bool:
    later, earlier = pair
    is_untimed = layout.RELEASED in (earlier[0], later[0])  # Any thread appends these.
    return earlier[0] in layout.KINDS and (is_untimed or earlier[2] <= later[2])


def segment(buffer: Buffer, saved: Rows) -> Unsaved:
    """`saved` is the table of steps as the process wrote it, with one row for each."""
    boundaries, first = buffer.boundaries, buffer.boundaries[0][2]
    anchors = [row for row in saved[-_STEPS_OF_HISTORY:] if row["end"] >= first]
    if buffer.is_complete:
        segmenter = Segmenter(first)
    elif anchors:
        since = int(anchors[0]["end"])
        updates = (
            key for kind, key, at, _ in boundaries if kind == layout.END_UPDATE and at <= since
        )
        segmenter = Segmenter(since, int(anchors[0]["step"]), updates)
        boundaries = [each for each in boundaries if each[2] > since]
    else:  # The step in progress began before the oldest boundary, so only its phase can be had.
        segmenter = Segmenter(first, int(saved["step"][-1]) if len(saved) else 0)
    segmenter.feed(boundaries)

    last_number, last_end = (saved["step"][-1], saved["end"][-1]) if len(saved) else (0, 0)
    steps = [step for step in segmenter.steps if step[0] >= last_number and step[1] > last_end]
    if not (buffer.is_complete or anchors):
        steps = []
    outside = [row for step in steps if (row := outside_row(step[0], step[2]))]
    intervals = segmenter.intervals
    return Unsaved(list(map(step_row, steps)), outside, intervals.phase, intervals.since)
