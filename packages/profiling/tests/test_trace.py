"""Every trace here is loaded by Perfetto's engine, which must report no error."""

import asyncio
import gzip
import itertools
import json
import logging
import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepscope.profiling as nvtx
from stepscope.core import Mark, Range, StepscopeError, read, record
from stepscope.core.plugin import Label, current_journal, enter_phase
from stepscope.profiling._trace import nesting

pytestmark = pytest.mark.needs("node")

ROWS = """
    select process.name as p, thread.name as t, slice.name as s from slice
    join thread_track on track_id = thread_track.id
    join thread using (utid) join process using (upid)
"""


@pytest.fixture
def load(perfetto, out, tmp_path):
    def export(name="trace.json", **options):
        nvtx.write_trace(read(out), tmp_path / name, **options)
        return perfetto.load(tmp_path / name)

    return export


def train(steps):
    table = current_journal().table("steps", {"step": "q", "end": "q", "span": "d"})
    with nvtx.annotate("epoch"), nvtx.annotate("loop"):
        for number in range(1, steps + 1):
            start = time.monotonic_ns()
            enter_phase(Label("forward"))
            with nvtx.annotate("work", payload=number):
                nvtx.counter("step", number)
            enter_phase(None)
            table(number, end := time.monotonic_ns(), (end - start) / 1e9)


@pytest.mark.parametrize("name", ["trace.json", "trace.json.gz"])
def test_ranges_keep_their_times_to_the_nanosecond(load, out, tmp_path, name):
    with record(out):
        for _ in range(1500):
            with nvtx.annotate("outer"), nvtx.annotate("inner"):
                pass
    slices = load(name).query("select name, ts, dur, depth from slice")
    with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "rb") as file:
        base = json.load(file)["baseTimeNanoseconds"]
    assert sorted(slices) == sorted(
        (each.label.name, each.start - base, each.end - each.start, each.label.name == "inner")
        for each in read(out).processes[0].events(Range)
    )


def test_steps_phases_counters_marks_and_logs_have_their_places(load, out):
    with record(out):
        train(2)
        with nvtx.annotate("saved", domain="lib", category="io", payload={"shard": 3}):
            nvtx.mark("saved", domain="lib", category="io", payload={"shard": 3})
        nvtx.counter("loss", math.nan)
        logging.getLogger("data").warning("shard is empty\nsecond line")
    trace = load()
    assert {row[1:] for row in trace.query(ROWS)} == {
        *(("MainThread", name) for name in ("epoch", "loop", "work", "saved", "loss = nan")),
        ("Steps", "step 1"),
        ("Steps", "step 2"),
        ("Phases", "forward"),
        ("Log", "WARNING: shard is empty"),
    }
    assert trace.query("select value from counter order by ts") == [(1,), (2,)]
    assert (
        trace.query("""
        select category, extract_arg(arg_set_id, 'args.category') as c,
        extract_arg(arg_set_id, 'args.payload.shard') as p from slice where name = 'saved'
    """)
        == [("lib", "io", 3)] * 2
    )


def use_everywhere(text):
    with nvtx.annotate(text, domain=text, category=text, payload={text: [text, math.inf]}):
        nvtx.mark(text, payload=math.nan), nvtx.counter(text, 1)
        nvtx.end_range(nvtx.start_range(text))


def test_any_text_stays_text(load, out):
    shown = {text: text for text in ('a "quoted", \\ name', 'two\n"lines"\t', "🚀 é \u2028", '"}]')}
    shown |= {"a\ud800\0\x1b": "a<U+D800><U+0000><U+001B>", "": "(unnamed)"}
    with record(out):
        for text in shown:
            use_everywhere(text)
    names = [name for (name,) in load().query("select name from slice")]
    assert sorted(names) == sorted([*shown.values()] * 3)


def test_no_mix_of_json_punctuation_loses_an_event(load, out):
    texts = ["".join(each) for each in itertools.product('\\"}u\n', repeat=4)]
    with record(out):
        for text in texts:
            use_everywhere(text)
    assert len(load().query("select id from slice")) == 3 * len(texts)


def test_ranges_that_overlap_are_all_shown(load, out):
    @nvtx.annotate
    def generator():
        with nvtx.annotate("held"):
            yield

    @nvtx.annotate
    async def task():
        await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task(), task())

    with record(out):
        nvtx.push_range("a", domain="a"), nvtx.push_range("b", domain="b")
        nvtx.pop_range("a"), nvtx.pop_range("b")
        for range_id in [nvtx.start_range("started") for _ in range(3)]:
            nvtx.end_range(range_id)
        list(generator())
        asyncio.run(main())
    trace, ranges = load(), read(out).processes[0].events(Range)
    expected = sorted((each.label.name, each.end - each.start) for each in ranges)
    assert sorted(trace.query("select name, dur from slice")) == expected
    rows = {thread for _, thread, name in trace.query(ROWS) if name == "task"}
    assert rows == {"MainThread task 1", "MainThread task 2"}


@given(st.permutations(range(40)))
def test_admitted_slices_never_cross_although_most_are_spilled(times):
    ranges = sorted((sorted(times[at : at + 2]) for at in range(0, 40, 2)), key=lambda r: r[1])
    ranges = [(-2 * n, -2 * n + 1) for n in range(9, 0, -1)] + ranges + [(-17, 99)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nesting, "_BLOCK", 2)
        track = nesting.Nesting(spill := nesting.Spill())
        admitted = [each for each in ranges if track.admit(*each)]
        spill.close()
    assert not any(a < c < b < d for (a, b), (c, d) in itertools.permutations(admitted, 2))
    assert admitted[-1] == ranges[-1]


