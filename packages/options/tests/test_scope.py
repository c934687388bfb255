import asyncio
import contextvars
import copy
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepscope.core import read, record
from stepscope.core.plugin import context
from stepscope.options import REGISTRY, OptionsScope, bind


def chunking():
    return REGISTRY.get("serial_factor"), REGISTRY.get("serial_mode")


def test_scopes_nest_and_inherit():
    with OptionsScope(serial_factor=6, serial_mode="reducing_dim"):
        with OptionsScope(serial_factor=2, serial_mode=None):
            assert chunking() == (2, "reducing_dim")
        assert chunking() == (6, "reducing_dim")
    assert chunking() == (None, None)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_any_exit_restores(error):
    with pytest.raises(error), OptionsScope(serial_factor=2):
        raise error
    assert chunking() == (None, None)


def test_an_update_inside_a_scope_lies_beneath_it_and_outlasts_it():
    with OptionsScope(serial_factor=2):
        REGISTRY.update("serial_factor", 3)
        REGISTRY.update("serial_mode", "none")
        assert chunking() == (2, "none")
    assert chunking() == (3, "none")


def test_a_scope_can_be_entered_within_itself():
    scope = OptionsScope(serial_factor=2)
    with scope, OptionsScope(serial_factor=3):
        with scope:
            assert chunking() == (2, None)
        assert chunking() == (3, None)
    assert chunking() == (None, None)


def open_scope():
    with OptionsScope(serial_factor=2):
        yield


def test_an_exit_out_of_order_closes_only_its_own_scope():
    suspended = open_scope()
    next(suspended)
    with OptionsScope(serial_mode="none"):
        suspended.close()
        assert chunking() == (None, "none")
    assert chunking() == (None, None)


def test_an_exit_in_another_context_leaves_that_context_alone():
    suspended = open_scope()
    contextvars.copy_context().run(next, suspended)
    with OptionsScope(serial_factor=5):
        suspended.close()
        assert chunking() == (5, None)


def test_threads_that_share_a_scope_are_isolated():
    shared, barrier = OptionsScope(serial_mode="none"), threading.Barrier(4, timeout=60)

    def work(factor):
        with OptionsScope(serial_factor=factor):
            with shared:
                barrier.wait()
                inside = chunking()
            barrier.wait()
            return inside, chunking()

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(work, range(1, 5)))
    assert seen == [((n, "none"), (n, None)) for n in range(1, 5)]


def test_tasks_that_share_a_scope_are_isolated():
    shared = OptionsScope(serial_mode="none")

    async def work(factor):
        with OptionsScope(serial_factor=factor), shared:
            await asyncio.sleep(0)
            return chunking()

    async def main():
        return await asyncio.gather(work(1), work(2))

    assert asyncio.run(main()) == [(1, "none"), (2, "none")]


def test_entry_and_exit_are_logged_at_debug(caplog, monkeypatch):
    logger = REGISTRY.get("logger")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    with caplog.at_level(logging.DEBUG, logger.name), OptionsScope(amp=0.3):
        pass
    entry, exit_ = caplog.records
    assert entry.levelno == exit_.levelno == logging.DEBUG
    assert entry.message.startswith(f"enter OptionsScope(amp=0.3) from {__file__}:")
    assert exit_.message == "exit OptionsScope(amp=0.3)"


def test_overrides_are_published_to_core():
    assert "options" not in context()
    REGISTRY.update("partialtype", "half")
    with OptionsScope(amp=0.3):
        assert context()["options"] == {"amp": 0.3, "partialtype": "half"}
        bound = bind(context)
    REGISTRY.update("partialtype", None)
    assert "options" not in context()
    with OptionsScope(serial_factor=2):
        assert bound()["options"] == {"amp": 0.3, "partialtype": "half"}


def test_a_recorded_scope_is_a_range_that_shows_its_values(tmp_path):
    with record(tmp_path / "run"), OptionsScope(amp=0.3), OptionsScope(memory_budget="1KiB"):
        pass
    (process,) = read(tmp_path / "run").processes
    ranges = {next(iter(event.value)): event for event in process.events()}
    outer, inner = ranges["amp"], ranges["memory_budget"]
    assert (outer.label.name, outer.value) == ("OptionsScope", {"amp": 0.3})
    assert inner.value == {"memory_budget": 1024}
    assert outer.start <= inner.start <= inner.end <= outer.end


def test_a_copy_of_a_subclass_keeps_its_values_and_its_own_attributes():
    class Named(OptionsScope):
        name = None

    scope = Named(serial_factor=2)
    scope.name = "head"
    with copy.deepcopy(scope) as copied:
        assert (copied.name, REGISTRY.get("serial_factor")) == ("head", 2)


def test_a_scopes_own_values_are_read_only_attributes():
    scope = OptionsScope(serial_factor="6", memory_budget="1 KiB")
    REGISTRY.register("temperature", 1.0)
    with OptionsScope(amp=0.5, temperature=2) as outer, scope:
        assert (scope.serial_factor, scope.memory_budget, outer.temperature) == (6, 1024, 2.0)
        assert (scope.amp, scope.temperature) == (None, None)
    with pytest.raises(AttributeError, match="read-only"):
        scope.serial_factor = 2
    with pytest.raises(AttributeError, match="serial_facter"):
        _ = scope.serial_facter


def test_a_subclass_may_keep_an_attribute_with_an_options_name():
    class Labelled(OptionsScope):
        def __init__(self):
            super().__init__(amp=0.5)
            self.amp = "half"

    with copy.deepcopy(Labelled()) as scope:
        assert (scope.amp, REGISTRY.get("amp")) == ("half", 0.5)
