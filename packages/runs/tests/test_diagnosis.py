"""Diagnosis of generated recordings, for what real runs cannot give on demand."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._schema.phases import BACKWARD, DATA, FORWARD, OTHER


def healthy(ranks=1, steps=200):
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (ranks, steps, 5))
    return np.array([0.001, 0.01, 0.02, 0.002, 0.001]) * noise


def delayed(phases, rank, steps, phase, seconds):
    """One rank is slow, and the others wait for it in backward."""
    phases[:, steps, BACKWARD] += seconds
    phases[rank, steps, BACKWARD] -= seconds
    phases[rank, steps, phase] += seconds
    return phases


def found(shell, *directories):
    return [(f["kind"], f["rank"]) for f in shell.report(*directories)["findings"]]


def test_a_healthy_job_has_no_findings_and_shares_that_sum_to_one(shell, generate):
    generate(healthy(8))
    report = shell.report()
    assert report["findings"] == []
    assert sum(report["phases"].values()) == pytest.approx(1)


def test_one_straggler_among_many_is_named_with_its_line(shell, generate):
    generate(delayed(healthy(32), 19, slice(None), FORWARD, 0.02))
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["rank"], finding["location"]) == (
        "straggler",
        19,
        "train.py:11",
    )
    assert finding["lost_s"] == pytest.approx(199 * 0.02, rel=0.1)


@pytest.mark.parametrize(("scale", "expected"), [(1, []), (10, [("input-bound", None)])])
def test_a_modest_share_of_waiting_counts_only_if_the_waits_are_long(
    shell, generate, scale, expected
):
    phases = healthy()
    phases[..., DATA] *= 6
    generate(phases * scale)
    assert found(shell) == expected


def test_hosts_clocks_need_not_agree(shell, generate):
    phases = delayed(healthy(2), 1, slice(None), DATA, 0.04)
    generate(phases[:1], "a", world_size=2, clock_ns=10**15)
    generate(phases[1:], "b", world_size=2, first_rank=1)
    assert found(shell, "a", "b") == [("straggler", 1)]
    assert "covers 1 of 2 ranks" in shell.report("a")["notes"][0]


def test_one_long_delay_is_a_stall_and_many_are_a_straggler(shell, generate):
    generate(delayed(healthy(4), 2, [90], OTHER, 3), "once")
    generate(delayed(healthy(4), 2, slice(20, None, 20), OTHER, 0.8), "often")
    assert found(shell, "once") == [("stall", 2)]
    assert found(shell, "often") == [("straggler", 2)]


def test_time_spent_waiting_for_a_core_is_no_stall(shell, generate):
    phases, queued = healthy(), np.zeros((1, 200))
    phases[0, 90, FORWARD] += 1.5
    queued[0, 90] = 1.4
    generate(phases, queued=queued)
    assert found(shell) == []


@pytest.mark.parametrize(("queued", "kinds"), [(0, [("input-bound", None)]), (0.02, [])])
def test_waiting_for_idle_workers_on_a_busy_machine_is_a_note_and_no_finding(
    shell, generate, queued, kinds
):
    phases = healthy()
    phases[..., DATA] += 0.015
    generate(phases, queued=np.full((1, 200), queued), workers=1)
    assert found(shell) == kinds
    assert ("busy: for 41% of" in " ".join(shell.report()["notes"])) is bool(queued)


def test_a_run_that_changes_pace_has_not_stalled(shell, generate):
    phases = healthy(steps=400)
    phases[0, 300:] *= 30
    generate(phases)
    assert found(shell) == []


def test_slow_first_steps_are_warm_up(shell, generate):
    phases = healthy()
    phases[0, :3, FORWARD] += 4
    generate(phases)
    report = shell.report()
    assert report["findings"] == []
    assert report["outside_steps_s"]["warmup"] == pytest.approx(12.1, abs=0.1)


def test_what_host_timers_cannot_know_of_a_device_is_withheld(shell, generate):
    phases = delayed(healthy(2), 1, slice(None), FORWARD, 0.04)
    generate(phases, device="mps", sharded=True)
    report = shell.report()
    assert report["findings"] == []
    assert "estimates from the host's clock" in report["notes"][0]
    assert "in data only" in report["notes"][1]


def test_the_manual_states_every_threshold():
    page = (Path(__file__).parents[3] / "docs" / "findings.md").read_text(encoding="utf-8")
    stated = dict(re.findall(r"\| `([A-Z_]+)` \| ([\d.]+) \|", page))
    actual = {name: value for name, value in vars(thresholds).items() if name.isupper()}
    assert {name: float(value) for name, value in stated.items()} == actual


def numbers_in_decisions(tree):
    """Numbers that are compared against, and numbers that a module keeps under a name."""
    compared = [node for node in ast.walk(tree) if isinstance(node, ast.Compare)]
    named = [
        node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        and not re.fullmatch(r"_MOST_\w+|_LONGEST_\w+|SCHEMA", ast.unparse(node.targets[0]))
        and isinstance(node.value, ast.Constant)
    ]
    return [
        node
        for root in compared + named
        for node in ast.walk(root)
        if isinstance(node, ast.Constant) and type(node.value) in (int, float)
        if node.value not in (0, 1, 1e9)
    ]


def test_analysis_has_no_threshold_of_its_own():
    assert numbers_in_decisions(ast.parse("_LIMIT = 3\nx > y / 2")) != []
    files = (Path(thresholds.__file__).parent / "_analysis").rglob("*.py")
    found = [
        f"{path.name}:{node.lineno}"
        for path in files
        if path.name != "wording.py"  # It chooses units, and decides nothing.
        for node in numbers_in_decisions(ast.parse(path.read_text(encoding="utf-8")))
    ]
    assert found == []


def test_a_finding_is_withheld_when_what_it_needs_was_lost_and_the_report_says_so(shell, generate):
    phases = healthy()
    phases[0, 90, OTHER] += 3
    generate(phases, "whole")
    generate(phases, "partial", lost=["checkpoints"])
    (stall,) = shell.report("whole")["findings"]
    assert stall["summary"].endswith(
        "The time was spent at train.py:14, outside the forward pass, backward pass and optimizer."
    )
    report = shell.report("partial")
    assert report["findings"] == []
    assert report["notes"][1] == "So these kinds of finding may have been missed: stall."
