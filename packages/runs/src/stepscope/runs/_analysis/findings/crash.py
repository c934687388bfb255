"""`crash`: which process died first, and of what."""

import re
import signal
from collections.abc import Iterator
from typing import NamedTuple

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.failures import died_in_a_collective, first_to_die, is_echo
from stepscope.runs._analysis.model import (
    DeadWorker,
    Failure,
    Finding,
    Rank,
    Rows,
    Run,
    Stack,
    culprit_of,
)
from stepscope.runs._analysis.status import launch_status, rank_status, run_status
from stepscope.runs._analysis.wording import at, headline, listed, named, size, who

_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|by signal: Killed")
_DEVICE_FAULT = re.compile(r"device-side assert|illegal memory access")
_ITS_OUTPUT = "Its own output should say why."


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _last_stack(rank: Rank) -> Stack | None:
    state = rank.exit
    if rank.dead_worker and rank.dead_worker.stack:
        return rank.dead_worker.stack
    if state.raised or state.exited:
        return state.raised.stack if state.raised else state.exit_stack
    # It was killed by a signal. A single sample could be from a moment before.
    has_settled = len(rank.samples) and rank.samples.rows["quiet"][-1] > thresholds.CRASH_SETTLED_S
    return state.fatal_stack or (rank.stack if has_settled else None)


class _Cause(NamedTuple):
    """How a rank ended: the words that follow its name, the advice, and the evidence."""

    words: str
    advice: str
    evidence: dict[str, object]
    may_be_memory: bool = False
    remark: str = ""
    """A sentence for the end of the summary."""


def _device_fault(run: Run, fault: str, evidence: dict[str, object]) -> _Cause:
    typed = run.launches[0].command if run.launches else "SCRIPT"
    command = f"CUDA_LAUNCH_BLOCKING=1 stepscope run {typed}"
    return _Cause(
        f"failed with {'an' if fault[0] in 'aeiou' else 'a'} {fault}, noticed",
        "The usual cause is an index or a class label that is out of range. To find the line that "
        f"caused it, run: {command}",
        evidence | {"command": command},
        remark=" The device runs behind the host, so the cause may be in an earlier line or step.",
    )


def _worker(worker: DeadWorker, raised: Failure, evidence: dict[str, object]) -> _Cause:
    """Its parent's exception is only the echo."""
    evidence = evidence | {"worker_pid": worker.pid}
    if worker.signal:
        name = _signal_name(worker.signal)
        advice = "Native code crashed there. Run with num_workers=0 to find the sample."
        return _Cause(f"lost a DataLoader worker to {name}", advice, evidence | {"signal": name})
    was_killed = "by signal: Killed" in raised.message
    return _Cause(
        f"lost a DataLoader worker{' to SIGKILL' * was_killed}",
        "The out-of-memory killer does this. Look at dmesg, and at the worker's own output.",
        evidence,
        may_be_memory=True,
        remark=" That line is where the worker was last seen." * bool(worker.stack),
    )


def _exception(run: Run, rank: Rank, raised: Failure) -> _Cause:
    is_memory = bool(_OUT_OF_MEMORY.search(raised.message))
    advice = "The traceback above, or in the job's log, has the rest."
    if is_memory:
        advice = "Use smaller batches or fewer workers, or look for tensors kept between steps."
    elif is_echo(run, rank):
        advice = "That error means that another rank stopped answering. Look there first."
    evidence: dict[str, object] = {"exception": raised.type, "message": raised.message}
    if rank.dead_worker:
        return _worker(rank.dead_worker, raised, evidence)
    if unused := raised.unused_parameters:
        return _Cause(
            f"gave {named(unused)} no gradient in the step before, so DDP raised an error",
            "Use every parameter in every step, or give DistributedDataParallel "
            "find_unused_parameters=True.",
            evidence | {"unused_parameters": list(unused)},
        )
    if fault := _DEVICE_FAULT.search(raised.message):
        return _device_fault(run, fault[0], evidence)
    return _Cause(f"raised {headline(raised.message)},", advice, evidence, is_memory)


