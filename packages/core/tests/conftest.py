import importlib
import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, sys, time
from stepscope.core import read, record
from stepscope.core.plugin import *
"""
RECORDERS = {"native": "_native", "twin": "_writing.twin"}


@pytest.fixture(params=RECORDERS)
def recorder(request, monkeypatch):
    """Each recorder in turn, in this process and in its children."""
    module = importlib.import_module(f"stepscope.core.{RECORDERS[request.param]}")
    for user in ("_writing.session", "_logging.capture", "_writing.journal"):
        monkeypatch.setattr(f"stepscope.core.{user}.backend", module)
    monkeypatch.setenv("STEPSCOPE_PURE_PYTHON", str(int(request.param == "twin")))
    return module


@pytest.fixture(params=["mapped", "buffered"])
def storage(request, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_BUFFERED", str(int(request.param == "buffered")))
    return request.param


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def python(tmp_path):
    """Runs a script beside `out`, with the recorder's names imported."""

    def run(code, *, prefix=(), wait=True, **variables):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(code))
        options = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
        command = [*prefix, sys.executable, script]
        if not wait:
            return subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        return subprocess.run(command, capture_output=True, check=False, **options)

    return run
