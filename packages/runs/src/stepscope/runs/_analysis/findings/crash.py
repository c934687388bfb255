"""`crash`: which process died first, and of what."""

import re
import signal
from typing import NamedTuple

from stepscope.runs._analysis.findings.hang import timed_out
from stepscope.runs._analysis.model import Finding, Raised, Rank, Rows, Run, Stack, culprit_of
from stepscope.runs._analysis.status import launch_status, rank_status
from stepscope.runs._analysis.wording import at, listed, size, who

_LOST_A_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|remote process exited|Socket closed|Read error"
    r"|DistNetworkError"
)
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|by signal: Killed")
_ITS_OUTPUT = "Its own output should say why."


def first_to_die(run: Run) -> Rank | None:
    """Order comes from what each death looks like before it comes from time, since a launcher ends
    the survivors within moments, and hosts' clocks differ.
    """
    dead = [
        rank
        for rank in run.ranks
        if rank_status(run, rank) in ("failed", "killed") and not rank.notes["nan"]
    ]

    def suspicion(rank: Rank) -> tuple[int, int, int]:
        fate = rank.fate
        if fate.raised:
            kind = 2 if _is_echo(run, rank) else 0
        else:  # With no exit code, it may be the launcher that ended it.
            kind = 1 if fate.returncode is None else 0
        one_host = len({each.host for each in dead}) == 1
        return kind, (fate.died_at or 2**63) if one_host else 0, rank.completed

    first = min(dead, key=suspicion, default=None)
    if first and _is_echo(run, first) and not timed_out(first):
        return _left_quietly(run, first) or first
    return first


def _is_echo(run: Run, rank: Rank) -> bool:
    raised = rank.fate.raised
    lost_a_peer = bool(raised and _LOST_A_PEER.search(raised.message))
    return run.world_size > 1 and (lost_a_peer or timed_out(rank))


def _left_quietly(run: Run, echo: Rank) -> Rank | None:
    """The peer that `echo` lost, if that exited cleanly or was asked to."""
    for rank in sorted(run.ranks, key=lambda rank: rank.fate.died_at or 2**63):
        status, died_at = rank_status(run, rank), rank.fate.died_at
        is_earlier = rank.host == echo.host and died_at and died_at < (echo.fate.died_at or 0)
        if status == "finished" or (status == "interrupted" and is_earlier):
            return rank
    return None


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _headline(raised: Raised) -> str:
    """An exception from a worker or a spawned rank ends with the original."""
    lines = [line.strip() for line in raised.message.splitlines() if line.strip()] or [raised.type]
    quotes = "Traceback (most recent call last)" in raised.message or raised.type == "SyntaxError"
    return (lines[-1] if quotes else lines[0])[:300].rstrip(".")


def _last_stack(rank: Rank) -> Stack | None:
    fate = rank.fate
    if fate.raised or fate.exited:
        return fate.raised.stack if fate.raised else None
    # A signal took it. A lone sample could be from just before.
    has_settled = len(rank.samples) and rank.samples.rows["quiet"][-1] > 0.25
    return fate.fatal_stack or (rank.stack if has_settled else None)


class _Cause(NamedTuple):
    words: str
    advice: str
    evidence: dict[str, object]
    may_be_memory: bool = False


def _exception(run: Run, rank: Rank, raised: Raised) -> _Cause:
    is_memory = bool(_OUT_OF_MEMORY.search(raised.message))
    advice = "The traceback above, or in the job's log, has the rest."
    if is_memory:
        advice = "Use smaller batches or fewer workers, or look for tensors kept between steps."
    elif _is_echo(run, rank):
        advice = "That error means that another rank stopped answering. Look there first."
    evidence: dict[str, object] = {"exception": raised.type, "message": raised.message}
    return _Cause(f"raised {_headline(raised)},", advice, evidence, is_memory)


def _signal(rank: Rank) -> _Cause:
    code = rank.fate.returncode
    name = _signal_name(-code) if code else None
    is_sigkill = name == "SIGKILL" or (code is None and not rank.fate.exited)
    advice = "Look in the job's log for who sent that signal."
    if is_sigkill:
        advice = "The out-of-memory killer does this, and so does a scheduler at a time or memory "
        advice += "limit. Look at dmesg and at the job's log."
    elif rank.fate.fatal_stack:
        advice = "Native code crashed. Check that extensions were built for this torch."
    words = f"was killed by {name}" if name else "died without a word"
    return _Cause(words, advice, {"signal": name}, is_sigkill)


def _cause(run: Run, rank: Rank) -> _Cause:
    code = rank.fate.returncode
    if rank.fate.raised:
        return _exception(run, rank, rank.fate.raised)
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


def _last_reading(memory: Rows) -> str:
    for row in memory[-1:]:
        device = f", and {size(row['device'])} on its device" if row["device"] else ""
        return f" It last held {size(row['host'])}, with {size(row['available'])} free{device}."
    return ""


def of_rank(run: Run, rank: Rank) -> Finding:
    cause, stack, step = _cause(run, rank), _last_stack(rank), rank.completed + 1
    line = culprit_of(stack)
    has_begun = len(rank.steps) or rank.phase != "startup"
    when = f"in step {step} ({rank.phase})" if has_begun else "before any step"
    summary = f"{who(run, rank.rank)} {cause.words} {when}{at(line)}."
    evidence = {"phase": rank.phase, "stack": stack.lines() if stack else [], **cause.evidence}
    if cause.may_be_memory:
        evidence["memory"] = _readings(rank.memory)
        summary += _last_reading(rank.memory)
    later = [r.rank for r in run.ranks if r is not rank and rank_status(run, r) != "finished"]
    if later and not any(other.fate.running for other in run.ranks):
        summary += f" {listed('Rank', later)} ended too."
    return Finding("crash", summary, cause.advice, rank.rank, step, line, evidence=evidence)


def of_command(run: Run) -> Finding | None:
    """The command failed, though none of its ranks is known to have."""
    for launch in run.launches:
        if (code := launch.returncode) and launch_status(launch) in ("failed", "killed"):
            cause = f"exited with code {code}"
            if code < 0:
                cause = f"was killed by {_signal_name(-code)}"
            line = None
            for raised in run.other_failures[-1:]:
                line = next((frame for frame in raised.stack.frames if frame.is_user), None)
                cause += f" after {_headline(raised)}{at(line)}"
            summary = f"The command {cause}."
            return Finding("crash", summary, _ITS_OUTPUT, line=line, evidence={"exit_code": code})
    return None
