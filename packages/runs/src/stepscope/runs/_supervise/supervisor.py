"""Starting the user's command, and staying beside it until it ends."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepscope.core import StepscopeError, get_logger
from stepscope.core.plugin import Journal, record_launch
from stepscope.runs._schema import notes
from stepscope.runs._schema.variables import LAUNCH_VARIABLE, OWNER_VARIABLE
from stepscope.runs._supervise.exit_monitor import ExitMonitor
from stepscope.runs._supervise.hang_monitor import HangMonitor
from stepscope.runs._supervise.job import job_of
from stepscope.runs._supervise.signals import INTERRUPTIONS, Forwarder, dies_with_parent

_INJECTED = Path(__file__).parents[1] / "_inject"
_TURN_S = 0.1


@dataclass(frozen=True)
class Outcome:
    """Where the command was recorded, the id of this launch, and the command's return code."""

    directory: str
    launch: str
    returncode: int


def supervise(
    command: Sequence[str],
    forwarder: Forwarder,
    *,
    typed: str,
    out: str | None,
    hang_after: float | None,
    variables: Mapping[str, str],
) -> Outcome:
    """`typed` is the command as the user gave it. `variables` are added to its environment."""
    launch = os.urandom(4).hex()
    with record_launch(out, job_of(command)) as journal:
        journal.note("process", name="stepscope run")
        notes.write(journal, notes.Launched(launch, typed, hang_after))
        child = _start(command, {**variables, LAUNCH_VARIABLE: launch})
        forwarder.child_started()
        _wait_for(child, journal, forwarder, HangMonitor(journal, launch, hang_after))
        forwarder.child_ended()
        notes.write(journal, notes.Died(child.pid, child.returncode))
        notes.write(journal, notes.Finished(child.returncode))
    return Outcome(journal.directory, launch, child.returncode)


def _start(command: Sequence[str], variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    path = os.pathsep.join(filter(None, [str(_INJECTED), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, **variables, "PYTHONPATH": path}
    env.pop(OWNER_VARIABLE, None)
    try:
        return subprocess.Popen(command, env=env, close_fds=False, preexec_fn=dies_with_parent())  # noqa: PLW1509
    except OSError as error:
        raise StepscopeError(f"cannot start {command[0]}: {error.strerror}") from error


def _wait_for(
    child: "subprocess.Popen[bytes]",
    journal: Journal,
    forwarder: Forwarder,
    hangs: HangMonitor | None,
) -> None:
    exits = ExitMonitor(journal)
    exits.add(child.pid)
    while True:
        exits.wait(_TURN_S)
        for number in forwarder.forward(child) & INTERRUPTIONS:
            notes.write(journal, notes.Interrupted(number))
        if child.poll() is not None:
            break
        try:
            if hangs:
                hangs.poll(exits.add)
        except Exception as error:  # The child dies with this process, so nothing may end it.
            hangs = None
            if os.path.isdir(journal.directory):  # Else the recorder has already said so.
                get_logger("runs").warning("Stepscope has stopped looking for hangs: %s", error)
    exits.wait(0)
    exits.close()
