import asyncio
import inspect
import weakref

import pytest

from stepscope.options import REGISTRY, OptionsScope

scope = OptionsScope(serial_factor=2)


def factor():
    return REGISTRY.get("serial_factor")


def test_a_function_keeps_its_identity_and_runs_in_the_scope():
    @scope
    def add(x: int):
        """Adds."""
        return x + factor()

    assert (add(1), factor()) == (3, None)
    assert (add.__name__, add.__doc__, str(inspect.signature(add))) == ("add", "Adds.", "(x: int)")


def test_a_class_is_refused():
    with pytest.raises(TypeError, match="functions and methods"):
        scope(dict)


def test_a_suspended_generator_leaks_neither_its_scope_nor_those_inside_it():
    @scope
    def steps():
        yield factor()
        with OptionsScope(serial_factor=3):
            yield factor()
            yield factor(), REGISTRY.get("amp")
        yield factor(), REGISTRY.get("amp")

    assert inspect.isgeneratorfunction(steps)
    running = steps()
    assert [next(running), factor(), next(running), factor()] == [2, None, 3, None]
    with OptionsScope(amp=0.5, serial_factor=9):
        assert [next(running), factor()] == [(3, 0.5), 9]
    assert list(running) == [(2, None)]


def test_send_throw_close_and_return_reach_a_generator_in_its_scope():
    seen = []

    @scope
    def steps():
        try:
            seen.append((yield))
            yield
        except KeyError:
            return factor()
        finally:
            seen.append(factor())

    first, second = steps(), steps()
    next(first)
    first.send("sent")
    with pytest.raises(StopIteration) as stop:
        first.throw(KeyError())
    next(second)
    second.close()
    assert (stop.value.value, seen, factor()) == (2, ["sent", 2, 2], None)


def test_a_suspended_generator_does_not_hold_what_it_yielded():
    @scope
    def batches():
        yield set()

    running = batches()
    batch = weakref.ref(next(running))
    assert batch() is None


def test_a_suspended_coroutine_does_not_leak():
    @scope
    async def work():
        await asyncio.sleep(0)
        return factor()

    assert inspect.iscoroutinefunction(work)
    by_hand = work()
    by_hand.send(None)
    assert factor() is None
    by_hand.close()
    assert asyncio.run(work()) == 2


def test_a_cancelled_coroutine_cleans_up_in_its_scope():
    @scope
    async def work():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return factor()

    async def main():
        task = asyncio.create_task(work())
        await asyncio.sleep(0)
        task.cancel()
        return await task

    assert asyncio.run(main()) == 2


def test_an_asynchronous_generator_is_covered_until_the_loop_closes_it():
    seen, errors = [], []

    @scope
    async def steps():
        try:
            with OptionsScope(serial_factor=3):
                seen.append((yield factor()))
                yield factor()
        except KeyError:
            yield factor()
        finally:
            await asyncio.sleep(0)
            seen.append(factor())

    running = steps()

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        assert [await anext(running), factor()] == [3, None]
        assert [await running.asend("sent"), await running.athrow(KeyError())] == [3, 2]
        assert [item async for item in steps()] == [3, 3]

    asyncio.run(main())
    assert (seen, errors) == (["sent", None, 2, 2], [])


def test_static_and_class_methods_stay_what_they_are():
    class Model:
        @OptionsScope(serial_factor=2)
        @staticmethod
        def static():
            return REGISTRY.get("serial_factor")

        @OptionsScope(serial_factor=3)
        @classmethod
        def of_class(cls):
            return cls, REGISTRY.get("serial_factor")

    assert (Model().static(), Model().of_class()) == (2, (Model, 3))


def test_an_object_whose_call_is_a_coroutine_is_covered():
    class Handler:
        async def __call__(self):
            return REGISTRY.get("serial_factor")

    assert asyncio.run(OptionsScope(serial_factor=2)(Handler())()) == 2
