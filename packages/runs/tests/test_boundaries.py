"""The buffer and the span wrapper. Every test runs on the native module and on its Python twin."""

import contextlib
import copy
import functools
import gc
import inspect
import itertools
import mmap
import os
import pickle
import threading
import traceback

import pytest

from stepscope.runs._capture import boundaries, boundaries_twin
from stepscope.runs._capture.guard import Guard
from stepscope.runs._schema import boundaries as layout
from stepscope.runs._schema.boundaries import BEGIN_FETCH, END_FETCH, EVAL_MODE, RELEASED

SCALED = layout.BEGIN_SCALED_UPDATE


class Subject:
    pass


class Buffer:
    """An attached buffer that follows this thread, and for which no probe is ever due."""

    def __init__(self, backend, span):
        self.backend, self._span = backend, span
        self.memory = mmap.mmap(-1, layout.BUFFER_SIZE)
        self.words = memoryview(self.memory).cast("q")
        self.words[layout.THREAD] = backend.thread_id()
        for kind in layout.KINDS:
            self.words[layout.FIRST_DUE + kind] = 2**63 - 1
        self.handled, self.errors = [], []
        self.attach(lambda: 7)

    def attach(self, graph_counter):
        self.backend.attach(self.memory, graph_counter, lambda *call: self.handled.append(call))

    def span(self, function, keyword="self", kinds=(BEGIN_FETCH, END_FETCH)):
        guard = Guard("test", "", pytest.fail)
        return self._span(function, guard, kinds, keyword, self.errors.append)

    def slots(self):
        content = layout.slots_between(memoryview(self.memory), 0, self.words[layout.APPENDED])
        return list(layout.SLOT.iter_unpack(content))

    def kinds(self):
        return [slot[0] for slot in self.slots()]


@pytest.fixture(params=["native", "twin"])
def buffer(request, monkeypatch):
    if request.param == "native":
        assert boundaries.backend is not boundaries_twin
        span = boundaries.span
    else:
        monkeypatch.setattr(boundaries, "backend", boundaries_twin)
        span = boundaries_twin.span
    yield Buffer(boundaries.backend, span)
    boundaries.backend.attach(None, None, None)


def test_a_boundary_has_its_kind_its_key_its_time_and_the_graph_counter(buffer):
    subject = Subject()
    key, before = boundaries.key_of(subject), buffer.backend.append(END_FETCH, 0, 0)
    buffer.backend.emit(BEGIN_FETCH, subject)
    after = buffer.backend.append(EVAL_MODE, 0, 0)
    kind, found, time, graph = buffer.slots()[1]
    assert (kind, found, graph, buffer.handled) == (BEGIN_FETCH, key, 7, [])
    assert before <= time <= after


def emit_on_another_thread(buffer):
    thread = threading.Thread(target=buffer.backend.emit, args=(BEGIN_FETCH, None))
    thread.start()
    thread.join()


def emit_when_a_probe_is_due(buffer):
    buffer.words[layout.FIRST_DUE + BEGIN_FETCH] = 0
    buffer.backend.emit(BEGIN_FETCH, None)


def emit_into_a_half_full_buffer(buffer):
    buffer.words[layout.SAVED] = -layout.CAPACITY // 2
    buffer.backend.emit(BEGIN_FETCH, None)


def emit_for_a_new_subject(buffer):
    buffer.backend.emit(BEGIN_FETCH, Subject())


def emit_with_a_broken_counter(buffer):
    buffer.attach(lambda: 1 / 0)
    buffer.backend.append(END_FETCH, 0, 0)
    buffer.words[layout.APPENDED] = 0
    buffer.backend.emit(BEGIN_FETCH, None)


@pytest.mark.parametrize(
    "emit",
    [
        emit_on_another_thread,
        emit_when_a_probe_is_due,
        emit_into_a_half_full_buffer,
        emit_for_a_new_subject,
        emit_with_a_broken_counter,
    ],
)
def test_the_handler_gets_whatever_needs_more_than_appending(buffer, emit):
    emit(buffer)
    assert ([kind for kind, _ in buffer.handled], buffer.slots()) == ([BEGIN_FETCH], [])


def test_the_graph_counter_is_read_only_before_a_backward_pass_and_after_a_fetch(buffer):
    buffer.attach(itertools.count(1).__next__)
    for kind in layout.KINDS:
        buffer.backend.append(EVAL_MODE, 0, 0)
        buffer.backend.emit(kind, None)
        buffer.backend.emit(EVAL_MODE, None)
    slots = buffer.slots()
    assert [slot[0] for slot in slots[1::3] if slot[3]] == [layout.BEGIN_BACKWARD]
    changed = [a[0] for a, b in zip(slots[1::3], slots[2::3], strict=True) if a[3] != b[3]]
    assert set(changed) == layout.FETCH_ENDS


