import contextlib
import fcntl
import io
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import textwrap
import threading
import time

import pyte
import pytest

from stepscope.progress import _ticker


class Clock:
    """Stands in for `time.perf_counter`, and for the ticker's thread."""

    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds

    def idle(self, seconds):
        """Let time pass with the ticker at work."""
        for _ in range(round(seconds * 4)):
            self.now += 0.25
            for meter in list(_ticker._open):
                meter.tick(self.now)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "perf_counter", clock)
    monkeypatch.setattr(_ticker, "_TICK_S", 1e6)
    return clock


class Scalar:
    """Looks like a tensor, and notes which thread reads it."""

    ndim = 0

    def __init__(self, value, reads):
        self.value, self.reads = value, reads

    def tolist(self):
        self.reads.append(threading.current_thread())
        return self.value


@pytest.fixture
def scalar():
    return Scalar


class Output(io.StringIO):
    @property
    def frames(self):
        text = self.getvalue().replace("\x1b[A", "").replace("\n", "\r")
        return [frame.rstrip() for frame in text.split("\r") if frame.strip()]

    @property
    def every_frame(self):
        """The arguments that draw a frame here at each step."""
        return {"file": self, "mode": "bar", "mininterval": 0}

    def run_left(self):
        """The seconds that the latest frame with such a note gives the run."""
        note = next(frame for frame in reversed(self.frames) if " run " in frame)
        parts = note.split(" run ")[1].split(" left")[0].split(":")
        return sum(int(part) * 60**power for power, part in enumerate(reversed(parts)))


@pytest.fixture
def out():
    return Output()


@pytest.fixture
def other_out():
    return Output()


@pytest.fixture
def one_clock(clock, monkeypatch):
    """The clock, which tqdm reads too."""
    monkeypatch.setattr("tqdm.std.time", clock)
    monkeypatch.setattr("tqdm.std.tqdm.monitor", Monitor())
    return clock


class Monitor:
    """Keeps tqdm from starting its thread."""

    def report(self):
        return True


@pytest.fixture(autouse=True)
def _no_launcher_and_no_bar_left_open(monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "SLURM_PROCID", "SLURM_NTASKS"):
        monkeypatch.delenv(name, raising=False)
    yield
    assert not _ticker._open


class Terminal:
    """A Python program on a pseudo-terminal, and the screen that a person would see."""

    def __init__(self, arguments, columns, lines, env):
        self.screen = pyte.Screen(columns or 80, lines or 24)
        self._parser = pyte.ByteStream(self.screen)
        self._fd, slave = pty.openpty()
        self._set_size(columns, lines)
        self.process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"} | env,
        )
        os.close(slave)

    @property
    def lines(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip().splitlines()

    def wait_for(self, pattern):
        deadline = time.monotonic() + 120
        while not re.search(pattern, "\n".join(self.lines)):
            assert self._read(), self.lines
            assert time.monotonic() < deadline, self.lines
        return self.lines

    def resize(self, columns):
        self.screen.resize(columns=columns)
        self._set_size(columns, self.screen.lines)

    def finish(self, status=0):
        """Release a program that waits for its input, and give the final screen."""
        self.process.stdin.close()
        while self._read():
            pass
        assert self.process.wait() == status, self.lines
        return self.lines

    def close(self):
        self.process.terminate()
        self.process.stdin.close()
        os.close(self._fd)
        self.process.wait()

    def _set_size(self, columns, lines):
        fcntl.ioctl(self._fd, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def _read(self):
        if not select.select([self._fd], [], [], 1)[0]:
            return self.process.poll() is None
        with contextlib.suppress(OSError):
            data = os.read(self._fd, 65536)
            self._parser.feed(data)
            return bool(data)
        return False


@pytest.fixture
def script(tmp_path):
    def write(code):
        path = tmp_path / "train.py"
        head = "import logging, os, sys, time\nfrom stepscope.progress import ProgressBar, bar\n"
        path.write_text(head + textwrap.dedent(code), encoding="utf-8")
        return str(path)

    return write


@pytest.fixture
def terminal(script):
    with contextlib.ExitStack() as stack:

        def start(code, columns=100, lines=40, launcher=(), **env):
            started = Terminal([*launcher, script(code)], columns, lines, env)
            stack.callback(started.close)
            return started

        yield start
