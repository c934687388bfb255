"""One process, with one planted cause or none."""

import itertools
import re
import subprocess
import sys
import time
import warnings

import pytest
import torch

from stepscope.runs import monitor


@pytest.mark.parametrize(
    ("words", "kind", "rank"),
    [
        ("slow-data", "input-bound", None),
        ("slow-data spawn", "input-bound", None),
        ("slow-collate fork", "input-bound", None),
        ("stall", "stall", 0),
        ("hot-logging", "hot-spot", None),
        ("hot-batching no-loader", "hot-spot", None),
        ("bad-sample fork", "crash", 0),
    ],
)
def test_the_first_finding_names_the_planted_cause(shell, planted, words, kind, rank):
    done = shell("run", "--out", "out", "planted.py", *words.split())
    report = shell.report()
    (first,) = report["findings"]
    assert (first["kind"], first["rank"], first["location"]) == (
        kind,
        rank,
        planted[words.split()[0]],
    )
    assert first["source"] in done.stderr
    if "no-loader" in words:
        assert report["phases"]["data"] is None
        assert report["phases"]["other"] > report["phases"]["forward"]
        assert "estimates" in " ".join(report["notes"])
    if kind == "crash":
        assert (first["step"], first["evidence"]["phase"]) == (30, "data")
        traceback = done.stderr.partition("\nstepscope: failed")[0]
        assert "stepscope" not in traceback.replace(sys.prefix, "")  # The clone may be so named.


def test_a_healthy_run_on_a_busy_machine_has_no_findings_and_the_same_loss(shell, planted):
    plain = shell.python("planted.py", "none")
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        watched = shell("run", "--out", "out", "planted.py", "none", "chores")
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    report = shell.report()
    assert (report["findings"], report["steps"]) == ([], 60)
    assert watched.stdout == plain.stdout != ""
    assert report["outside_steps_s"]["validation"] > 2.1
    assert report["outside_steps_s"]["checkpoint"] > 2.1
    assert report["step_ms"]["p95"] < 600


def test_one_saturated_worker_among_idle_ones_is_found_on_a_busy_machine(shell, monkeypatch):
    class OneShard(torch.utils.data.IterableDataset):
        def __iter__(self):
            for _ in range(30 * (torch.utils.data.get_worker_info().id == 0)):
                time.sleep(0.06)
                yield torch.ones(1)

    waits = itertools.count(step=10**9)
    monkeypatch.setattr("stepscope.runs._capture.probes.run_queue.total_wait", waits.__next__)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with monitor(shell.folder / "out"), warnings.catch_warnings(action="ignore"):
        for x in torch.utils.data.DataLoader(OneShard(), num_workers=4):
            model(x).sum().backward()
            optimizer.step()
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["source"]) == ("input-bound", "time.sleep(0.06)")


def test_a_nan_is_bracketed_and_the_advised_command_finds_its_line(shell, planted):
    said = shell("run", "--out", "out", "planted.py", "nan", *["--a-long-option"] * 8).stderr
    (finding,) = shell.report()["findings"]
    evidence = finding["evidence"]
    assert finding["kind"] == "non-finite"
    assert evidence["command"] in map(str.strip, said.splitlines())
    assert evidence["last_finite_step"] < 30 <= evidence["first_bad_step"]

    done = shell("run", "--out", "again", *evidence["command"].split()[2:])
    report = shell.report("again")
    (finding,) = report["findings"]
    assert (done.returncode, report["status"], report["steps"]) == (1, "failed", 29)
    assert (finding["kind"], finding["step"], finding["location"]) == (
        "non-finite",
        30,
        planted["nan"],
    )
    assert re.search(rf"line +{planted['nan']}\n", done.stderr)
    assert "the times include the search for NaNs" in done.stderr
    assert (shell.folder / "again" / finding["evidence"]["picture"]).stat().st_size > 1000


def test_find_nan_lets_a_scalers_overflows_pass(shell):
    script = shell.script("""
        import torch
        model = torch.nn.Linear(4, 4)
        for fused in (False, True):
            optimizer = torch.optim.Adam(model.parameters(), fused=fused)
            scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
            for _ in range(8):
                with torch.autocast("cpu", torch.float16):
                    loss = model(torch.ones(4)).float().sum()
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
            assert scaler.get_scale() < 2.0**20
        print("passed")
        (model(torch.ones(4)) * 0).sum().log().backward()
    """)
    done = shell("run", "--out", "out", "--find-nan", script)
    assert (done.stdout, done.returncode) == ("passed\n", 1)
    assert shell.report()["findings"][0]["location"] == "train.py:15"


