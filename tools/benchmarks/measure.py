"""What every benchmark shares: a row of results, and timing beside a peer."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One line of the performance page. `met` is None where there is no target."""

    what: str
    ours: str
    peer: str = ""
    target: str = ""
    met: bool | None = None


def best_seconds(rivals: Mapping[str, Callable[[], object]], rounds: int = 15) -> dict[str, float]:
    """Each rival's fastest call. They take turns, so that a busy moment hits them all."""
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, call in rivals.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def import_seconds(module: str, rounds: int = 15) -> float:
    """The fastest import of `module` in a fresh interpreter."""
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # An installed package has its bytecode.
    command = [sys.executable, "-c", code]
    return min(float(subprocess.check_output(command, env=env)) for _ in range(rounds))
