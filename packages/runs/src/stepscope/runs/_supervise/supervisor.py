"""Starting the user's command, and staying beside it until it ends."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepscope.core import StepscopeError, get_logger
from stepscope.core.plugin import Journal, record_launch
from stepscope.runs._schema import LAUNCH_VARIABLE, OWNER_VARIABLE
from stepscope.runs._supervise.deaths import DeathWatch
from stepscope.runs._supervise.job import job_of
from stepscope.runs._supervise.lookout import Lookout
from stepscope.runs._supervise.signals import Forwarder, dies_with_parent

_INJECTED = Path(__file__).parents[1] / "_inject"
_TURN_S = 0.1


@dataclass(frozen=True)
class Outcome:
    directory: str
    launch: str
    returncode: int


def supervise(
    command: Sequence[str],
    *,
    typed: str,
    out: str | None,
    hang_after: float | None,
    variables: Mapping[str, str],
) -> Outcome:
    """`typed` is the command as the user gave it. `variables` are added to its environment."""
    launch, forwarder = os.urandom(4).hex(), Forwarder()
    try:
        with record_launch(out, job_of(command)) as journal:
            journal.note("process", name="stepscope run")
            journal.note("launch", id=launch, command=typed, hang_after=hang_after)
            child = _start(command, {**variables, LAUNCH_VARIABLE: launch})
            forwarder.child_started()
            _attend(child, journal, forwarder, Lookout(journal, launch, hang_after))
            journal.note("died", pid=child.pid, returncode=child.returncode)
            journal.note("finished", returncode=child.returncode)
    finally:
        forwarder.close()
    return Outcome(journal.directory, launch, child.returncode)


def _start(command: Sequence[str], variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    path = os.pathsep.join(filter(None, [str(_INJECTED), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, **variables, "PYTHONPATH": path}
    env.pop(OWNER_VARIABLE, None)
    try:
        return subprocess.Popen(command, env=env, close_fds=False, preexec_fn=dies_with_parent())  # noqa: PLW1509
    except OSError as error:
        raise StepscopeError(f"cannot start {command[0]}: {error.strerror}") from error


def _attend(
    child: "subprocess.Popen[bytes]",
    journal: Journal,
    forwarder: Forwarder,
    lookout: Lookout | None,
) -> None:
    deaths = DeathWatch(journal)
    deaths.add(child.pid)
    while True:
        deaths.wait(_TURN_S)
        for number in forwarder.forward(child.send_signal):
            if signal.Signals(number).name in ("SIGINT", "SIGTERM", "SIGHUP"):
                journal.note("signal", number=number)
        if child.poll() is not None:
            break
        try:
            if lookout:
                lookout.look(deaths.add)
        except Exception as error:  # The child dies with this process, so nothing may end it.
            lookout = None
            if os.path.isdir(journal.directory):  # Else the recorder has already said so.
                get_logger("runs").warning("Stepscope has stopped looking for hangs: %s", error)
    deaths.wait(0)
    deaths.close()
