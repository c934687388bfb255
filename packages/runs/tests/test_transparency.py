"""Under `stepscope run`, a script behaves as it does under `python`."""

import os
import pty
import signal
import subprocess
import sys
import time

import psutil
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


HANDLES_SIGNALS = """
import os, signal, sys, time
got = []
for number in map(int, sys.argv[1:]):
    signal.signal(number, lambda number, _: (got.append(number), os.write(1, b"got\\n")))
os.write(1, b"ready\\n")
while len(got) < len(sys.argv[1:]):
    time.sleep(0.01)
time.sleep(0.5)
print(*sorted(got))
"""
# Nothing can catch the first two, and the supervisor causes the next three itself. A pending stop
# and a pending SIGCONT discard each other, so the stops have a test of their own.
OTHERS = {"SIGKILL", "SIGSTOP", "SIGCHLD", "SIGPIPE", "SIGXFSZ", "SIGTSTP", "SIGTTIN", "SIGTTOU"}


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_every_signal_that_a_script_can_handle_reaches_it_once(shell, send):
    numbers = sorted(map(int, signal.valid_signals() - {getattr(signal, name) for name in OTHERS}))
    process = shell.start("run", shell.script(HANDLES_SIGNALS), *map(str, numbers))
    shell.read_until(process.stdout, "ready")
    for number in numbers:
        send(process.pid, number)
        shell.read_until(process.stdout, "got")
    assert (process.stdout.read().split(), process.wait()) == ([*map(str, numbers)], 0)


@pytest.mark.parametrize("number", [signal.SIGRTMIN + 1, signal.SIGSEGV])
def test_a_signal_that_the_script_does_not_handle_ends_both_alike(shell, number):
    process = shell.start("run", "--out", "out", shell.script(SLEEPS))
    shell.read_until(process.stdout, "ready")
    process.send_signal(number)
    assert "stepscope: killed" in process.communicate()[1]
    assert process.returncode == -number


