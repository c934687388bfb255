import pytest

from stepscope.core import read, record
from stepscope.core.plugin import Label, current_journal

GROWTH = """
import resource, threading

def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

def events(count):
    label = Label("x")
    for _ in range(count // 2):
        begin(label)
        end(label)

def names(count):
    for number in range(count):
        mark(Label(f"name {{number}}"))

def threads(count):
    for _ in range(count):
        thread = threading.Thread(target=events, args=[2])
        thread.start()
        thread.join()

with record("out", max_event_mib=4):
    {load}({count} // 10)
    before = peak()
    {load}({count})
    print(peak() - before)
"""


def size_of_events(directory):
    return sum(path.stat().st_size for path in directory.rglob("*.events"))


@pytest.mark.parametrize(
    ("load", "count"),
    [
        ("events", 500_000),
        ("names", 100_000),
        ("threads", 2000),
        pytest.param("events", 100_000_000, marks=pytest.mark.full),
        pytest.param("names", 1_000_000, marks=pytest.mark.full),
        pytest.param("threads", 10_000, marks=pytest.mark.full),
    ],
)
def test_memory_stays_flat(recorder, python, out, load, count):
    if recorder.api is None:
        count = min(count, 10_000_000)  # The twin would take minutes.
    done = python(GROWTH.format(load=load, count=count))
    assert float(done.stdout) < 2
    assert size_of_events(out) <= 4 << 20


def test_past_the_cap_the_oldest_events_go_and_steps_stay(recorder, storage, out):
    label = Label("x")
    with record(out, max_event_mib=1):
        append = current_journal().table("steps", {"step": "I", "end": "q", "span": "f"})
        for number in range(100_000):
            recorder.mark(label, number)
            if number % 100 == 0:
                append(number // 100 + 1, number, 0)
    recording = read(out)
    (process,) = recording.processes
    kept = [event.value for event in process.events()]
    assert kept == list(range(kept[0], 100_000))
    assert 400 << 10 < size_of_events(out) <= 1 << 20
    assert len(list(process.steps())) == 1000
    assert "dropped the first" in recording.dropped[0]
    assert recording.warnings == []


def test_nothing_is_said_to_be_dropped_below_the_cap(recorder, out):
    with record(out):
        recorder.mark(Label("x"), "v" * 100_000)
    assert read(out).dropped == []


def test_ended_workers_share_one_cap(python, out):
    python("""
        with record("out", max_event_mib=1):
            for _ in range(20):
                if os.fork() == 0:
                    for number in range(10_000):
                        mark(Label("x"), number)
                    os._exit(0)
                os.wait()
    """)
    assert size_of_events(out) <= 2 << 20  # One cap for the ended, and one for the last.
    assert "from ended workers" in read(out).dropped[-1]
