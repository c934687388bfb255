"""Looking at stacks keeps nothing of the program's alive."""

import gc
import threading
import weakref

import pytest

from stepscope.runs._capture.sampling.stacks import calls_of_thread


class Batch:
    pass


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("of_that_thread", [False, True])
@pytest.mark.usefixtures("without_collector")
def test_another_threads_locals_are_freed_when_it_returns(of_that_thread):
    barrier, references = threading.Barrier(2), []

    def hold():
        batch = Batch()
        references.append(weakref.ref(batch))
        barrier.wait()
        barrier.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    barrier.wait()
    calls_of_thread(thread.ident if of_that_thread else 0)
    barrier.wait()
    thread.join()
    assert references[0]() is None
