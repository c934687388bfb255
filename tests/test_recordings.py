"""What each released format version wrote still opens, whole."""

from pathlib import Path

import pytest

from stepscope.core import Counter, Log, Mark, Phase, Range, read
from stepscope.profiling import write_trace
from stepscope.runs._reporting import analyse

V1 = Path(__file__).parent / "recordings" / "v1"


@pytest.fixture(autouse=True)
def _on_another_machine(monkeypatch):
    monkeypatch.setattr("stepscope.core._host.identity.system", lambda: "not the one that recorded")


@pytest.mark.parametrize(("name", "recorder"), [("events", "native"), ("twin", "python")])
def test_every_kind_of_event(name, recorder):
    recording = read(V1 / name)
    main, worker = recording.processes
    assert (main.name, worker.name, main.recorder) == ("main", "worker", recorder)
    assert [
        (e.label, e.value, e.lane.task, e.detached, bool(e.end)) for e in main.events(Range)
    ] == [
        (("inner é😀", "library", 7, None), 42, 0, False, True),
        (("outer", "library", "io", 0xFF00FF00), {"shard": 3}, 0, False, True),
        (("task", "", None, None), None, 5, False, True),
        (("started", "", None, None), 1.5, 0, True, True),
        (("left open", "", None, None), None, 0, False, False),
    ]
    assert [(e.label.name, e.value, e.lane.thread_name) for e in main.events(Mark, Counter)] == [
        ("mark", "text", "MainThread"),
        ("loss", 0.5, "MainThread"),
        ("from a thread", None, "helper"),
    ]
    assert [(e.label.name, e.level, e.message) for e in main.events(Log)] == [
        ("app", 30, "a log line")
    ]
    assert [e.label.name for e in main.events(Phase)] == ["forward"]
    assert [e.label.name for e in worker.events()] == ["from a worker"]
    assert recording.warnings == []


@pytest.mark.parametrize(
    ("name", "status", "steps", "findings"),
    [
        ("ranks", "failed", 30, [("crash", 1, "train.py:22"), ("straggler", 1, "train.py:6")]),
        ("hang", "interrupted", 3, [("hang", 0, "hang.py:7")]),
        ("nan", "failed", 3, [("non-finite", 0, "nan.py:10")]),
    ],
)
def test_each_run_gives_its_report(name, status, steps, findings):
    recording, _, report = analyse([str(V1 / name)])
    assert (report["status"], report["steps"]) == (status, steps)
    assert [(f["kind"], f["rank"], f["location"]) for f in report["findings"]] == findings
    assert recording.warnings == []


def test_what_was_searched_stopped_or_dropped_is_still_said():
    report = analyse([str(V1 / "search")]).report
    assert (report["status"], report["steps"], report["findings"]) == ("finished", 6, [])
    assert "stopped watching" in report["notes"][0]
    assert "From step 3 on" in report["notes"][1]
    assert "from ended workers" in read(V1 / "swept").dropped[0]


def test_every_table_is_read():
    _, run, report = analyse([str(V1 / "ranks")])
    rank = run.ranks[1]
    assert all(map(len, (rank.samples, rank.worker_samples, rank.memory, rank.loss, rank.compiles)))
    assert report["outside_steps_s"]["validation"] == pytest.approx(0.1, abs=0.02)
    assert report["outside_steps_s"]["checkpoint"] > 0
    assert analyse([str(V1 / "nan")]).report["phases"]["backward"] == 0.5


@pytest.mark.needs("node")
@pytest.mark.parametrize("name", ["events", "twin", "ranks", "hang", "nan"])
def test_each_gives_a_trace(name, tmp_path, perfetto):
    write_trace(read(V1 / name), tmp_path / "trace.json")
    assert perfetto.load(tmp_path / "trace.json").query("select count(*) from slice")[0][0] >= 5
