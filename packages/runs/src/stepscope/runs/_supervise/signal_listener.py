"""Finding out whether a signal was sent to the whole job, or to the supervisor alone.

The terminal, `timeout` and Slurm signal every process, and `kill PID` only the supervisor. The
signal itself does not say which. So an idle process stands beside the child with its signals
blocked: what is pending there has reached the child too.
"""

import contextlib
import select
import signal
import subprocess
import sys

_TIMEOUT_S = 2.0

# It answers each line with the signals that have come, and ends with its pipe.
_PROGRAM = """
import signal, sys
for _ in sys.stdin:
    print(*(int(signal.sigwait([each])) for each in signal.sigpending()), flush=True)
"""


def _block_signals() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


class SignalListener:
    """The idle process. Where it cannot be had, nothing is known."""

    def __init__(self) -> None:
        self._process = None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _PROGRAM],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    preexec_fn=_block_signals,  # noqa: PLW1509
                )

    def take(self) -> set[int] | None:
        """The signals that it has had since the last call, or None if it does not answer."""
        process = self._process
        if process and process.stdin and process.stdout:
            with contextlib.suppress(OSError):
                process.stdin.write(b"\n")
                if select.select([process.stdout], [], [], _TIMEOUT_S)[0]:
                    return set(map(int, process.stdout.readline().split()))
            self.close()
        return None

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()
