"""What the page shows besides the report: the latest warnings, and the findings' pictures."""

import collections
import logging
from collections.abc import Iterable
from pathlib import Path

from stepscope.core import Log, Recording
from stepscope.runs._analysis.model import Attachments

_MOST_LOG_LINES = 50
_MOST_PROCESSES = 64
_LONGEST_LOG_LINE = 2000


def load_attachments(recording: Recording, pictures: Iterable[str]) -> Attachments:
    """`pictures` are names of files in the recording."""
    lines = collections.deque[tuple[str, str, str]](maxlen=_MOST_LOG_LINES)
    for process in recording.processes[:_MOST_PROCESSES]:
        for line in process.events(Log):
            if line.level >= logging.WARNING:
                lines.append((process.name, line.label.name, line.message[:_LONGEST_LOG_LINE]))
    paths = [Path(folder, Path(name).name) for name in pictures for folder in recording.directories]
    return Attachments(list(lines), {p.name: p.read_bytes() for p in paths if p.is_file()})
