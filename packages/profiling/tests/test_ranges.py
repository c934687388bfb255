import asyncio
import contextlib
import enum
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest


def names(events):
    return [event.label.name for event in events]


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def test_every_field_is_recorded_by_every_call(nvtx, recorded):
    fields = ("m", "red", "lib", "io", 7)
    with recorded() as events:
        with nvtx.annotate(*fields):
            pass
        nvtx.mark(*fields)
        nvtx.push_range(payload=7, category="io", domain="lib", color="red", message="m")
        nvtx.pop_range(domain="lib")
        nvtx.end_range(nvtx.start_range(*fields))
    assert [(*each.label, each.value) for each in events] == [("m", "lib", "io", 0xFFFF0000, 7)] * 4
    assert {each.lane.thread_name for each in events} == {threading.current_thread().name}


@pytest.mark.parametrize(
    ("color", "argb"),
    [
        ("rapids", 0xFF7400FF),
        ("Tomato", 0xFFFF6347),
        ("rebeccapurple", 0xFF663399),
        ("#00ff7F", 0xFF00FF7F),
        ("#abc", 0xFFAABBCC),
        ("#11223380", 0x80112233),
        (0, 0xFF000000),
        (np.uint32(0x80123456), 0x80123456),
    ],
)
def test_colours(nvtx, recorded, color, argb):
    with recorded() as events:
        nvtx.mark("m", color, category=3)
    assert events[0].label == ("m", "", 3, argb)


@pytest.mark.parametrize(
    ("payload", "value"),
    [
        (0, 0),
        (0.5, 0.5),
        (2**70, 2**70),
        (range(3), [0, 1, 2]),
        ({"a": (1, 2)}, {"a": [1, 2]}),
        (np.float32(2), 2.0),
        (np.arange(2), [0, 1]),
        (np.zeros((200, 200)), "<ndarray of shape (200, 200)>"),
    ],
)
def test_payloads(nvtx, recorded, payload, value):
    with recorded() as events, nvtx.annotate("r", payload=payload):
        nvtx.mark("m", payload=payload)
    assert [event.value for event in events] == [value, value]


def test_a_payload_is_read_on_each_entry(nvtx, recorded):
    shared = nvtx.annotate("r", payload=(seen := []))
    with recorded() as events:
        for number in range(2):
            seen.append(number)
            with shared:
                pass
    assert [event.value for event in events] == [[0], [0, 1]]


def test_names_may_be_enums_bytes_or_built_at_run_time(nvtx, recorded):
    stage = enum.Enum("Stage", {"LOAD": "load"}, type=str).LOAD
    with recorded() as events:
        for name in (stage, b"load", "".join(["lo", "ad"])):
            nvtx.push_range(**{"".join(["mess", "age"]): name}, domain=name)
            nvtx.pop_range(name)
    assert [(*each.label[:2], bool(each.end)) for each in events] == [("load", "load", True)] * 3


def test_an_exception_closes_the_range_and_goes_on(nvtx, recorded):
    with recorded() as events, pytest.raises(KeyError), nvtx.annotate("r"):
        raise KeyError
    assert events[0].end > events[0].start


def test_one_annotation_is_reentered_and_shared_by_threads(nvtx, recorded):
    shared, together = nvtx.annotate("r"), threading.Barrier(4)

    def work(_):
        with shared as entered, contextlib.ExitStack() as stack:
            assert stack.enter_context(shared) is entered is shared
            together.wait()

    with recorded() as events, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for lane in {event.lane for event in events}:
        inner, outer = (event for event in events if event.lane == lane)
        assert outer.start <= inner.start <= inner.end <= outer.end
    assert len(events) == 8


def test_pushed_ranges_nest_by_domain(nvtx, recorded):
    with recorded() as events:
        nvtx.push_range("a1", domain="a")
        nvtx.push_range("b1", domain="b")
        nvtx.push_range("a2", domain="a")
        for domain in "aab":
            nvtx.pop_range(domain)
    assert names(events) == ["a2", "a1", "b1"]
    assert events[1].nested_ns == events[0].end - events[0].start


def test_an_unmatched_pop_warns_once_and_ends_nothing(nvtx, recorded):
    with recorded() as events, nvtx.annotate("block"):
        nvtx.push_range("pushed", domain="lib")
        with pytest.warns(RuntimeWarning, match="no push_range.* the default domain") as caught:
            nvtx.pop_range()
        on_another_thread(nvtx.pop_range, "lib")
        nvtx.mark("still inside")
        nvtx.pop_range("lib")
    assert names(events) == ["still inside", "pushed", "block"]
    assert caught[0].filename == __file__


def test_a_started_range_ends_once_on_any_thread(nvtx, recorded):
    with recorded() as events:
        first, second = nvtx.start_range("first"), nvtx.start_range("second")
        on_another_thread(nvtx.end_range, first)
        for range_id in (first, None, second):
            nvtx.end_range(range_id)
    assert [(each.label.name, bool(each.end)) for each in events] == [("first", 1), ("second", 1)]


