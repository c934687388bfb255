"""`crash`: which process died first, and of what."""

import re
import signal

from stepscope.runs._analysis.findings.hang import timed_out
from stepscope.runs._analysis.model import Finding, Raised, Rank, Run, Stack, culprit_of
from stepscope.runs._analysis.status import launch_status, rank_status
from stepscope.runs._analysis.wording import at, listed, size, who

_LOST_A_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|Timed out waiting|collective operation timeout"
    r"|remote process exited|Socket closed|Read error|DistNetworkError"
)
_OUT_OF_MEMORY = re.compile(r"MemoryError|out of memory|can't allocate memory|by signal: Killed")
_ADVICE_ON_MEMORY = "Use smaller batches or fewer workers, or look for tensors kept between steps."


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
    return bool(raised and run.world_size > 1 and _LOST_A_PEER.search(raised.message))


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


def _settled_stack(rank: Rank) -> Stack | None:
    """Where a rank was when a signal took it. A lone sample could be from just before."""
    has_settled = len(rank.samples) and rank.samples.rows["quiet"][-1] > 0.25
    return rank.fate.fatal_stack or (rank.stack if has_settled else None)


def of_rank(run: Run, rank: Rank) -> Finding:
    raised, code = rank.fate.raised, rank.fate.returncode
    stack = raised.stack if raised else None if rank.fate.exited else _settled_stack(rank)
    line, step = culprit_of(stack), rank.completed + 1
    evidence: dict[str, object] = {"phase": rank.phase, "stack": stack.lines() if stack else []}
    advice = "The traceback above, or in the job's log, has the rest."
    if raised:
        cause = f"raised {_headline(raised)}"
        evidence |= {"exception": raised.type, "message": raised.message}
        if _is_echo(run, rank):
            advice = "That error means that another rank stopped answering. Look there first."
    elif rank_status(run, rank) == "finished":
        cause = "left the job early, with no error,"
        advice = "Give every rank the same number of batches, and have them all stop together."
    elif code is not None and code > 0:
        cause, advice = f"exited with code {code}", "Its own output should say why."
        evidence["exit_code"] = code
    else:
        evidence["signal"] = _signal_name(-code) if code else None
        cause = f"was killed by {evidence['signal']}" if code else "died without a word"
        advice = "Look in the job's log for who sent that signal."
        if rank.fate.fatal_stack:
            advice = "Native code crashed. Check that extensions were built for this torch."
    where = f"in step {step} ({rank.phase})" if len(rank.steps) or rank.phase != "startup" else ""
    summary = (
        f"{who(run, rank.rank)} {cause}{',' * bool(raised)} {where or 'before any step'}{at(line)}."
    )

    is_sigkill = code == -9 or (code is None and not raised and not rank.fate.exited)
    if is_sigkill or (raised and _OUT_OF_MEMORY.search(raised.message)):
        advice = _ADVICE_ON_MEMORY
        if is_sigkill:
            advice = "The out-of-memory killer does this, and so does a scheduler at a time or "
            advice += "memory limit. Look at dmesg and at the job's log."
        evidence["memory"] = [
            {"step": int(row["step"])}
            | {f"{n}_bytes": int(row[n]) for n in ("host", "available", "device")}
            for row in rank.memory[-5:]
        ]
        for row in rank.memory[-1:]:
            device = f", and {size(row['device'])} on its device" if row["device"] else ""
            summary += (
                f" It last held {size(row['host'])}, with {size(row['available'])} free{device}."
            )
    later = [r.rank for r in run.ranks if r is not rank and rank_status(run, r) != "finished"]
    if later and not any(other.fate.running for other in run.ranks):
        summary += f" {listed('Rank', later)} ended too."
    return Finding("crash", summary, advice, rank.rank, step, line, evidence=evidence)


def of_command(run: Run) -> Finding | None:
    """The command failed, though none of its ranks is known to have."""
    for launch in run.launches:
        if launch.returncode and launch_status(launch) in ("failed", "killed"):
            code = launch.returncode
            cause = (
                f"exited with code {code}" if code > 0 else f"was killed by {_signal_name(-code)}"
            )
            line = None
            for raised in run.other_failures[-1:]:
                line = raised.stack.culprit if any(f.is_user for f in raised.stack.frames) else None
                cause += f" after {_headline(raised)}{at(line)}"
            return Finding(
                "crash",
                f"The command {cause}.",
                "Its own output should say why.",
                line=line,
                evidence={"exit_code": code},
            )
    return None