def _signal(rank: Rank) -> _Cause:
    code = rank.exit.returncode
    name = _signal_name(-code) if code else None
    is_sigkill = name == "SIGKILL" or (code is None and not rank.exit.exited)
    advice = "Look in the job's log for who sent that signal."
    if is_sigkill:
        advice = "The out-of-memory killer does this, and so does a scheduler at a time or memory "
        advice += "limit. Look at dmesg and at the job's log."
    elif rank.exit.fatal_stack:
        advice = "Native code crashed. Check that extensions were built for this torch."
    words = f"was killed by {name}" if name else "exited with no error message"
    return _Cause(words, advice, {"signal": name}, is_sigkill)


def _cause(run: Run, rank: Rank) -> _Cause:
    code = rank.exit.returncode
    if rank.exit.raised:
        return _exception(run, rank, rank.exit.raised)
    if rank_status(run, rank) == "finished":
        advice = "Give every rank the same number of batches, and have them all stop together."
        return _Cause("left the job early, with no error,", advice, {})
    if code is not None and code > 0:
        return _Cause(f"exited with code {code}", _ITS_OUTPUT, {"exit_code": code})
    return _signal(rank)


def _readings(memory: Rows) -> list[dict[str, int]]:
    return [
        {"step": int(row["step"])}
        | {f"{name}_bytes": int(row[name]) for name in ("host", "available", "device")}
        for row in memory[-5:]
    ]


def _last_reading(subject: str, memory: Rows) -> str:
    for row in memory[-1:]:
        host = f"{size(row['host'])} on the host, which had {size(row['available'])} free"
        device = f", and {size(row['device'])} on its device" if row["device"] else ""
        return f" {subject} last held {host}{device}."
    return ""


def _of_rank(run: Run, rank: Rank) -> Finding:
    cause, stack, step = _cause(run, rank), _last_stack(rank), rank.completed + 1
    line = culprit_of(stack)
    has_begun = len(rank.steps) or rank.phase != "startup"
    when = f"in step {step} ({rank.phase})" if has_begun else "before any step"
    summary = f"{who(run, rank.rank)} {cause.words} {when}{at(line)}.{cause.remark}"
    evidence = {"phase": rank.phase, "stack": stack.lines() if stack else [], **cause.evidence}
    if cause.may_be_memory:
        holder = rank.dead_worker or rank
        evidence["memory"] = _readings(holder.memory)
        summary += _last_reading("It" if holder is rank else "The worker", holder.memory)
    later = [r.rank for r in run.ranks if r is not rank and rank_status(run, r) != "finished"]
    if later and not any(other.exit.running for other in run.ranks):
        summary += f" {listed('Rank', later)} ended too."
    return Finding("crash", summary, cause.advice, rank.rank, step, line, evidence=evidence)


def _of_command(run: Run) -> Finding | None:
    """The command failed, though none of its ranks is known to have."""
    for launch in run.launches:
        if (code := launch.returncode) and launch_status(launch) in ("failed", "killed"):
            cause = f"exited with code {code}"
            if code < 0:
                cause = f"was killed by {_signal_name(-code)}"
            line = None
            for raised in run.other_failures[-1:]:
                line = next((frame for frame in raised.stack.frames if frame.is_user), None)
                cause += f" after {headline(raised.message)}{at(line)}"
            summary = f"The command {cause}."
            return Finding("crash", summary, _ITS_OUTPUT, line=line, evidence={"exit_code": code})
    return None


def find(run: Run) -> Iterator[Finding]:
    if run.found_nan:  # The search ended the run on purpose.
        return
    if dead := first_to_die(run):
        if not died_in_a_collective(run, dead):  # That is a hang, however it ended.
            yield _of_rank(run, dead)
    elif run_status(run, None) in ("failed", "killed") and (failure := _of_command(run)):
        yield failure


DETECTOR = Detector("crash", find, is_fatal=True)
