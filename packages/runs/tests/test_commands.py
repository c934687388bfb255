import json
import re

import numpy as np
import pytest

MANUAL = """
import time
from stepscope.core import configure_logging, get_logger
from stepscope.profiling import annotate
from stepscope.runs import step

configure_logging()
for number in range(12):
    with step(), annotate("[red]work\\x1b[2J"):
        time.sleep(0.005)
        if number == 6:
            get_logger("train").info("half way")
"""
STEP = np.array([0.001, 0.01, 0.02, 0.002, 0.001])


def noisy(step, seed):
    return step * np.random.default_rng(seed).uniform(0.9, 1.1, (1, 200, 5))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "missing.py"], "missing.py: there is no such file"),
        (["run", "sh", "x"], "stepscope run -- sh"),
        (["run", "--", "no-such-launcher"], "no such command"),
        (["run"], "name a script"),
        (["run", "-m"], "name a script"),
        (["run", "--out"], "requires an argument"),
        (["run", "--fast", "train.py"], "--fast"),
        (["run", "--hang-after", "soon", "train.py"], "soon"),
        (["run", "--hang-after", "nan", "train.py"], "nan"),
        (["run", "--out", "train.py/out", "train.py"], "cannot record to train.py/out"),
        (["run", "--out=", "train.py"], "empty name"),
        (["report"], "no run in ./stepscope-runs"),
        (["report", "."], "not a recording"),
        (["trace", "--steps", "9-2"], "9-2"),
        (["watch", "nowhere"], "no such directory"),
        (["compare", "a", "b"], "a is not a recording"),
    ],
)
def test_bad_input_gets_one_line(shell, words, cause):
    shell.script("print('ran')")
    done = shell(*words)
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert (done.returncode, done.stdout) == (2, "")


def test_steps_marked_by_hand_are_reported_from_the_directory_alone(shell):
    done = shell("run", shell.script(MANUAL))
    assert "[rank 0, step 7] stepscope.train: half way" in done.stderr
    assert "finished, 12 steps" in done.stderr
    assert r"[red]work\x1b[2J" in done.stderr

    text = shell("report", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert re.search(r"other +100% +#{30}", text)
    report = json.loads(shell("report", "--json").stdout)
    assert (report["schema"], report["status"], report["attempt"]) == (1, "finished", 1)
    assert report["phases"] == {
        "data": None,
        "forward": 0,
        "backward": 0,
        "optimizer": 0,
        "other": 1,
    }
    assert report["step_ms"]["median"] >= 5
    assert report["ranges"][0]["count"] == report["steps"] == 12
    assert list(report["outside_steps_s"]) == ["startup", "warmup", "validation", "checkpoint"]


def test_a_used_directory_is_refused_before_the_script_runs(shell):
    script = shell.script("print('ran')")
    assert shell("run", "--out", "out", script).stdout == "ran\n"
    again = shell("run", "--out=out", script)
    assert (again.stdout, again.returncode) == ("", 2)
    assert "already holds a recording" in again.stderr


def test_the_report_says_when_the_slower_recorder_ran(shell):
    done = shell("run", shell.script(MANUAL), env={"STEPSCOPE_PURE_PYTHON": "1"})
    assert "12 steps" in done.stderr
    assert "slower pure-Python recorder" in done.stderr


def test_a_network_file_system_gives_the_same_report(shell):
    shell("run", "--out", "out", shell.script(MANUAL), env={"STEPSCOPE_BUFFERED": "1"})
    report = shell.report()
    assert (report["status"], report["steps"], report["ranges"][0]["count"]) == ("finished", 12, 12)


def test_reporting_imports_no_torch(shell, generate):
    generate(noisy(STEP, 0))
    done = shell.python("-X", "importtime", "-m", "stepscope.runs", "report", "out")
    assert "200 steps" in done.stdout
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


def test_compare_tells_a_change_from_noise_and_can_gate(shell, generate):
    generate(noisy(STEP, 1), "before")
    generate(noisy(STEP, 2), "same")
    generate(noisy(STEP + np.array([0.005, 0, 0, 0, 0]), 3), "slower")

    same = shell("compare", "before", "same", "--fail-over", "0")
    assert (same.returncode, same.stdout.count("within noise")) == (0, 6)
    result = json.loads(shell("compare", "before", "slower", "--json").stdout)
    assert [name for name, row in result["phases"].items() if row["exceeds_noise"]] == ["data"]
    assert result["step"]["change_percent"] == pytest.approx(14.7, abs=1.5)
    assert shell("compare", "before", "slower", "--fail-over", "10").returncode == 1
    assert shell("compare", "before", "slower", "--fail-over", "20").returncode == 0
    assert shell("compare", "slower", "before", "--fail-over", "1").returncode == 0


def test_compare_refuses_a_run_with_too_few_steps(shell, generate):
    generate(noisy(STEP, 1)[:, :4])
    done = shell("compare", "out", "out", "--fail-over", "5")
    assert done.returncode == 2
    assert "out has too few steps" in done.stderr


def test_watch_follows_a_run_until_it_ends(shell):
    script = shell.script("""
        from stepscope.runs import step
        for _ in range(3):
            with step():
                pass
        print("ready", flush=True)
        input()
    """)
    run = shell.start("run", "--out", "out", script)
    shell.read_until(run.stdout, "ready")
    shell.env["FORCE_COLOR"] = "1"
    watch = shell.start("watch", "out")
    assert "running" in shell.read_until(watch.stdout, "other train.py:6")
    run.communicate("\n")
    assert "finished" in watch.communicate()[0]
    assert watch.returncode == 0


def test_a_trace_can_be_cut_by_time(shell):
    script = shell.script("""
        import time
        from stepscope.profiling import mark
        mark("early"), time.sleep(2), mark("late")
    """)
    shell("run", "--out", "out", script)

    def marks(*words):
        assert shell("trace", "out", "-o", "trace.json", *words).returncode == 0
        text = (shell.folder / "trace.json").read_text("utf-8")
        return [name for name in ("early", "late") if f'"{name}"' in text]

    assert marks("--seconds", "0s-") == ["early", "late"]
    assert marks("--seconds", "2-") == marks("--last", "1.5") == ["late"]
    assert "not a range of seconds" in shell("trace", "out", "--seconds", "soon").stderr
    assert "only one of" in shell("trace", "out", "--last", "1", "--steps", "1").stderr
