"""Choosing the ranks among a recording's processes."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from stepscope.core import Process
from stepscope.runs._load.notes import has_note
from stepscope.runs._schema.notes import JoinedGroup, Setup


class Attempt(NamedTuple):
    """The last attempt's ranks, its number, and how many other processes also trained."""

    ranks: list[Process]
    number: int
    other_trainers: int


def _trains(process: Process) -> bool:
    return bool(process.path("steps.rows")) or has_note(process, JoinedGroup, Setup)


def choose_ranks(watched: Sequence[Process]) -> Attempt:
    parents = {(process.host, process.parent_pid) for process in watched}
    candidates = [p for p in watched if _trains(p) or (p.host, p.pid) not in parents]
    if not candidates:
        return Attempt([], 1, 0)
    by_rank = collections.defaultdict(list)
    for process in candidates:
        by_rank[process.rank].append(process)

    def recency(process: Process) -> tuple[bool, int, int]:
        return process.world_size > 1 or _trains(process), process.attempt, process.started

    world_size = max(candidates, key=recency).world_size  # An elastic job may have shrunk.
    chosen = [max(by_rank[rank], key=recency) for rank in sorted(by_rank)]
    chosen = [process for process in chosen if process.rank < world_size or world_size == 1]
    # torchrun does not count a restart that another node's failure caused.
    starts = collections.Counter(
        (p.host, p.parent_pid, p.rank) for p in candidates if p.world_size > 1
    )
    attempt = max(*(process.attempt for process in chosen), *starts.values(), 1)
    trainers = sum(map(_trains, candidates)) - sum(map(_trains, chosen))
    return Attempt(chosen, attempt, trainers if attempt == 1 else 0)