def test_ranks_workers_and_threads_are_named_and_a_kill_leaves_ranges_open(load, python):
    code = """
        import multiprocessing, signal, threading
        with record("out"), nvtx.annotate("stuck"):
            threads = threading.Thread(target=nvtx.mark, args=["t"], name="loader")
            worker = multiprocessing.get_context("fork").Process(target=nvtx.mark, args=["w"])
            for each in (worker, threads):
                each.start(), each.join()
            nvtx.start_range("started")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    python(code, status=-9, RANK="1", WORLD_SIZE="2")
    trace = load()
    assert set(trace.query(ROWS)) == {
        ("rank 1", "MainThread", "stuck"),
        ("rank 1", "loader", "t"),
        ("rank 1 worker", "MainThread", "w"),
    }
    unfinished = "select name, dur from slice where extract_arg(arg_set_id, 'args.unfinished')"
    assert sorted(trace.query(unfinished)) == [("started", -1), ("stuck", -1)]


def test_a_choice_of_steps_keeps_only_their_time(load, out):
    with record(out):
        train(9)
    trace = load(steps=(4, 5))
    assert [row[2] for row in trace.query(ROWS) if row[1] == "Steps"] == ["step 4", "step 5"]
    assert trace.query("select value from counter order by ts") == [(4,), (5,)]
    steps = list(read(out).processes[0].steps())
    cut = "select name, dur, depth from slice where extract_arg(arg_set_id, 'args.uncut_ms')"
    span = steps[4].end - steps[3].start
    assert sorted(trace.query(cut)) == [("epoch", span, 0), ("loop", span, 1)]


@pytest.mark.parametrize(
    ("steps", "message"),
    [((7, 8), "no steps from 7 to 8: its steps are 1 to 2"), ((2, 1), "first")],
)
def test_steps_that_are_not_there_are_refused(out, tmp_path, steps, message):
    with record(out):
        train(2)
    with pytest.raises(StepscopeError, match=message):
        nvtx.write_trace(out, tmp_path / "trace.json", steps=steps)
    assert list(tmp_path.iterdir()) == [out]


def test_a_choice_of_steps_is_refused_where_there_are_none(out, tmp_path):
    with record(out):
        nvtx.mark("m")
    with pytest.raises(StepscopeError, match="no steps at all"):
        nvtx.write_trace(out, tmp_path / "trace.json", steps=(1, 2))


def three_marks(out):
    """The seconds, from the recording's start, of three marks inside a range that never ends."""
    with record(out):
        nvtx.start_range("unfinished")
        with nvtx.annotate("whole"):
            for name in "abc":
                nvtx.mark(name)
    [process] = read(out).processes
    [whole] = [each for each in process.events(Range) if each.end]
    marks = [(mark.time - process.started) / 1e9 for mark in process.events(Mark)]
    return *marks, (whole.end - process.started) / 1e9


def test_a_choice_of_seconds_keeps_only_that_time(load, out):
    a, b, c, end = three_marks(out)
    before, after = (a + b) / 2, (b + c) / 2

    def shown(*seconds):
        return dict(load(seconds=seconds).query("select name, dur from slice"))

    middle = shown(before, after)
    assert set(middle) == {"unfinished", "whole", "b"}
    assert middle["whole"] == middle["unfinished"] == pytest.approx((after - before) * 1e9, abs=2)
    assert set(shown(None, after)) == {"unfinished", "whole", "a", "b"}
    assert set(shown(before, after - end)) == set(middle)
    for tail in shown(after, None), shown(after - end, None), shown(after, 1e6):
        assert (set(tail), tail["unfinished"]) == ({"unfinished", "whole", "c"}, -1)
    assert shown(-math.inf, math.inf) == dict(load().query("select name, dur from slice"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": (900, 901)}, "no time from 900 to 901 seconds: it lasts "),
        ({"seconds": (None, -900)}, "no time from 0 to -"),
        ({"seconds": (2, 1)}, "start sooner"),
        ({"seconds": (math.nan, 1)}, "start sooner"),
        ({"seconds": ("1", "2")}, "a number or None"),
        ({"seconds": 5}, r"\(start, end\)"),
        ({"seconds": (0, 1), "steps": (1, 2)}, "only one"),
    ],
)
def test_seconds_that_are_not_there_are_refused(out, tmp_path, options, message):
    three_marks(out)
    with pytest.raises(StepscopeError, match=message):
        nvtx.write_trace(out, tmp_path / "trace.json", **options)
    assert list(tmp_path.iterdir()) == [out]


def test_what_the_cap_dropped_is_said(load, out):
    with record(out, max_event_mib=1):
        for _ in range(100):
            with nvtx.annotate("big", payload="x" * 50_000):
                pass
    shown = {name for (name,) in load().query("select name from slice")}
    assert shown == {"big", "events dropped by the cap", *read(out).dropped}


def test_an_empty_recording_gives_a_trace_that_opens(load, out):
    with record(out):
        pass
    assert load().query("select name from slice") == []


def test_a_failed_write_names_the_cause_and_leaves_the_old_file(python, tmp_path):
    (tmp_path / "trace.json").write_text("old")
    code = """
        import resource
        with record("out"):
            for _ in range(1000):
                nvtx.mark("m")
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for path in ("trace.json", "missing/trace.json", "out"):
            try:
                nvtx.write_trace("out", path)
            except Exception as error:
                print(type(error).__name__, error)
    """
    assert python(code).splitlines() == [
        "StepscopeError cannot write a trace to trace.json: File too large",
        "StepscopeError cannot write a trace to missing/trace.json: No such file or directory",
        "StepscopeError cannot write a trace to out: Is a directory",
    ]
    assert (tmp_path / "trace.json").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"out", "script.py", "trace.json"}
