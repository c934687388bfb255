import os
import signal
import sys
import time

import pytest

LOOP = """
import ctypes, os, threading, time
from stepscope.runs import step
for number in range(1, 9):
    with step():
        time.sleep(0.01)
        if number == 6:
            {}
"""


@pytest.mark.parametrize(
    ("planted", "holds_gil"),
    [("threading.Event().wait()", False), ("ctypes.PyDLL(None).sleep(1000)", True)],
)
def test_a_hang_is_announced_left_running_and_reported_later(shell, planted, holds_gil):
    script = shell.script(LOOP.format(planted), "träin.py")
    process = shell.start("run", "--out", "out", "--hang-after", "2", script)
    said = shell.read_until(process.stderr, "träin.py:7 in <module>")
    assert "looks hung" in said
    assert ("holding the GIL" in " ".join(said.split())) is holds_gil
    assert (shell.report()["status"], process.poll()) == ("hung", None)

    process.send_signal(signal.SIGTERM)
    process.communicate()
    report = shell.report()
    (finding,) = report["findings"]
    assert (finding["kind"], finding["step"], finding["location"]) == ("hang", 6, "träin.py:7")
    assert (report["status"], report["steps"]) == ("interrupted", 5)


def test_cleaning_up_after_ctrl_c_does_not_hide_the_hang(shell):
    script = shell.script("""
        import threading, time
        from stepscope.runs import step
        try:
            for number in range(9):
                with step():
                    number < 5 or threading.Event().wait()
        except KeyboardInterrupt:
            time.sleep(3)
            raise
    """)
    process = shell.start("run", "--out", "out", "--hang-after", "1", script)
    shell.read_until(process.stderr, "looks hung")
    time.sleep(0.5)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert shell.report()["findings"][0]["location"] == "train.py:6"


@pytest.mark.parametrize(("indent", "status"), [("    ", "hung"), ("", "running")])
def test_work_after_the_loop_is_given_longer_than_silence_within_it(
    shell, monkeypatch, indent, status
):
    monkeypatch.setattr("stepscope.runs._thresholds.HANG_LEAST_S", 1)
    wait = f"{indent}number < 8 or (time.sleep(3), print('ready', flush=True), time.sleep(100))"
    process = shell.start("run", "--out", "out", shell.script(LOOP.format("pass") + wait))
    shell.read_until(process.stdout, "ready")
    assert shell.report()["status"] == status


def test_a_hang_that_passes_is_a_stall_and_its_native_call_is_not_cut_short(shell):
    script = shell.script(LOOP.format("print(ctypes.PyDLL(None).sleep(4))") + "time.sleep(0.8)")
    done = shell("run", "--out", "out", "--hang-after", "1.5", script)
    assert done.stdout == "0\n"
    assert "looks hung" in done.stderr
    assert "moving again" in done.stderr
    assert [(f["kind"], f["step"]) for f in shell.report()["findings"]] == [("stall", 6)]


@pytest.mark.parametrize(
    ("planted", "status", "evidence", "location"),
    [
        ("{}['key']", "failed", {"exception": "KeyError"}, "train.py:7"),
        ("ctypes.string_at(0)", "killed", {"signal": "SIGSEGV"}, "train.py:7"),
        ("time.sleep(1); os.kill(os.getpid(), 9)", "killed", {"signal": "SIGKILL"}, "train.py:7"),
        ("os.kill(os.getpid(), 9)", "killed", {"signal": "SIGKILL"}, None),
        ("os.sys.exit(3)", "failed", {"exit_code": 3}, "train.py:7"),
        ("raise SystemExit(3)", "failed", {"exit_code": 3}, None),
    ],
)
def test_a_death_is_named_with_its_step_and_line(shell, planted, status, evidence, location):
    shell("run", "--out", "out", shell.script(LOOP.format(planted)))
    report = shell.report()
    finding = report["findings"][0]
    assert (report["status"], report["steps"]) == (status, 5)
    assert (finding["kind"], finding["rank"], finding["step"]) == ("crash", 0, 6)
    assert finding["location"] == location
    assert finding["evidence"].items() >= evidence.items()


@pytest.mark.parametrize("planted", ["os.kill(os.getpid(), 9)", "bytearray(1 << 60)"])
def test_a_death_that_may_be_for_memory_comes_with_the_last_readings(shell, planted):
    shell("run", "--out", "out", shell.script(LOOP.format(f"time.sleep(0.8); {planted}")))
    finding = shell.report()["findings"][0]
    assert finding["evidence"]["memory"][-1]["host_bytes"] > 2**20
    assert "It last held" in finding["summary"]