def test_a_signal_that_was_ignored_at_the_start_stays_so_until_the_script_handles_it(shell):
    script = shell.script("import signal; assert signal.getsignal(1) == 1\n" + HANDLES_SIGNALS)
    command = ["nohup", sys.executable, "-m", "stepscope.runs", "run", script, "1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=shell.folder, **options) as process:
        shell.read_until(process.stdout, "ready")
        process.send_signal(signal.SIGHUP)
        assert process.communicate()[0] == "got\n1\n"


def test_a_stop_signal_stops_both_and_sigcont_resumes_both(shell):
    command = [sys.executable, "-m", "stepscope.runs", "run", shell.script(SLEEPS)]
    # In a session of its own, the group would be orphaned, and the kernel would discard the stop.
    options = {"stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(command, cwd=shell.folder, **options) as process:
        try:
            shell.read_until(process.stdout, "ready")
            parent = psutil.Process(process.pid)
            both = [parent, *(each for each in parent.children() if "train.py" in each.cmdline())]
            for number, stopped in [(signal.SIGTSTP, 2), (signal.SIGCONT, 0)]:
                process.send_signal(number)
                shell.wait_for(
                    lambda n=stopped: [each.status() for each in both].count("stopped") == n
                )
        finally:
            process.kill()


def test_signals_are_still_forwarded_when_the_listener_is_gone(shell):
    process = shell.start("run", shell.script(COUNTS_SIGNALS))
    shell.read_until(process.stdout, "ready")
    (listener,) = [
        each for each in psutil.Process(process.pid).children() if "-I" in each.cmdline()
    ]
    listener.kill()
    process.send_signal(signal.SIGTERM)
    assert (process.communicate()[0], process.returncode) == (f"got [{signal.SIGTERM:d}]\n", 0)


@pytest.mark.parametrize(
    ("number", "said"), [(signal.SIGUSR1, "Recorded to"), (signal.SIGTERM, "was interrupted")]
)
def test_a_signal_during_the_summary_leaves_the_scripts_exit_code(shell, number, said):
    # The summary reads the start of an existing page, so a FIFO holds it up for this test.
    script = shell.script("import os; os.mkfifo('out/report.html'); raise SystemExit(3)")
    process = shell.start("run", "--out", "out", script)
    page = shell.folder / "out" / "report.html"
    shell.wait_for(page.exists)
    with open(page, "wb"):
        page.unlink()
        process.send_signal(number)
        if number == signal.SIGTERM:
            process.wait()
    assert process.wait() == 3
    assert said in process.communicate()[1]


def test_under_gevent_a_script_keeps_its_signals_and_is_still_sampled(shell):
    script = shell.script("""
        from gevent import monkey
        monkey.patch_all()
        import signal, subprocess, sys, time
        from stepscope.runs import step
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
        subprocess.run(["true"])
        for number in range(9):
            with step():
                time.sleep(0.01)
                number == 5 and print(signal.pthread_sigmask(signal.SIG_BLOCK, []), flush=True)
                while number == 5: pass
    """)
    process = shell.start("run", "--out", "out", "--hang-after", "2", script)
    shell.read_until(process.stderr, "train.py:11")
    process.send_signal(signal.SIGTERM)
    assert (process.communicate()[0], process.returncode) == ("set()\n", 5)


def test_a_crash_after_the_script_closed_every_descriptor_is_written_to_no_file_of_its(shell):
    script = shell.script("""
        import ctypes, os, pathlib, time
        from stepscope.runs import step
        def samples():
            return sum(path.stat().st_size for path in pathlib.Path("out").rglob("*.samples.rows"))
        os.closerange(3, 128)
        files = [open(f"mine{index}", "w") for index in range(116)]
        for _ in range(3):
            before = samples()
            while samples() == before:
                with step():
                    time.sleep(0.02)
        ctypes.string_at(0)
    """)
    limited = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", sys.executable, "-m"]
    shell("stepscope.runs", "run", "--out", "out", script, command=limited)
    assert {path.read_bytes() for path in shell.folder.glob("mine*")} == {b""}
    assert shell.report()["findings"][0]["location"] == "train.py:12"


def test_a_scripts_own_handler_for_sigurg_is_not_called_by_a_request_for_stacks(shell):
    script = shell.script("""
        import ctypes, signal, time
        from stepscope.runs import step
        signal.signal(signal.SIGURG, lambda *_: print("handled"))
        for number in range(50):
            with step():
                ctypes.PyDLL(None).sleep(3) if number == 45 else time.sleep(0.02)
    """)
    done = shell("run", "--hang-after", "1.5", script)
    assert (done.stdout, "looks hung" in done.stderr) == ("", True)


def test_no_time_limit_is_lost_in_a_step(shell, hooks):
    script = shell.script("""
        import signal, time
        from stepscope.runs import step
        class Limit:
            def expired(self, *_):
                raise TimeoutError
        signal.signal(signal.SIGALRM, Limit().expired)
        def train():  # Python 3.13.0 leaves the jump of a `while` outside the `try` around it.
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                with step():
                    pass
        lost = 0
        for trial in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                train()
                time.sleep(1)
                lost += 1
            except TimeoutError:
                pass
        print(lost)
    """)
    done = shell("run", "--out", "out", script)
    assert (done.stdout, "stopped" in done.stderr) == ("0\n", False)
    assert shell.report()["steps"] > 300


def test_the_standard_librarys_wrapped_functions_still_pickle(shell):
    script = shell.script("""
        import os, pickle, threading
        for function in (threading.excepthook, os.fork, os.closerange):
            copy = pickle.loads(pickle.dumps(function))
            print(hasattr(function, "__wrapped__"), copy is function)
    """)
    assert shell("run", script).stdout == "True True\n" * 3


def test_a_signal_that_missed_the_supervisor_does_not_hide_a_later_one(shell):
    """`pkill -USR1 python` reaches the script and the listener, but not `stepscope`."""
    number = str(signal.SIGUSR1.value)
    process = shell.start("run", shell.script(HANDLES_SIGNALS), number, number)
    shell.read_until(process.stdout, "ready")
    for child in psutil.Process(process.pid).children():
        child.send_signal(signal.SIGUSR1)
    shell.read_until(process.stdout, "got")
    time.sleep(2)
    process.send_signal(signal.SIGUSR1)
    assert process.stdout.read().split() == ["got", number, number]
