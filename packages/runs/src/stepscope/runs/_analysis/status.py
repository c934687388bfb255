"""One word for how each rank, and the run, stands."""

import signal

from stepscope.runs._analysis.model import Launch, Rank, Run
from stepscope.runs._schema import notes

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, 1)  # 1 is SIGHUP, which Windows has no name for.


def _from_returncode(code: int) -> str:
    if code < 0:
        return "interrupted" if -code in _INTERRUPTIONS else "killed"
    return "failed" if code else "finished"


def launch_of(run: Run, rank: Rank) -> Launch | None:
    return next((launch for launch in run.launches if launch.id == rank.launch), None)


def rank_status(run: Run, rank: Rank) -> str:
    state, launch = rank.exit, launch_of(run, rank)
    if state.raised and state.raised.type == "KeyboardInterrupt":
        return "interrupted"
    if state.running and not state.raised:
        return "running"
    failed_to_save = state.raised and state.raised.phase == "checkpoint"
    if launch and launch.interrupted and not state.fatal_stack and not failed_to_save:
        return "interrupted"
    if state.raised or rank.noted(notes.NanFound):
        return "failed"
    if state.returncode is not None:
        return _from_returncode(state.returncode)
    if state.exited or (launch and launch.returncode == 0):
        return "finished"
    return "killed" if state.known_dead else "unknown"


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
    if run.found_nan:
        return "failed"
    if first_to_die:
        return "killed" if rank_status(run, first_to_die) == "killed" else "failed"
    if ranks:
        launches.discard("unknown")  # What the ranks recorded says more than nothing.
    worst_first = ("interrupted", "killed", "failed", "unknown", "finished")
    return next((status for status in worst_first if status in launches | ranks), "unknown")