def test_recording_starts_and_stops_in_the_middle_of_ranges(nvtx, recorded):
    block = nvtx.annotate("r")
    block.__enter__()
    nvtx.push_range("early")
    started = nvtx.start_range("early")
    with recorded() as events:
        with block:
            pass
        block.__exit__(None, None, None)
        nvtx.pop_range()
        nvtx.end_range(started)
        block.__enter__()
    with recorded() as later:
        block.__exit__(None, None, None)
    assert [(each.label.name, bool(each.end)) for each in events] == [("r", True), ("r", False)]
    assert later == []


def test_a_block_that_began_unheard_does_not_end_another_threads(nvtx, recorded):
    block = nvtx.annotate("r")
    block.__enter__()
    with recorded() as events, ThreadPoolExecutor(1) as pool:
        pool.submit(block.__enter__).result()
        block.__exit__(None, None, None)
        nvtx.mark("between")
        pool.submit(block.__exit__, None, None, None).result()
    assert names(events) == ["between", "r"]
    assert events[1].end


@pytest.mark.parametrize("form", ["block", "push"])
def test_ranges_held_across_await_stay_with_their_task(nvtx, recorded, form):
    async def work(number, go):
        with contextlib.ExitStack() as stack:
            if form == "block":
                stack.enter_context(nvtx.annotate("same"))
            else:
                nvtx.push_range("same")
                stack.callback(nvtx.pop_range)
            nvtx.counter("began", number)
            await go.wait()

    async def main():
        gates = [asyncio.Event() for _ in range(3)]
        tasks = [asyncio.create_task(work(*each)) for each in enumerate(gates)]
        await asyncio.sleep(0)
        for gate, task in zip(gates, tasks, strict=True):
            gate.set()
            await task

    with recorded() as events:
        asyncio.run(main())
    began, ranges = events[:3], events[3:]
    assert len({each.lane for each in ranges}) == 3
    assert [each.start for each in ranges] == sorted(each.start for each in ranges)
    assert all(each.end > began[-1].time for each in ranges)


def test_a_pop_takes_the_range_of_a_finished_task_but_not_of_a_running_one(nvtx, recorded):
    async def push(name, until):
        nvtx.push_range(name)
        await until

    async def main():
        await asyncio.create_task(push("finished", asyncio.sleep(0)))
        running = asyncio.create_task(push("running", done := asyncio.Future()))
        await asyncio.sleep(0)
        nvtx.pop_range()
        with pytest.warns(RuntimeWarning):
            nvtx.pop_range()
        nvtx.mark("later")
        done.set_result(None)
        await running

    with recorded() as events:
        asyncio.run(main())
        nvtx.pop_range()
    assert names(events) == ["finished", "later", "running"]


def test_a_generators_block_ends_in_whichever_task_resumes_it(nvtx, recorded):
    def produce():
        with nvtx.annotate("held"):
            yield

    async def resume(generator):
        next(generator, None)

    async def main(generator):
        await asyncio.gather(resume(generator), resume(generator))

    with recorded() as events:
        asyncio.run(main(produce()))
    assert [(each.label.name, bool(each.end)) for each in events] == [("held", True)]


def test_a_domain_has_nvtxs_methods(nvtx, recorded):
    domain = nvtx.get_domain("lib")
    assert domain is nvtx.get_domain("lib") is not nvtx.get_domain()
    attributes = domain.get_event_attributes("a", "red", domain.get_category_id("io"))
    with recorded() as events:
        domain.mark(attributes)
        domain.push_range(attributes, payload=1)
        nvtx.pop_range("lib")
        attributes.message = domain.get_registered_string("b")
        domain.set_event_attributes(attributes, category=None)
        domain.end_range(domain.start_range(attributes))
        domain.push_range(message="c")
        domain.pop_range()
    assert [(*each.label[:3], each.value) for each in events] == [
        ("a", "lib", "io", None),
        ("a", "lib", "io", 1),
        ("b", "lib", None, 1),
        ("c", "lib", None, None),
    ]


def test_counters_take_any_one_number(nvtx, recorded):
    with recorded() as events:
        for value in (3, 0.5, True, np.int8(4), np.array([2.5]), 10**30):
            nvtx.counter("c", value)
    assert [event.value for event in events] == [3, 0.5, 1, 4, 2.5, 1e30]


def test_thousands_of_tasks_each_end_their_own_innermost_range(nvtx, recorded):
    async def request(number):
        for depth in range(4):
            nvtx.push_range("r", payload=4 * number + depth)
        await asyncio.sleep(0)
        for _ in range(4):
            nvtx.pop_range()

    async def serve():
        await asyncio.gather(*map(request, range(5000)))

    with recorded() as events:
        asyncio.run(serve())
    assert [event.value for event in events] == [number ^ 3 for number in range(20_000)]
    assert all(event.end for event in events)
