"""What a rank's loader workers recorded of their own failures."""

import re
from collections.abc import Sequence

from stepscope.core import Process
from stepscope.runs._analysis.model import DeadWorker, Failure
from stepscope.runs._load import dumps, tables
from stepscope.runs._load.notes import has_note, notes_of
from stepscope.runs._schema.notes import Lost, Watching

_DEAD_WORKER = re.compile(r"DataLoader worker \(pid(?:\(s\))? (\d+)")


def dead_worker(
    rank: Process, raised: Failure | None, workers: Sequence[Process]
) -> DeadWorker | None:
    named = _DEAD_WORKER.search(raised.message) if raised else None
    for worker in reversed(workers):
        if named and worker.pid == int(named[1]):
            sampled = [stack for stack, _ in tables.samples_of([worker], rank, last=1).counts()]
            signal, stack = dumps.fatal_signal(worker, rank) or (None, next(iter(sampled), None))
            return DeadWorker(worker.pid, signal, stack, tables.rows(worker, "memory"))
    return None


def losses_of(workers: Sequence[Process]) -> list[Lost]:
    """For their rank, a loss of their stacks is a loss of the workers."""
    return [
        lost._replace(name="workers")
        for worker in workers
        for lost in notes_of(worker, Lost)
        if lost.name in ("workers", "stacks") and not has_note(worker, Watching)
    ]
