"""Where a rank last made progress, and how long it is known to have gone without any."""

import os
from typing import NamedTuple

from stepscope.core import Process
from stepscope.runs._analysis import dumps
from stepscope.runs._analysis.model import Fate, Samples, Stack
from stepscope.runs._analysis.supervisors import Witnesses
from stepscope.runs._schema import PHASES, STARTUP

_HEARTBEAT_NS = 10**9  # A sampler that is this late is not getting the GIL.
_SIGNAL_DELAY_NS = 3 * 10**8  # The supervisor notes a signal a little after the script gets it.
_RECENT_SAMPLES = 20


class Rest(NamedTuple):
    phase: str
    quiet_s: float
    last_seen: int
    stack: Stack | None
    holds_gil: bool


def _has_lost_its_sampler(process: Process) -> bool:
    threads = [f"/proc/{process.pid}/task/{note['thread']}" for note in process.notes("sampler")]
    return bool(process.alive and threads and not os.path.exists(threads[-1]))


def _usual_stack(samples: Samples, since: int) -> Stack | None:
    rows = samples.rows[-_RECENT_SAMPLES:]
    counts = Samples(rows[rows["time"] >= since], samples.stacks).counts()
    return max(counts, key=lambda item: item[1])[0] if counts else None


def with_stuck_worker(rest: Rest, workers: Samples) -> Rest:
    """A rank that waits for a batch is stuck where its worker is."""
    stuck = _usual_stack(workers, rest.last_seen - _HEARTBEAT_NS)
    if rest.stack is None or stuck is None:
        return rest
    return rest._replace(stack=Stack(stuck.frames + rest.stack.frames, rest.stack.flags))


def find_rest(
    process: Process, fate: Fate, seen: Witnesses, samples: Samples, last_step: int, now: int
) -> Rest:
    """Times are on the process's own monotonic clock."""
    interrupted = seen.interruptions.get(process.notes("watch")[0]["launch"], 0)
    as_interrupted = interrupted > last_step and not fate.running
    if as_interrupted:  # Cleaning up after Ctrl-C is no progress, and must not hide a hang.
        samples = samples.where(samples.rows["time"] < interrupted - _SIGNAL_DELAY_NS)
    rows = samples.rows[-_RECENT_SAMPLES:]

    heartbeat = progress = max(last_step, process.started - process.clock_offset)
    phase = PHASES[rows["phase"][-1] if len(rows) else STARTUP]
    if len(rows):
        heartbeat = max(heartbeat, int(rows["time"][-1]))
        progress = max(progress, int(rows["time"][-1]) - int(rows["quiet"][-1] * 1e9))
    if fate.exited and not as_interrupted:
        phase = process.notes("exit")[0]["phase"]
    elif not fate.exited and (latest := process.last_phase()):
        start = latest.start - process.clock_offset
        if not as_interrupted or start < interrupted - _SIGNAL_DELAY_NS:
            phase, progress = latest.label.name, max(progress, start)

    announced = seen.hangs.get((process.host, process.pid), 0)
    if fate.running and process.alive:
        last_seen = now
    elif fate.exited or as_interrupted:
        last_seen = max(heartbeat, announced)
    else:
        last_seen = max(heartbeat, announced, fate.died_at or 0)

    if process.notes("stopped") or _has_lost_its_sampler(process):
        last_seen = progress  # It may be training well, unseen.
    is_silent = last_seen - max(heartbeat, progress) > _HEARTBEAT_NS
    stack = dumps.requested_stack(process) if is_silent else _usual_stack(samples, progress - 10**6)
    if fate.raised:
        phase = fate.raised.phase
    return Rest(
        phase, max(last_seen - progress, 0) / 1e9, last_seen, stack, is_silent and bool(stack)
    )
