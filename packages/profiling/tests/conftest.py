import contextlib
import functools
import importlib
import importlib.metadata
import itertools
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from stepscope.core import Counter, Mark, Range, read, record

HERE = Path(__file__).parent
PACKAGE = "stepscope.profiling"
PRELUDE = """
import asyncio, os, sys
import stepscope.profiling as nvtx
from stepscope.core import read, record
"""


def loaded():
    return {name: module for name, module in sys.modules.items() if name.startswith(PACKAGE)}


@functools.cache
def modules_of(backend):
    """The package as usual, or a second copy of it that has chosen the Python twin."""
    importlib.import_module(f"{PACKAGE}.plugin")
    usual = loaded()
    if backend == "native":
        return usual
    for name in usual:
        del sys.modules[name]
    with mock.patch.dict(os.environ, STEPSCOPE_PURE_PYTHON="1"):
        importlib.import_module(f"{PACKAGE}.plugin")
    twin = loaded()
    sys.modules.update(usual)
    sys.modules["stepscope"].profiling = usual[PACKAGE]
    return twin


@pytest.fixture(params=["native", "twin"])
def nvtx(request, monkeypatch):
    """The package on each backend in turn, in this process and in its children."""
    modules = modules_of(request.param)
    assert bool(modules[f"{PACKAGE}._backend"].native) == (request.param == "native")
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(modules[f"{PACKAGE}._open_ranges"], "_has_warned", False)
    monkeypatch.setenv("STEPSCOPE_PURE_PYTHON", str(int(request.param == "twin")))
    return modules[PACKAGE]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def recorded(tmp_path):
    """`with recorded() as events:` records a block, and fills `events` when it ends."""
    numbers = itertools.count()

    @contextlib.contextmanager
    def recording():
        events = []
        with record(tmp_path / f"recording-{next(numbers)}") as directory:
            yield events
        for process in read(directory).processes:
            events += process.events(Range, Mark, Counter)

    return recording


@pytest.fixture
def python(tmp_path):
    """Runs a script beside `out`, with warnings as errors, and gives what it printed."""

    def run(code, *, prelude=PRELUDE, status=0, **variables):
        script = tmp_path / "script.py"
        script.write_text(prelude + textwrap.dedent(code), encoding="utf-8")
        command, env = [sys.executable, "-Werror", script], os.environ | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compiles one of the C files here, against NVIDIA's headers."""
    header = next(f for f in importlib.metadata.files("nvidia-nvtx") if f.name == "nvToolsExt.h")

    @functools.cache
    def compiled(name, *flags):
        output = tmp_path_factory.mktemp("built") / name
        flags += ("-fPIC", "-pthread", f"-I{Path(header.locate()).parents[1]}")
        subprocess.run(["cc", *flags, HERE / f"{name}.c", "-o", output, "-ldl"], check=True)
        return str(output)

    return compiled


@pytest.fixture
def under_tool(python, build, tmp_path):
    """Runs a script with an NVTX tool attached, and gives the fields of each call that it got."""

    def run(code, **options):
        log = tmp_path / "tool.log"
        log.write_text("")
        tool = build("nvtx_tool", "-shared")
        python(code, NVTX_INJECTION64_PATH=tool, NVTX_TOOL_LOG=str(log), **options)
        return [tuple(line.split("\t")) for line in log.read_text(encoding="utf-8").splitlines()]

    return run
