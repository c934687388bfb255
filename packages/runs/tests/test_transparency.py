"""Under `stepscope run`, a script behaves as it does under `python`."""

import os
import pty
import signal
import subprocess
import sys

import pytest

SELF_PORTRAIT = """
import sys
print(sys.argv, __name__, sys.path, sys.stdin.read(), sys.excepthook is sys.__excepthook__)
print([name for name in ("torch", "numpy", "click", "rich") if name in sys.modules])
"""
COUNTS_SIGNALS = """
import signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda number, _: got.append(number))
print("ready", sys.stdin.isatty(), sys.stdout.isatty(), flush=True)
while not got:
    time.sleep(0.01)
time.sleep(1)
print("got", got, flush=True)
"""
SLEEPS = "import time; print('ready', flush=True); time.sleep(100)"


@pytest.mark.parametrize("words", [["train.py"], ["-m", "train"]])
def test_the_script_sees_what_python_would_give_it(shell, words):
    shell.script(SELF_PORTRAIT)
    words = [*words, "--out", "x", "-m", "--", "--help", "two words"]
    plain, watched = shell.python(*words, input="typed"), shell("run", *words, input="typed")
    assert (watched.stdout, watched.returncode) == (plain.stdout, 0)
    assert "No training steps were seen" in watched.stderr
    assert "step()" in watched.stderr


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("import sys; sys.exit(7)", "failed"),
        ("def f():\n    raise ValueError('bad')\nf()", "failed"),
        ("def f(:", "failed"),
        ("import os; os._exit(0)", "finished"),
        ("import os; os.kill(os.getpid(), 9)", "killed"),
        ("raise KeyboardInterrupt", "interrupted"),
    ],
)
def test_tracebacks_and_exit_codes_are_pythons(shell, code, status):
    script = shell.script(code)
    plain, watched = shell.python(script), shell("run", "--out", "out", script)
    assert watched.returncode == plain.returncode
    assert watched.stderr.startswith(plain.stderr + "\nstepscope: " + status)
    kinds = [finding["kind"] for finding in shell.report()["findings"]]
    assert kinds == ["crash"] * (status in ("failed", "killed"))


def test_an_existing_sitecustomize_still_runs(shell, tmp_path):
    (tmp_path / "site").mkdir()
    shell.script("MINE = True", "site/sitecustomize.py")
    script = shell.script("import sys; print(sys.modules['sitecustomize'].MINE)")
    assert shell("run", script, env={"PYTHONPATH": str(tmp_path / "site")}).stdout == "True\n"


def test_a_python_without_stepscope_runs_in_silence(shell, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    done = shell("run", "--", "bare/bin/python", "-c", "print('hello')")
    assert (done.stdout, done.returncode) == ("hello\n", 0)
    assert done.stderr.startswith("\nstepscope: finished")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_exactly_once(shell, send, number):
    process = shell.start("run", shell.script(COUNTS_SIGNALS))
    shell.read_until(process.stdout, "ready")
    send(process.pid, number)
    assert process.communicate()[0] == f"got [{number}]\n"


def test_the_script_has_the_terminal_and_gets_ctrl_c_once(shell):
    leader, follower = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-m", "stepscope.runs", "run", shell.script(COUNTS_SIGNALS)]
    with (
        subprocess.Popen(
            [sys.executable, "-c", take_terminal, *command], stdin=follower, cwd=shell.folder
        ) as process,
        open(leader, encoding="utf-8") as screen,
    ):
        os.close(follower)
        assert "ready True True" in shell.read_until(screen, "ready")
        os.write(leader, b"\x03")
        assert "got [2]" in shell.read_until(screen, "report.html")
        assert process.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_both_by_that_signal_and_is_no_finding(shell, number):
    process = shell.start("run", "--out", "out", shell.script(SLEEPS))
    shell.read_until(process.stdout, "ready")
    process.send_signal(number)
    process.communicate()
    report = shell.report()
    assert (process.returncode, report["status"], report["findings"]) == (
        -number,
        "interrupted",
        [],
    )


def test_killing_the_supervisor_kills_the_script_and_leaves_a_report(shell):
    process = shell.start("run", "--out", "out", shell.script(SLEEPS))
    shell.read_until(process.stdout, "ready")
    assert shell.report()["status"] == "running"
    process.kill()
    process.communicate()
    shell.wait_for(lambda: shell.report()["status"] == "killed")


def test_a_deleted_recording_does_not_end_the_script(shell):
    script = shell.script("""
        import shutil, time
        from stepscope.runs import step
        shutil.rmtree("out")
        for _ in range(300):
            with step():
                time.sleep(0.003)
        print("done")
    """)
    done = shell("run", "--out", "out", script)
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert "Traceback" not in done.stderr


def test_the_script_keeps_its_random_numbers_and_its_switch_interval(shell):
    script = shell.script("""
        import random, sys, time
        from stepscope.runs import monitor
        random.seed(1)
        sys.setswitchinterval(0.003)
        before = sys.getswitchinterval()
        with monitor():
            time.sleep(0.7)
        print(random.random(), sys.getswitchinterval() == before)
    """)
    assert shell("run", script).stdout == "0.13436424411240122 True\n"


def test_a_script_may_join_every_thread_and_close_every_descriptor(shell):
    script = shell.script("""
        import os, threading, time
        from stepscope.runs import step
        for number in range(20):
            if number == 10:
                os.closerange(3, 4096)
                files = [open(f"mine{index}", "w") for index in range(12)]
            with step():
                time.sleep(0.02)
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                thread.join()
    """)
    assert shell("run", script).returncode == 0
    assert {path.read_bytes() for path in shell.folder.glob("mine*")} == {b""}
