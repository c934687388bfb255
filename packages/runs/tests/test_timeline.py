"""The rules for steps and phases, on a clock that the test moves. Each letter takes a second."""

import collections
import functools

import pytest

from stepscope.runs._capture.device import DeviceTimer
from stepscope.runs._capture.timeline import Timeline
from stepscope.runs._schema import BACKWARD, CHECKPOINT, PHASES


class Thing:
    pass


class Loop:
    """D, V and W fetch from three loaders, and d and v find theirs exhausted. f is forward, x is
    other work, B backward, C a checkpoint, 0 and 1 are updates, and [ ] is one with a closure.
    """

    def __init__(self):
        self.now = self.graph = 0
        self.steps, self.shown = {}, []
        self.show = [functools.partial(self.shown.append, name) for name in PHASES]
        self.things = collections.defaultdict(Thing)
        self.timeline = Timeline(self, lambda: self.now)
        self.timeline.graph_size = lambda: self.graph

    def rename(self, phase):
        self.shown[-1] = PHASES[phase]

    def found_training_pass(self, iterator):
        pass

    def completed(self, step, end, spent, flags, again):
        self.steps[step] = {name: t // 10**9 for name, t in zip(PHASES, spent, strict=True) if t}

    def tick(self):
        self.now += 10**9

    def run(self, letters):
        timeline = self.timeline
        for letter in letters.replace(" ", ""):
            if letter in "DVWdv":
                timeline.begin_fetch(self.things[letter.upper()])
                self.tick()
                timeline.end_fetch(exhausted=letter.islower())
                if letter.islower():
                    del self.things[letter.upper()]
            elif letter in "BC":
                phase = BACKWARD if letter == "B" else CHECKPOINT
                timeline.begin_span(phase)
                self.tick()
                timeline.end_span(phase)
            elif letter in "fx":
                self.graph += letter == "f"
                self.tick()
            elif letter in "et":
                timeline.begin_evaluation() if letter == "e" else timeline.end_evaluation()
            else:
                if letter != "]":
                    timeline.begin_update()
                if letter != "[":
                    self.tick()
                    timeline.end_update(self.things[letter])
        return self


def spent(data=1, forward=1, backward=1, optimizer=1, **others):
    named = {"data": data, "forward": forward, "backward": backward, "optimizer": optimizer}
    return {name: seconds for name, seconds in (named | others).items() if seconds}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("D f B 0", spent()),
        ("x D f B x 0", spent(other=2)),
        ("f D f B f 0", spent(other=2)),  # `total += loss` grows the graph, and is no forward.
        ("D f B D f B 0", spent(2, 2, 2)),
        ("D D D fB fB fB 0", spent(3, 3, 3)),
        ("D [ f B ]", spent()),
        ("D fB D [ fB ]", spent(2, 2, 2)),
        ("D [ fB fB fB ]", spent(1, 3, 3)),
        ("D fB fB 0 fB 1", spent(1, 3, 3, 2)),
        ("D fB 0 1", spent(optimizer=2)),
        ("Df Df d B 0", spent(3, 2)),
        ("D W f B 0", spent(2)),
        ("x f B 0", spent(0, 2)),
        ("C D f B 0", spent(checkpoint=1)),
    ],
)
def test_each_shape_of_loop_gives_one_step_a_turn(step, expected):
    steps = Loop().run(step * 4).steps
    assert list(steps) == [1, 2, 3, 4]
    assert steps[3] == steps[4] == expected


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("d Vx Vx v DfB0", spent(2, validation=5)),
        ("Vf Vf v DfB0", spent(validation=5)),
        ("Vx Vx DfB0", spent(validation=4)),
        ("D Vx Vx v fB0", spent(validation=5)),
        ("Vx v fB0", spent(0, validation=3)),
        ("e xx t DfB0", spent(validation=2)),
        ("e V v xx t DfB0", spent(validation=4)),  # One batch, fetched ahead.
        ("e V V x v x D t fB0", spent(validation=5)),
        ("e DfB0", spent()),
        ("d Vx Vx v D D d fB fB 0", spent(4, 2, 2, validation=5)),
    ],
)
def test_validation_is_counted_apart_wherever_it_comes(second, expected):
    assert Loop().run("DfB0" + second).steps[2] == expected


def test_start_up_is_in_no_step():
    assert Loop().run("xxx DfB0").steps[1] == spent()
    assert Loop().run("xxx fB0").steps[1] == spent(0, 0)


def test_a_second_training_with_a_new_optimizer_starts_a_new_step():
    assert list(Loop().run("DfB0 DfB0 d DfB1 DfB1").steps) == [1, 2, 3, 4]
    assert list(Loop().run("DfB0 DfB0 DfB1 DfB1").steps) == [1, 2, 3, 4]


def test_a_gap_is_shown_as_what_it_was_last_time():
    loop = Loop().run("fB0 fB0 fB0")
    assert loop.shown[-1] == "forward"
    assert loop.run("fB0").shown[-5:] == ["forward", "backward", "other", "optimizer", "forward"]


class Device:
    """Takes ten seconds over each forward and backward, long after the host has queued them."""

    def __init__(self, loop):
        self.loop, self.rows = loop, []
        self.free_at = self.reached = self.seen = 0
        self.capturing = False

    def table(self, name, columns):
        return lambda *row: self.rows.append(row)

    def is_capturing(self):
        return self.capturing

    def stamp(self, reuse=None):
        assert not self.capturing
        work = self.loop.graph - self.seen + (self.loop.shown[-1] == "backward")
        self.seen = self.loop.graph
        self.free_at = max(self.free_at + 10 * work, self.loop.now // 10**9)
        return Event(self, self.free_at)


class Event:
    def __init__(self, device, time):
        self.device, self.time = device, time

    def query(self):
        assert not self.device.capturing
        return self.time <= self.device.reached

    def elapsed_time(self, later):
        assert later.query(), "this would wait for the device"
        return (later.time - self.time) * 1000


@pytest.fixture
def device():
    loop = Loop()
    device = Device(loop)
    timer = DeviceTimer(device, device)
    loop.timeline.on_interval = timer.close_interval

    def run(*steps):
        for step in steps:
            loop.run(step)
            timer.end_step(loop.timeline.steps)

    device.run = run
    return device


def test_device_times_are_collected_late_and_never_waited_for(device):
    device.run(*["DfB0"] * 4)
    assert device.rows == []
    device.reached = 62
    device.run("DfB0")
    assert device.rows == [(2, 0, 10, 10, 0, 0), (3, 0, 10, 10, 0, 0)]


def test_the_device_shows_a_wait_for_data_only_where_it_idles(device):
    device.reached = 10**6
    device.run("DfB0", "D" * 30 + "fB0")
    assert device.rows == [(2, 13, 10, 10, 0, 0)]


def test_steps_during_graph_capture_are_left_untimed(device):
    device.reached = 10**6
    device.run("DfB0", "DfB0")
    device.capturing = True
    device.run("DfB0")
    device.capturing = False
    device.run("DfB0", "DfB0")
    assert [row[0] for row in device.rows] == [2, 5]