def test_find_nan_blames_a_bad_sample_on_the_data(shell):
    script = shell.script("""
        import torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        for x in torch.utils.data.DataLoader(torch.tensor([[1.0], [torch.nan]]), num_workers=1):
            model(x).sum().backward()
            optimizer.step()
    """)
    said = shell("run", "--out", "out", "--find-nan", script).stderr
    assert re.search(r"used by  \w", said)
    (finding,) = shell.report()["findings"]
    assert (finding["step"], finding["evidence"]["op"]) == (2, "input")
    assert "samples" in finding["advice"]


def test_memory_that_grows_with_the_steps_is_found(shell, planted):
    shell("run", "--out", "out", "planted.py", "leak")
    (finding,) = [each for each in shell.report()["findings"] if each["kind"] != "hot-spot"]
    assert finding["kind"] == "memory-growth"
    assert finding["evidence"]["bytes_per_step"] == pytest.approx(8 << 20, rel=0.25)


@pytest.mark.parametrize("words", ["spin", "stuck-sample fork"])
def test_a_hang_in_the_model_or_a_worker_is_announced_with_its_line(shell, planted, words):
    process = shell.start("run", "--out", "out", "--hang-after", "4", "planted.py", *words.split())
    shell.read_until(process.stderr, "step 30")
    finding = shell.report()["findings"][0]
    assert (finding["kind"], finding["location"]) == ("hang", planted[words.split()[0]])


@pytest.mark.parametrize(
    ("update", "wait_in_loop", "status"),
    [
        ("first.step()", True, "hung"),
        ("for each in (first, second): each.step()", True, "hung"),
        ("first.step(lambda: model(x).sum().backward())", True, "hung"),
        ("first.step()", False, "running"),
    ],
    ids=["plain", "optimizers", "closure", "after"],
)
def test_only_silence_within_the_loop_gets_the_short_patience(
    shell, monkeypatch, update, wait_in_loop, status
):
    monkeypatch.setattr("stepscope.runs._thresholds.HANG_LEAST_S", 1)
    script = shell.script(f"""
        import time, torch
        def wait():
            time.sleep(3), print("ready", flush=True), time.sleep(100)
        model = torch.nn.Linear(1, 1)
        first, second = (torch.optim.SGD([each]) for each in model.parameters())
        for step, x in enumerate(torch.ones(30, 1)):
            loss = model(x).sum()
            step == 20 and {wait_in_loop} and wait()
            loss.backward()
            {update}
        wait()
    """)
    shell.read_until(shell.start("run", "--out", "out", script).stdout, "ready")
    assert shell.report()["status"] == status


def test_the_models_own_work_is_no_hot_spot_and_scoring_it_no_stall(shell):
    weight, head, x = (
        torch.randn(512, 512, requires_grad=True),
        torch.nn.Linear(512, 128),
        torch.ones(512, 512),
    )
    optimizer = torch.optim.SGD([weight], lr=0)
    with monitor(shell.folder / "out"):
        for step in range(200):
            hidden = x @ weight
            head(hidden).sum().backward()
            optimizer.step()
            until = time.monotonic() + (step == 100)
            while time.monotonic() < until:
                head(x)
    assert shell.report()["findings"] == []


def test_a_nan_in_the_very_last_step_is_reported(shell, monkeypatch):
    monkeypatch.setattr("stepscope.runs._capture.probes.pacing._SHORTEST_PAUSE_NS", 10**9)
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    with monitor(shell.folder / "out"):
        for factor in [1, 1, 1, 1, torch.nan]:
            time.sleep(0.06)
            (weight * factor).sum().backward()
            optimizer.step()
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["step"]) == ("non-finite", 5)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("ctypes.string_at(0)", "to SIGSEGV"),
        ("time.sleep(1), os.kill(os.getpid(), 9)", "last held"),
    ],
)
def test_a_worker_that_dies_gives_its_own_line(shell, fault, said):
    script = shell.script(f"""
        import ctypes, os, time, torch
        def collate(samples):
            if samples == [5]:
                {fault}
        for _ in torch.utils.data.DataLoader(range(9), num_workers=1, collate_fn=collate):
            pass
    """)
    done = shell("run", "--out", "out", script)
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["location"]) == ("crash", "train.py:4")
    assert said in finding["summary"]
    assert ("Unexpected segmentation fault" in done.stderr) is ("SEGV" in said)
