import itertools
import math
import threading
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepscope.core import Counter, Mark, Phase, Range, read, record
from stepscope.core.plugin import Label, current_journal

texts = st.text(st.characters(), max_size=20)
names = st.tuples(
    texts,
    texts,
    st.none() | st.integers(1, 2**32 - 1) | texts.filter(bool),
    st.none() | st.integers(1, 2**32 - 1),
)
plain = st.text(max_size=20)
values = st.none() | st.integers() | st.floats(allow_nan=False) | st.dictionaries(plain, plain)
trees = st.recursive(
    st.tuples(names, values, st.none()),
    lambda inner: st.tuples(names, values, st.lists(inner, max_size=4)),
)


def events(directory, *types):
    (process,) = read(directory).processes
    return list(process.events(*types))


def test_any_tree_of_ranges_and_marks_reads_back(recorder, storage, tmp_path):
    numbers = itertools.count()

    def write(name, value, children):
        if children is None:
            recorder.mark(Label(*name), value)
            return [(Mark, name, value)]
        recorder.begin(Label(*name), value=value)
        inner = [event for child in children for event in write(*child)]
        recorder.end(Label(*name))
        return [*inner, (Range, name, value)]

    @given(trees)
    @settings(suppress_health_check=[HealthCheck.too_slow], max_examples=30)
    def check(tree):
        with record(tmp_path / str(next(numbers))) as directory:
            expected = write(*tree)
        assert [(type(e), e.label, e.value) for e in events(directory)] == expected

    check()


def test_times_are_unix_times_and_nested_time_is_counted_by_domain(recorder, out):
    outer, other, inner = Label("outer"), Label("other", "library"), Label("inner")
    before = time.time_ns()
    with record(out):
        for label in (outer, other, inner):
            recorder.begin(label)
        for label in (inner, other, outer):
            recorder.end(label)
    inner, other, outer = events(out)
    assert before - 10**8 < outer.start <= inner.start <= inner.end <= outer.end
    assert outer.end < time.time_ns() + 10**8
    assert (outer.nested_ns, other.nested_ns) == (inner.end - inner.start, 0)


def test_event_times_stay_within_microseconds_of_the_system_clock(recorder, out):
    label = Label("x")
    with record(out):
        for _ in range(50_000):
            recorder.mark(label, time.monotonic_ns())
    offset = read(out).processes[0].clock_offset
    for event, following in itertools.pairwise(events(out)):
        assert event.value - 2000 <= event.time - offset <= following.value + 2000


def test_tasks_keep_their_own_ranges(recorder, out):
    label = Label("work")
    with record(out):
        recorder.begin(label, "first", task=1)
        recorder.begin(label, "second", task=2)
        recorder.end(label, task=1)
    assert [(e.value, e.lane.task, e.end is None) for e in events(out)] == [
        ("first", 1, False),
        ("second", 2, True),
    ]


def test_a_started_range_may_stop_on_another_thread(recorder, out):
    with record(out):
        range_id = recorder.start(Label("request"), 7)
        thread = threading.Thread(target=recorder.stop, args=(range_id,))
        thread.start()
        thread.join()
    (event,) = events(out)
    assert (event.value, event.detached, event.lane.thread_name) == (7, True, "MainThread")
    assert event.end >= event.start


def test_threads_do_not_mix_their_ranges(recorder, storage, out):
    label = Label("work")

    def work(number):
        for _ in range(5000):
            recorder.begin(label, number)
            recorder.end(label)

    with record(out):
        threads = [threading.Thread(target=work, args=(n,), name=f"t{n}") for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    found = events(out)
    assert len(found) == 20_000
    assert all(e.end and e.lane.thread_name == f"t{e.value}" for e in found)


def test_an_end_whose_beginning_was_not_recorded_closes_nothing(recorder, out):
    recorder.begin(Label("early"))
    with record(out):
        recorder.begin(Label("open"))
        recorder.end(Label("early"))
    assert [(e.label.name, e.end) for e in events(out)] == [("open", None)]


def test_phases_follow_each_other_and_can_be_renamed(recorder, out):
    with record(out):
        recorder.enter_phase(Label("data"))
        recorder.enter_phase(Label("other"))
        recorder.rename_phase(Label("forward"))
        recorder.enter_phase(None)
        recorder.enter_phase(Label("backward"))
        for _ in range(10_000):
            recorder.mark(Label("noise"))
    data, forward, backward = events(out, Phase)
    assert [p.label.name for p in (data, forward, backward)] == ["data", "forward", "backward"]
    assert (data.end, backward.end) == (forward.start, None)
    assert read(out).processes[0].last_phase() == backward


def test_counters_keep_nan_and_odd_values_become_text(recorder, out):
    with record(out):
        recorder.counter(Label("loss"), math.nan)
        recorder.mark(Label("odd"), {"type": int, 3: (math.inf, True)})
    assert math.isnan(events(out, Counter)[0].value)
    assert events(out, Mark)[0].value == {"type": "<class 'int'>", "3": ["inf", True]}


def test_long_names_and_values_are_cut_at_their_limits(recorder, storage, out):
    with record(out, max_event_mib=1):
        recorder.mark(Label("x" * 5000, "y" * 5000, "z" * 5000), "v" * 199_000)
        recorder.mark(Label("big"), "v" * 300_000)
    first, second = events(out)
    assert (first.label.name, len(first.value)) == ("x" * 4096, 199_000)
    assert second.value.endswith("vvv...")


def test_something_that_is_no_label_is_refused_even_when_not_recording(recorder):
    with pytest.raises(TypeError, match="expected a Label, not 'x'"):
        recorder.begin("x")
    with pytest.raises(TypeError):
        recorder.end(Label("x"), colour=1)


def test_a_later_row_for_a_step_replaces_the_earlier(storage, out):
    with record(out):
        append = current_journal().table("steps", {"step": "I", "end": "q", "span": "f"})
        for row in [(1, 10**9, 1), (1, 2 * 10**9, 2), (2, 3 * 10**9, 1)]:
            append(*row)
        current_journal().note("process", name="trainer", rank=3)
    (process,) = read(out).processes
    assert [(s.number, s.end - s.start) for s in process.steps()] == [(1, 2 * 10**9), (2, 10**9)]
    assert (process.name, process.rank) == ("trainer", 3)
    assert len(process.table("steps", last=1).rows) == 20


def test_an_inner_recording_takes_the_events_until_it_ends(recorder, storage, tmp_path):
    with record(tmp_path / "outer"):
        recorder.begin(Label("around"))
        with record(tmp_path / "inner"):
            recorder.mark(Label("inside"))
        recorder.end(Label("around"))
    assert [e.label.name for e in events(tmp_path / "inner")] == ["inside"]
    assert [(e.label.name, bool(e.end)) for e in events(tmp_path / "outer")] == [("around", True)]
    assert not recorder.is_recording()
