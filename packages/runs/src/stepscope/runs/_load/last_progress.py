"""Where a rank last made progress, and how long it is known to have gone without any."""

import os
from typing import NamedTuple

from stepscope.core import Process
from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import ExitState, Samples, Stack
from stepscope.runs._load import dumps
from stepscope.runs._load.notes import has_note, notes_of, watching
from stepscope.runs._load.supervisor_log import SupervisorLog
from stepscope.runs._load.unsaved import Unsaved
from stepscope.runs._schema.notes import Exited, Lost, SamplerStarted, Stopped
from stepscope.runs._schema.phases import PHASES, STARTUP

_ROUNDING_NS = 10**6  # A sample's time since the last progress is a 32-bit float.


class LastProgress(NamedTuple):
    """The phase that a rank is in, the seconds since its last progress, and its stack since."""

    phase: str
    quiet_s: float
    last_seen: int
    stack: Stack | None
    holds_gil: bool


def _has_lost_its_sampler(process: Process) -> bool:
    if has_note(process, Stopped) or any(n.name == "stacks" for n in notes_of(process, Lost)):
        return True
    threads = [f"/proc/{process.pid}/task/{n.thread}" for n in notes_of(process, SamplerStarted)]
    return bool(process.alive and threads and not os.path.exists(threads[-1]))


def _usual_stack(samples: Samples, since: float) -> Stack | None:
    rows = samples.rows[-thresholds.STUCK_SAMPLES :]
    counts = Samples(rows[rows["time"] >= since], samples.stacks).counts()
    return max(counts, key=lambda item: item[1])[0] if counts else None


def _latest_phase(process: Process, unsaved: Unsaved | None) -> tuple[str, int] | None:
    """Its name and its start."""
    if unsaved:
        return PHASES[unsaved.phase], unsaved.since
    latest = process.last_phase()
    return latest and (latest.label.name, latest.start - process.clock_offset)


def with_stuck_worker(progress: LastProgress, workers: Samples) -> LastProgress:
    """A rank that waits for a batch is stuck where its worker is."""
    stuck = _usual_stack(workers, progress.last_seen - thresholds.STUCK_S * 1e9)
    if progress.stack is None or stuck is None:
        return progress
    frames = stuck.frames + progress.stack.frames
    return progress._replace(stack=Stack(frames, progress.stack.flags))


def last_progress_of(
    process: Process,
    state: ExitState,
    log: SupervisorLog,
    samples: Samples,
    unsaved: Unsaved | None,
    last_step: int,
    now: int,
) -> LastProgress:
    """Times are on the process's own monotonic clock."""
    interrupted = log.interruptions.get(watching(process).launch or "", 0)
    was_interrupted = interrupted > last_step and not state.running
    before_signal = interrupted - thresholds.SIGNAL_DELAY_S * 1e9
    if was_interrupted:  # Cleaning up after Ctrl-C is no progress, and must not hide a hang.
        samples = samples.where(samples.rows["time"] < before_signal)

    heartbeat = progress = max(last_step, process.started - process.clock_offset)
    phase = PHASES[STARTUP]
    for row in samples.rows[-1:]:
        phase, heartbeat = PHASES[row["phase"]], max(heartbeat, int(row["time"]))
        progress = max(progress, int(row["time"]) - int(row["quiet"] * 1e9))
    if state.exited:
        phase = phase if was_interrupted else notes_of(process, Exited)[0].phase
    elif (latest := _latest_phase(process, unsaved)) and (
        not was_interrupted or latest[1] < before_signal
    ):
        phase, progress = latest[0], max(progress, latest[1])

    announced = log.hangs.get((process.host, process.pid), 0)
    if _has_lost_its_sampler(process):
        last_seen = progress  # It may be training well, unseen.
    elif state.running and process.alive:
        last_seen = now
    elif state.exited or was_interrupted:
        last_seen = max(heartbeat, announced)
    else:
        last_seen = max(heartbeat, announced, state.died_at or 0)

    is_silent = last_seen - max(heartbeat, progress) > thresholds.STUCK_S * 1e9
    if is_silent:
        stack = dumps.requested_stack(process)
    else:
        stack = _usual_stack(samples, progress - _ROUNDING_NS)
    return LastProgress(
        phase=state.raised.phase if state.raised else phase,
        quiet_s=max(last_seen - progress, 0) / 1e9,
        last_seen=last_seen,
        stack=stack,
        holds_gil=is_silent and bool(stack),
    )
