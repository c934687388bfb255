"""One word for how each rank, and the run, stands."""

import signal

from stepscope.runs._analysis.model import Launch, Rank, Run

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, 1)  # 1 is SIGHUP, which Windows has no name for.


def _from_returncode(code: int) -> str:
    if code < 0:
        return "interrupted" if -code in _INTERRUPTIONS else "killed"
    return "failed" if code else "finished"


def launch_of(run: Run, rank: Rank) -> Launch | None:
    return next((launch for launch in run.launches if launch.id == rank.launch), None)


def rank_status(run: Run, rank: Rank) -> str:
    fate, launch = rank.fate, launch_of(run, rank)
    if fate.raised and fate.raised.type == "KeyboardInterrupt":
        return "interrupted"
    if fate.running and not fate.raised:
        return "running"
    failed_to_save = fate.raised and fate.raised.phase == "checkpoint"
    if launch and launch.interrupted and not fate.fatal_stack and not failed_to_save:
        return "interrupted"
    if fate.raised or rank.notes["nan"]:
        return "failed"
    if fate.returncode is not None:
        return _from_returncode(fate.returncode)
    if fate.exited or (launch and launch.returncode == 0):
        return "finished"
    return "killed" if fate.known_dead else "unknown"


def launch_status(launch: Launch) -> str:
    if launch.running:
        return "running"
    if launch.interrupted:
        return "interrupted"
    return "unknown" if launch.returncode is None else _from_returncode(launch.returncode)


def run_status(run: Run, first_to_die: Rank | None) -> str:
    launches = {launch_status(launch) for launch in run.launches}
    ranks = {rank_status(run, rank) for rank in run.ranks}
    if "running" in launches | ranks:
        return "running"
    if first_to_die:
        return "killed" if rank_status(run, first_to_die) == "killed" else "failed"
    if ranks:
        launches.discard("unknown")  # The ranks' own word is better than none.
    worst_first = ("interrupted", "killed", "failed", "unknown", "finished")
    return next((status for status in worst_first if status in launches | ranks), "unknown")