@pytest.mark.parametrize(
    "message",
    [
        "[unbound_buffer.cc:129] Timed out waiting 4000ms for send operation to complete",
        "Application timeout caused pair closure",
    ],
)
def test_each_of_gloos_words_for_a_timeout_blames_the_rank_that_never_came(shell, message):
    shell.script(f"""
        import os, time
        from stepscope.core.plugin import current_journal
        from stepscope.runs import step
        current_journal().note("group")
        for number in range(9):
            with step():
                if number == 5 and os.environ["RANK"] == "1":
                    open("stuck", "w").close(), time.sleep(100)
                if number == 5:
                    while not os.path.exists("stuck"):
                        time.sleep(0.01)
                    time.sleep(2)
                    raise RuntimeError({message!r})
    """)
    launch = 'export WORLD_SIZE=2; RANK=1 "$0" train.py & RANK=0 "$0" train.py; kill $!; wait $!'
    shell("run", "--out", "out", "--", "sh", "-c", launch, sys.executable)
    first = shell.report()["findings"][0]
    assert (first["kind"], first["rank"], first["location"]) == ("hang", 1, "train.py:8")


def test_a_run_that_went_silent_on_another_host_is_unknown(shell, monkeypatch):
    script = shell.script("""
        import os
        from stepscope.runs import monitor, step
        with monitor("out"):
            with step():
                pass
            os._exit(1)
    """)
    shell.python(script)
    assert shell.report()["status"] == "killed"
    monkeypatch.setattr("stepscope.core._host.identity.system", lambda: "another machine")
    report = shell.report()
    assert (report["status"], report["findings"]) == ("unknown", [])


def test_a_failing_command_that_is_not_python_is_a_crash(shell):
    assert shell("run", "--out", "out", "--", "sh", "-c", "exit 4").returncode == 4
    assert shell.report()["findings"][0]["summary"] == "The command exited with code 4."


def test_a_crash_long_after_a_handled_signal_is_still_a_crash(shell):
    handles = "import signal; signal.signal(2, lambda *_: 0); os.killpg(0, 2); time.sleep(1)"
    script = shell.script(LOOP.format(handles).replace("(1, 9)", "(1, 20)") + "1 / 0")
    shell.start("run", "--out", "out", script).communicate()
    report = shell.report()
    assert (report["status"], report["findings"][0]["kind"]) == ("failed", "crash")


def test_the_death_of_a_training_thread_is_a_crash(shell):
    script = shell.script("""
        import threading
        from stepscope.runs import step
        def train():
            for number in (2, 1, 0):
                with step():
                    1 / number
        threading.Thread(target=train).start()
    """)
    done = shell("run", "--out", "out", script)
    assert done.stderr.startswith(shell.python(script).stderr)
    assert shell.report()["findings"][0]["location"] == "train.py:6"


def test_a_recorder_that_has_stopped_is_not_taken_for_a_hang(shell):
    fills_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))"
    script = shell.script(LOOP.format(fills_disk).replace("(1, 9)", "(1, 400)"))
    done = shell("run", "--out", "out", "--hang-after", "1.5", script)
    assert "stopped recording" in done.stderr
    assert "looks hung" not in done.stderr
    assert (shell.report()["status"], shell.report()["findings"]) == ("finished", [])


def test_damaged_notes_make_no_crash(shell):
    shell("run", "--out", "out", shell.script(LOOP.format("pass")))
    for path in shell.folder.glob("out/processes/*/*.notes"):
        path.write_bytes(path.read_bytes()[:-5].replace(b'"died"', b'"xxxx"'))
    report = shell.report()
    assert (report["status"], report["findings"]) == ("unknown", [])


@pytest.mark.parametrize(
    ("wait", "location"), [("records.put(number)", "train.py:5"), ("time.sleep(99)", "train.py:9")]
)
def test_a_thread_that_died_is_the_cause_only_of_a_wait_that_it_could_end(shell, wait, location):
    script = shell.script(f"""
        import queue, threading, time
        from stepscope.runs import step
        records = queue.Queue(1)
        def write():
            raise KeyError("planted")
        threading.Thread(target=write, name="writer").start()
        for number in range(9):
            with step():
                number < 5 or {wait}
    """)
    process = shell.start("run", "--out", "out", "--hang-after", "1", script)
    shell.read_until(process.stderr, "train.py:9 in")
    (finding,) = shell.report()["findings"]
    assert finding["location"] == location
    assert "the thread writer had died at train.py:5 of KeyError: 'planted'" in finding["summary"]


def test_an_exit_that_was_caught_is_not_the_line_of_a_later_one(shell):
    caught = "with __import__('contextlib').suppress(SystemExit): os.sys.exit(1)"
    shell("run", "--out", "out", shell.script(LOOP.format(caught) + "raise SystemExit(3)"))
    assert shell.report()["findings"][0]["location"] is None
