"""The simulated GPU does what its README says."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.full
@pytest.mark.needs("g++")
def test_every_check_passes():
    env = os.environ | {"PYTHONPATH": str(HERE.parents[1] / "tools")}
    command = [sys.executable, HERE / "simgpu_checks.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, "ok    the_watchdog_aborts" in done.stdout) == (0, True), done.stdout
