"""Which rank failed first, and which failures only echo another rank's."""

import re
import signal

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.collectives import divergence
from stepscope.runs._analysis.model import Rank, Run
from stepscope.runs._analysis.status import rank_status
from stepscope.runs._schema import notes

_LOST_A_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|remote process exited|Socket closed|Read error"
    r"|DistNetworkError"
)
_TIMED_OUT = re.compile(
    "Timed out waiting|timeout caused pair closure"  # gloo gives either.
    "|collective operation timeout"
)


def timed_out(rank: Rank) -> bool:
    """Whether it gave up waiting in a collective."""
    return bool(rank.exit.raised and _TIMED_OUT.search(rank.exit.raised.message))


def died_in_a_collective(run: Run, rank: Rank) -> bool:
    """Whether it was the backend that ended it: on a mismatch, or by its watchdog's abort."""
    found = divergence(run)
    is_aborted = rank.exit.returncode == -signal.SIGABRT
    if found is None or not (is_aborted or is_echo(run, rank)):
        return False
    has_waited = is_aborted and rank in found.waiting and rank.quiet_s > thresholds.STUCK_S
    return bool(found.others) or has_waited


def first_to_die(run: Run) -> Rank | None:
    """Deaths are ordered by their kind first, and only then by their time, since a launcher ends
    the survivors within moments, and hosts' clocks differ.
    """
    dead = [
        rank
        for rank in run.ranks
        if rank_status(run, rank) in ("failed", "killed") and not rank.noted(notes.NanFound)
    ]

    def suspicion(rank: Rank) -> tuple[int, int, int]:
        state = rank.exit
        if state.raised:
            kind = 2 if is_echo(run, rank) else 0
        else:  # With no exit code, it may be the launcher that ended it.
            kind = 1 if state.returncode is None else 0
        one_host = len({each.host for each in dead}) == 1
        return kind, (state.died_at or 2**63) if one_host else 0, rank.completed

    first = min(dead, key=suspicion, default=None)
    if first and is_echo(run, first) and not timed_out(first):
        return _peer_that_left(run, first) or first
    return first


def is_echo(run: Run, rank: Rank) -> bool:
    """Whether its exception only says that another rank stopped answering."""
    raised = rank.exit.raised
    lost_a_peer = bool(raised and _LOST_A_PEER.search(raised.message))
    return run.world_size > 1 and (lost_a_peer or timed_out(rank))


def _peer_that_left(run: Run, echo: Rank) -> Rank | None:
    """The peer that `echo` lost, if that exited cleanly or was asked to."""
    for rank in sorted(run.ranks, key=lambda rank: rank.exit.died_at or 2**63):
        status, died_at = rank_status(run, rank), rank.exit.died_at
        is_earlier = rank.host == echo.host and died_at and died_at < (echo.exit.died_at or 0)
        if status == "finished" or (status == "interrupted" and is_earlier):
            return rank
    return None
