"""A recording leaves the program's signals, forks and descriptors as they are without one."""

import errno
import functools
import os
import pickle
import signal

import pytest

from stepscope.core import Mark, Phase, read, record
from stepscope.core.plugin import Background, Label, current_journal, is_from_signal_handler

WAITS = "thread = Background(lambda stopping: stopping.wait()); thread.start()"


def deletes_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


def uninstalls_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError(errno.ETIME, os.strerror(errno.ETIME))


class Limit:
    def __call__(self, *arguments):
        del arguments
        raise TimeoutError

    def expired(self, *_):
        raise TimeoutError


HANDLERS = {
    "deletes its arguments": deletes_its_arguments,
    "uninstalls itself": uninstalls_itself,
    "method": Limit().expired,
    "object": Limit(),
    "partial": functools.partial(Limit.expired, None),
}


@pytest.fixture(params=HANDLERS.values(), ids=HANDLERS)
def time_limit(request):
    """A function that sends this process a signal whose handler raises TimeoutError."""
    before = signal.signal(signal.SIGUSR1, request.param)
    yield lambda *_: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


def test_a_handlers_exception_is_told_from_an_ordinary_one(time_limit):
    with pytest.raises(TimeoutError) as from_handler:
        time_limit()
    with pytest.raises(OSError, match="Bad file") as ordinary:
        (lambda number, name: os.close(number))(-1, "no frame")
    assert is_from_signal_handler(from_handler.value)
    assert not is_from_signal_handler(ordinary.value)


@pytest.mark.parametrize("call", ["open", "fstat", "write"])
def test_a_time_limit_during_a_write_is_not_taken_for_a_disk_error(
    out, time_limit, monkeypatch, caplog, call
):
    monkeypatch.setenv("STEPSCOPE_BUFFERED", "0")
    with record(out):
        with monkeypatch.context() as patches, pytest.raises(TimeoutError):  # noqa: PT012
            patches.setattr(os, call, time_limit)
            current_journal().note("interrupted")
        current_journal().note("later")
    assert (len(read(out).processes[0].notes("later")), caplog.text) == (1, "")


def test_an_exit_from_a_signal_handler_is_never_lost_in_a_fork(python):
    done = python(f"""
        import signal
        {WAITS}
        signal.signal(signal.SIGALRM, lambda *_: sys.exit())
        lost = 0
        with record("out"):
            for trial in range(60):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.004 + trial * 1e-4)
                    while signal.getitimer(signal.ITIMER_REAL)[0]:
                        if os.fork() == 0:
                            os._exit(0)
                        os.wait()
                    time.sleep(1)
                    lost += 1
                except SystemExit:
                    pass
        print(lost)
    """)
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_a_fork_keeps_the_signal_mask_and_restarts_the_thread_in_the_parent_only(python):
    done = python("""
        import signal
        starts = []
        thread = Background(lambda stopping: (starts.append(os.getpid()), stopping.wait()))
        thread.start()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        child = os.fork()
        child and os.wait()
        thread.stop()
        print(*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, [])), starts.count(os.getpid()))
    """)
    assert done.stdout.splitlines() == [f"{signal.SIGUSR2:d} 0", f"{signal.SIGUSR2:d} 2"]


def test_fork_still_pickles_and_is_put_back():
    original, thread = os.fork, Background(lambda stopping: stopping.wait())
    thread.start()
    try:
        assert pickle.loads(pickle.dumps(os.fork)) is os.fork is not original
    finally:
        thread.stop()
    assert os.fork is original


def test_under_gevent_the_thread_is_real_and_blocks_no_signal_of_the_programs(python):
    done = python("""
        from gevent import monkey
        monkey.patch_all()
        import signal, subprocess
        ticks = []
        def work(stopping):
            while not stopping.wait(0.01):
                ticks.append(None)
        thread = Background(work)
        thread.start()
        subprocess.run(["true"])
        time.sleep(0.05)
        seen = len(ticks)
        while len(ticks) == seen:  # A greenlet would never get a turn.
            pass
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    """)
    assert (done.stdout, done.stderr) == ("set()\n", "")


def test_a_program_that_closes_every_descriptor_keeps_its_new_files_to_itself(
    recorder, storage, python, out, tmp_path
):
    done = python("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with record("out"):
            row = current_journal().table("numbers", {"number": "q"})
            for number in range(2):
                mark(Label("x"), number), row(number), current_journal().note("round")
                current_journal()._flush()
                if number == 0:
                    os.closerange(3, 64)
                    files = [open(f"mine{index}", "w") for index in range(55)]
        for file in files:
            file.write("mine")
            file.close()
    """)
    assert (done.returncode, done.stderr) == (0, "")
    assert {path.read_text() for path in tmp_path.glob("mine*")} == {"mine"}
    (process,) = read(out).processes
    assert [event.value for event in process.events(Mark)] == [0, 1]
    assert (len(process.notes("round")), len(process.table("numbers").rows)) == (2, 24)


def test_mapped_memory_outlives_a_kill_only_on_a_local_disk(storage, python, out):
    python("""
        with record("out"):
            current_journal().note("started")
            current_journal()._flush()
            memory, path = current_journal().map("state", 4096)
            memory[:4] = b"kept"
            os.kill(os.getpid(), 9)
    """)
    found = [path.read_bytes()[:4] for path in out.glob("processes/*/*.state")]
    assert found == [b"kept"] * (storage == "mapped")


def test_phases_can_be_written_afterwards_for_another_thread(recorder, storage, out):
    labels = [Label("data"), Label("forward"), Label("other")]
    with record(out):
        recorder.mark(Label("now"))
        recorder.write_phases([(1000, 0), (3000, 1)], labels, 77, "trainer")
        recorder.write_phases([(None, 2), (6000, 0)], labels, 77, "trainer")
        with pytest.raises(TypeError, match="expected a Label"):
            recorder.write_phases([(7000, 0)], ["data"], 77, "trainer")
    (process,) = read(out).processes
    phases = list(process.events(Phase))
    assert [(each.label.name, each.start - process.clock_offset) for each in phases] == [
        ("data", 1000),
        ("other", 3000),
        ("data", 6000),
    ]
    assert {each.lane for each in phases} == {(77, "trainer", 0)}
    assert next(process.events(Mark)).lane.thread_name == "MainThread"
