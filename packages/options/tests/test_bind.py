import contextvars
import itertools
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from stepscope.options import REGISTRY, OptionsScope, bind


def test_a_thread_pool_gets_the_options_for_that_call_alone():
    with ThreadPoolExecutor(1) as pool, OptionsScope(amp=0.3):
        assert pool.submit(bind(REGISTRY.get), "amp").result() == 0.3
        assert pool.submit(REGISTRY.get, "amp").result() is None


def test_a_spawned_pool_gets_scopes_and_updates_with_their_places():
    REGISTRY.register("activation", lambda x: x)  # A default that cannot be pickled.
    REGISTRY.update("serial_factor", 4)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, mp_context=spawn) as pool, OptionsScope(amp=0.3):
        names = ["amp", "serial_factor", "partialtype"]
        there = list(pool.map(bind(REGISTRY.explain), names))
        assert there == [REGISTRY.explain(name) for name in names]
        assert pool.submit(REGISTRY.get, "serial_factor").result() is None


def test_a_bound_function_ignores_what_was_set_since():
    bound = bind(REGISTRY.get)
    REGISTRY.update("amp", 0.5)
    with OptionsScope(serial_factor=2):
        for get in (bound, pickle.loads(pickle.dumps(bound))):
            assert (get("amp"), get("serial_factor")) == (None, None)


def test_a_bound_generator_runs_under_the_options():
    def steps():
        yield REGISTRY.get("amp")

    with OptionsScope(amp=0.3):
        running = bind(steps)()
    assert (next(running), REGISTRY.get("amp")) == (0.3, None)


def test_keep_leaves_the_overrides_in_a_worker():
    with OptionsScope(amp=0.3):
        start = bind(lambda: REGISTRY.update("serial_factor", 2), keep=True)
    worker = contextvars.Context()
    worker.run(start)
    assert [worker.run(REGISTRY.get, name) for name in ("amp", "serial_factor")] == [0.3, 2]
    assert REGISTRY.get("amp") is None


def test_tasks_are_drawn_lazily_and_run_under_the_options_in_another_thread():
    def both(drawn):
        return drawn, REGISTRY.get("amp")

    with OptionsScope(amp=0.3):
        tasks = bind((both, (REGISTRY.get("amp"),), {}) for _ in itertools.count())
    with ThreadPoolExecutor(1) as pool:
        function, args, kwargs = pool.submit(next, tasks).result()
        assert pool.submit(REGISTRY.get, "amp").result() is None
    assert function(*args, **kwargs) == (0.3, 0.3)


@pytest.mark.parametrize("wrong", [3, "work", [1, 2], [(1, 2, 3)]])
def test_what_is_neither_a_function_nor_tasks_is_refused(wrong):
    with pytest.raises(TypeError, match="bind takes a function"):
        list(bind(wrong))
