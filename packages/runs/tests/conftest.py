import json
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from stepscope.runs._reporting import analyse

COMMAND = [sys.executable, "-m", "stepscope.runs"]


class Shell:
    """Runs `stepscope` in a scratch folder, as a user would."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}

    def script(self, code, name="train.py"):
        (self.folder / name).write_text(textwrap.dedent(code).lstrip("\n"), encoding="utf-8")
        return name

    def __call__(self, *words, command=COMMAND, env=None, **options):
        options |= {"cwd": self.folder, "env": self.env | (env or {}), "text": True}
        return subprocess.run([*command, *words], capture_output=True, check=False, **options)

    def python(self, *words, **options):
        return self(*words, command=[sys.executable], **options)

    def start(self, *words):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.folder, "env": self.env, "text": True, "start_new_session": True}
        self.started.append(subprocess.Popen([*COMMAND, *words], **pipes, **options))
        return self.started[-1]

    def report(self, *directories):
        report = analyse([str(self.folder / each) for each in directories or ["out"]]).report
        return json.loads(json.dumps(report, allow_nan=False))

    @staticmethod
    def read_until(stream, text):
        seen = ""
        while text not in seen:
            line = stream.readline()
            assert line, f"the output ended without {text!r}:\n{seen}"
            seen += line
        return seen

    @staticmethod
    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        return result


@pytest.fixture
def shell(tmp_path):
    import psutil

    made = Shell(tmp_path)
    yield made
    for process in made.started:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                try:  # noqa: SIM105
                    child.kill()
                except psutil.NoSuchProcess:
                    pass
            process.send_signal(signal.SIGKILL)
        with process:  # Closes its pipes.
            pass


@pytest.fixture(params=["native", "twin"])
def hooks(request, shell):
    """Each implementation of the hooks in turn, for what the shell runs."""
    shell.env["STEPSCOPE_PURE_PYTHON"] = str(int(request.param == "twin"))
    return request.param


@pytest.fixture
def generate(tmp_path, monkeypatch):
    """Writes a recording of made-up steps, from seconds by [rank][step][phase]."""
    monkeypatch.syspath_prepend(
        os.path.join(os.path.dirname(__file__), "../../../tools/benchmarks")
    )
    from generated_runs import write_run

    return lambda phases, name="out", **options: write_run(tmp_path / name, phases, **options)
