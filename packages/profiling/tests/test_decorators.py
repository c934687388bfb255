import asyncio
import collections
import functools
import inspect
import pickle
import sys
import types
import typing
import weakref

import pytest


def names(events):
    return [event.label.name for event in events]


def sample(a: int, b=2, /, c=3, *rest, d, e=5, **more) -> tuple:
    """Its docstring."""
    return a, b, c, rest, d, e, more


def test_functions_decorated_before_recording_keep_their_own_names(nvtx, recorded):
    shared = nvtx.annotate(domain="lib")
    functions = [shared(sample), shared(functools.partial(dict)), nvtx.annotate(sample)]
    functions += [nvtx.annotate("given")(sample), nvtx.annotate(dict.fromkeys)]
    with recorded() as events:
        functions[0](1, d=4), functions[1](), functions[2](1, d=4)
        functions[3](1, d=4), functions[4]("")
    assert names(events) == ["sample", "dict", "sample", "given", "fromkeys"]
    assert [event.label.domain for event in events] == ["lib", "lib", "", "", ""]


def test_arguments_arrive_as_they_were_passed(nvtx):
    wrapped = nvtx.annotate(sample)
    for args, kwargs in [
        ((1,), {"d": 4}),
        ((1, 2, 3, 4), {"d": 0, "a": 9}),
        ((1,), {"c": 0, "d": 0}),
    ]:
        assert wrapped(*args, **kwargs) == sample(*args, **kwargs)
    assert nvtx.annotate(lambda *, wrapper, bind=1: (wrapper, bind))(wrapper=0) == (0, 1)
    with pytest.raises(TypeError, match=r"^sample\(\) missing 1 required keyword-only"):
        wrapped(1)


def test_a_decorated_function_is_a_real_one(nvtx, monkeypatch):
    wrapped = nvtx.annotate(sample)
    assert inspect.isfunction(wrapped)
    assert inspect.signature(wrapped) == inspect.signature(sample)
    assert inspect.getsource(wrapped) == inspect.getsource(sample)
    assert (wrapped.__doc__, typing.get_type_hints(wrapped)["a"]) == ("Its docstring.", int)
    monkeypatch.setitem(sys.modules, "holder", holder := types.ModuleType("holder"))
    holder.sample, wrapped.__module__ = wrapped, "holder"
    assert pickle.loads(pickle.dumps(wrapped)) is wrapped


def test_methods_of_every_kind(nvtx, recorded):
    class Model:
        @nvtx.annotate
        def method(self):
            return self

        @nvtx.annotate
        @classmethod
        def of_class(cls):
            return cls

        @nvtx.annotate()
        @staticmethod
        def static():
            return 1

        @property
        @nvtx.annotate
        def size(self):
            return 2

    model = Model()
    with recorded() as events:
        assert (model.method(), model.of_class(), model.static(), model.size) == (
            model,
            Model,
            1,
            2,
        )
    assert names(events) == ["method", "of_class", "static", "size"]


def test_a_class_stays_itself_and_its_construction_is_timed(nvtx, recorded):
    class Base:
        def __init__(self, size):
            self.size = size

    class Heir(Base):
        pass

    point = collections.namedtuple("Point", "x")
    assert [nvtx.annotate(each) for each in (Heir, Base, point)] == [Heir, Base, point]
    with recorded() as events:
        assert (Heir(1).size, point(2).x) == (1, 2)
    assert names(events) == ["Base", "Heir", "Point"]


def test_an_exception_ends_the_call(nvtx, recorded):
    with recorded() as events, pytest.raises(ZeroDivisionError):
        nvtx.annotate(lambda: 1 / 0)()
    assert events[0].end


def test_a_coroutine_is_timed_across_its_awaits(nvtx, recorded):
    @nvtx.annotate
    async def fetch(number):
        await asyncio.sleep(0)
        nvtx.mark("inside")
        return number

    async def main():
        return await asyncio.gather(fetch(1), fetch(2))

    assert inspect.iscoroutinefunction(fetch)
    assert inspect.iscoroutinefunction(nvtx.annotate(functools.partial(fetch, 1)))
    with recorded() as events:
        assert asyncio.run(main()) == [1, 2]
    assert names(events) == ["inside", "fetch"] * 2
    assert events[1].start < events[3].start < events[1].end < events[3].end


def test_a_generator_is_timed_while_it_runs_and_not_while_it_waits(nvtx, recorded):
    @nvtx.annotate
    def talk():
        nvtx.mark((yield 1))
        try:
            yield 2
        except KeyError:
            yield 3
        return 4

    assert inspect.isgeneratorfunction(talk)
    with recorded() as events:
        generator = talk()
        assert next(generator) == 1
        nvtx.mark("outside")
        assert (generator.send("sent"), generator.throw(KeyError())) == (2, 3)
        with pytest.raises(StopIteration, match="4"):
            next(generator)
    assert names(events) == ["talk", "outside", "sent", "talk", "talk", "talk"]
    assert events[1].time <= events[3].start <= events[2].time


def test_a_generator_holds_nothing_it_yielded_and_cleans_up_when_closed(nvtx, recorded):
    @nvtx.annotate
    def produce():
        try:
            yield set()
        finally:
            nvtx.mark("cleaned")

    with recorded() as events:
        generator = produce()
        item = weakref.ref(next(generator))
        assert item() is None
        generator.close()
    assert names(events) == ["produce", "cleaned", "produce"]


def test_an_async_generator_keeps_its_protocol_and_is_closed_at_shutdown(nvtx, recorded):
    @nvtx.annotate
    async def talk():
        try:
            nvtx.mark((yield 1))
            yield 2
        except KeyError:
            yield 3
        finally:
            await asyncio.sleep(0)
            nvtx.mark("cleaned")

    async def main(it):
        return await anext(it), await it.asend("sent"), await it.athrow(KeyError())

    assert inspect.isasyncgenfunction(talk)
    with recorded() as events:
        assert asyncio.run(main(kept := talk())) == (1, 2, 3)
    assert names(events) == ["talk", "sent", "talk", "talk", "cleaned", "talk"]
    assert kept.ag_frame is None
