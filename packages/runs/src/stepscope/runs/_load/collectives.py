"""The collectives that a process entered last."""

import collections
from pathlib import Path

from stepscope.core import Process
from stepscope.runs._analysis.model import Collective, GroupProgress
from stepscope.runs._load.notes import notes_of
from stepscope.runs._load.tables import stack_from
from stepscope.runs._schema import collectives as layout
from stepscope.runs._schema.notes import CollectiveSite, GroupMembers, LatestCollectives


def groups_of(process: Process) -> dict[str, GroupProgress]:
    path = process.path(layout.SUFFIX)
    content = Path(path).read_bytes() if path else b""
    saved = [slot for note in notes_of(process, LatestCollectives)[-1:] for slot in note.slots]
    slots = layout.SLOT.iter_unpack(content) if len(content) == layout.BUFFER_SIZE else saved
    sites = {
        site.id: (site.group, site.operation, site.dtype, stack_from(process, site.frames).culprit)
        for site in notes_of(process, CollectiveSite)
    }
    entered = collections.defaultdict(list)
    for number, elements, site in sorted(map(tuple, slots)):
        if site in sites:
            group, operation, dtype, line = sites[site]
            entered[group].append(Collective(number, operation, dtype, elements, line))
    return {
        note.group: GroupProgress(note.ranks, entered[note.group])
        for note in notes_of(process, GroupMembers)
    }