def test_only_the_keyed_kinds_ask_for_a_key(buffer):
    for kind in layout.KINDS:
        buffer.backend.emit(kind, Subject())
    assert {kind for kind, _ in buffer.handled} == layout.KEYED_KINDS


def update(buffer, optimizer, work=int):
    """Calls the hooks as torch does: from one frame, and the second only if the work succeeds."""
    buffer.backend.begin_update(optimizer, (), {})
    work()
    buffer.backend.end_update(optimizer, (), {})


def test_only_the_outermost_update_begins_and_ends(buffer):
    optimizer = Subject()
    key = boundaries.key_of(optimizer)
    scaled = buffer.span(
        lambda _, optimizer: update(buffer, optimizer), "optimizer", (SCALED, layout.END_UPDATE)
    )
    update(buffer, optimizer, lambda: scaled(None, optimizer))
    scaled(None, optimizer=optimizer)
    inner, end = (layout.BEGIN_INNER_UPDATE, 0), (layout.END_UPDATE, key)
    expected = [(layout.BEGIN_UPDATE, key), inner, end, (SCALED, 0), inner, end]
    assert [slot[:2] for slot in buffer.slots()] == expected


@pytest.mark.parametrize("depth", [0, 3])
def test_an_update_that_raised_does_not_swallow_later_ones(buffer, depth):
    def deeper(depth):
        return deeper(depth - 1) if depth else update(buffer, None)

    with contextlib.suppress(ZeroDivisionError):
        update(buffer, None, lambda: 1 / 0)
    deeper(depth)
    assert buffer.kinds() == [layout.BEGIN_UPDATE, layout.BEGIN_UPDATE, layout.END_UPDATE]


def test_the_ring_keeps_the_newest_boundaries_in_order(buffer):
    for number in range(layout.CAPACITY + 10):
        buffer.backend.append(EVAL_MODE, 0, number)
    assert [slot[3] for slot in buffer.slots()] == list(range(10, layout.CAPACITY + 10))


def test_a_subject_is_not_kept_alive_and_its_key_is_never_reused(buffer):
    keys = [boundaries.key_of(Subject()) for _ in range(3)]
    assert [slot[:2] for slot in buffer.slots()] == [(RELEASED, key) for key in keys]
    assert len(set(keys)) == 3
    assert boundaries.subject_of(keys[0]) is None


def test_a_span_passes_its_call_through_and_reports_only_the_outermost(buffer):
    inner = buffer.span(lambda first, *rest, **named: (first, rest, named))
    assert buffer.span(inner)(None, 2, x=3) == (None, (2,), {"x": 3})
    assert buffer.kinds() == [BEGIN_FETCH, END_FETCH]


def test_a_spans_subject_may_be_given_by_name(buffer):
    subject = Subject()
    buffer.span(lambda other, tensors: None, "tensors")(other=1, tensors=subject)
    assert buffer.handled == [(BEGIN_FETCH, subject)]


def test_a_span_that_raises_adds_no_frame_and_does_not_block_the_next(buffer):
    def fails():
        raise KeyError

    with pytest.raises(KeyError) as raised:
        buffer.span(fails)()
    assert [frame.name for frame in traceback.extract_tb(raised.tb)][1:] == ["fails"]
    assert buffer.errors == [raised.value]
    buffer.span(int)()
    assert buffer.kinds() == [BEGIN_FETCH, BEGIN_FETCH, END_FETCH]


def test_an_exit_from_the_handler_stops_the_call(buffer):
    def stop(*_):
        raise SystemExit(4)

    buffer.backend.attach(None, None, stop)
    with pytest.raises(SystemExit):
        buffer.span(pytest.fail)("The call was made.")


def documented(value, *, scale=2):
    """Its docstring."""
    return value, scale


def test_a_span_passes_for_the_function_that_it_wraps(buffer, monkeypatch):
    wrapper, signature = buffer.span(documented), inspect.signature(documented)
    monkeypatch.setattr(inspect.sys.modules[__name__], "documented", wrapper)
    assert (wrapper.__name__, wrapper.__doc__) == ("documented", "Its docstring.")
    assert inspect.signature(wrapper) == signature
    assert pickle.loads(pickle.dumps(wrapper)) is copy.deepcopy(wrapper) is wrapper
    owner = type("Owner", (), {"method": wrapper})()
    assert owner.method(scale=3) == (owner, 3)


def test_a_span_in_a_cycle_is_collected(buffer):
    subject = Subject()
    subject.wrapper = buffer.span(functools.partial(id, subject))
    key = boundaries.key_of(subject)
    del subject
    gc.collect()
    assert boundaries.subject_of(key) is None


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_leaves_the_parents_buffer_alone(buffer):
    if (child := os.fork()) == 0:
        buffer.backend.emit(EVAL_MODE, None)
        buffer.backend.append(EVAL_MODE, 0, 0)
        os._exit(0)
    os.waitpid(child, 0)
    assert buffer.slots() == []
