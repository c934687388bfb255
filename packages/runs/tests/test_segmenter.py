"""The rules for steps and phases, on made-up boundaries. Each letter takes a second."""

import pytest

from stepscope.runs._capture.probes.device import DeviceProbe
from stepscope.runs._capture.steps.segmenter import Segmenter
from stepscope.runs._capture.training import Training
from stepscope.runs._schema import boundaries as kinds
from stepscope.runs._schema.phases import PHASES
from stepscope.runs._schema.tables import NEW_EPOCH, NEW_OPTIMIZER

SPANS = {
    "B": (kinds.BEGIN_BACKWARD, kinds.END_BACKWARD),
    "C": (kinds.BEGIN_CHECKPOINT, kinds.END_CHECKPOINT),
}


class Loop:
    """D, V and W fetch from three loaders, and d and v find theirs exhausted. f is forward, x is
    other work, B backward, C a checkpoint, 0 and 1 are updates, and [ ] is one with a closure.
    e and t are eval() and train(), ! frees the optimizer 0, and ( ) is a step marked by hand.
    """

    def __init__(self, on_boundary=None):
        self.now = self.graph = 0
        self.keys, self.boundaries, self.on_boundary = {}, [], on_boundary
        self.segmenter = Segmenter(0)

    def emit(self, kind, subject=None):
        key = subject and self.keys.setdefault(subject, len(self.boundaries) + 1)
        self.boundaries.append(boundary := (kind, key or 0, self.now, self.graph))
        self.segmenter.feed([boundary])
        if self.on_boundary:
            self.on_boundary(boundary)

    def release(self, subject):
        self.emit(kinds.RELEASED, subject)
        del self.keys[subject]

    def tick(self):
        self.now += 10**9

    def run(self, letters):
        for letter in letters.replace(" ", ""):
            if letter in "DVWdv":
                self.emit(kinds.BEGIN_FETCH, letter.upper())
                self.tick()
                self.emit(kinds.END_OF_DATA if letter.islower() else kinds.END_FETCH)
                if letter.islower():
                    self.release(letter.upper())
            elif letter in SPANS:
                self.emit(SPANS[letter][0])
                self.tick()
                self.emit(SPANS[letter][1])
            elif letter in "fx":
                self.graph += letter == "f"
                self.tick()
            elif letter in "et":
                self.emit(kinds.EVAL_MODE if letter == "e" else kinds.TRAIN_MODE)
            elif letter in "()":
                self.emit(kinds.BEGIN_MANUAL_STEP if letter == "(" else kinds.END_MANUAL_STEP)
            elif letter == "!":
                self.release("0")
            else:
                if letter != "]":
                    self.emit(kinds.BEGIN_UPDATE, letter)
                if letter != "[":
                    self.tick()
                    self.emit(kinds.END_UPDATE, letter)
        return self

    @property
    def steps(self):
        return {
            number: {name: t // 10**9 for name, t in zip(PHASES, spent, strict=True) if t}
            for number, _, spent, _, _ in self.segmenter.steps
        }

    @property
    def shown(self):
        return [PHASES[phase] for _, phase in self.segmenter.intervals.take_changes()]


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
    assert list(Loop().run("fB0 fB0 ! fB1 fB1").steps) == [1, 2, 3, 4]


def test_a_step_says_if_it_starts_an_epoch_or_has_a_new_optimizer():
    steps = Loop().run("DfB0 DfB0 d DfB0 DfB1").segmenter.steps
    assert [step[4] for step in steps] == [NEW_EPOCH | NEW_OPTIMIZER, 0, NEW_EPOCH, NEW_OPTIMIZER]


def test_an_update_that_never_ends_loses_only_its_own_step():
    steps = Loop().run("DfB0 D[ xx DfB0 DfB0").steps
    assert (steps[2], steps[3]) == (spent(2, other=2), spent())


def test_the_results_do_not_depend_on_how_the_boundaries_are_batched():
    loop, at_once = Loop().run("DfB0 1 e V V v t C DfB DfB 0 1" * 3), Segmenter(0)
    at_once.feed(loop.boundaries)
    assert at_once.steps == loop.segmenter.steps
    assert at_once.intervals.take_changes() == loop.segmenter.intervals.take_changes()


def test_a_missing_boundary_spoils_no_later_step():
    whole = Loop().run("DfB0 DfB0 d VxVxv C DfB0 DfB0 DfB0 DfB0")
    for missing in range(len(whole.boundaries) - 18):
        segmenter = Segmenter(0)
        segmenter.feed(whole.boundaries[:missing] + whole.boundaries[missing + 1 :])
        assert segmenter.completed >= 5
        assert segmenter.last_step[1:] == whole.segmenter.last_step[1:]


def test_a_wrong_guess_is_corrected_after_it_has_been_written():
    loop = Loop().run("DfB0 DfB0 D")
    assert loop.shown[-1] == "forward"
    assert loop.run("xD").segmenter.intervals.take_changes()[0] == (None, PHASES.index("other"))


def test_a_gap_is_shown_as_what_it_was_last_time():
    loop = Loop().run("fB0 fB0 fB0")
    assert loop.shown[-1] == "forward"
    assert loop.run("fB0").shown == ["backward", "other", "optimizer", "forward"]


@pytest.mark.parametrize(
    ("letters", "shown"),
    [
        ("Vx Vx Vx v DfB", "other data other validation other data forward backward other"),
        ("e xx t DfB", "other validation other data forward backward other"),
        ("C DfB", "other checkpoint other data forward backward other"),
    ],
)
def test_validation_is_shown_as_one_phase(letters, shown):
    loop = Loop().run("DfB0")
    assert loop.shown == ["data", "forward", "backward", "other", "optimizer", "other"]
    assert loop.run(letters).shown == shown.split()[1:]


class Device:
    """Takes ten seconds over each forward and backward, long after the host has queued them."""

    def __init__(self):
        self.rows, self.in_use = [], 0
        self.free_at = self.reached = self.seen = 0
        self.capturing = self.in_backward = False
        self.loop = Loop(self.on_boundary)
        training = Training(self, lambda: self.loop.segmenter, self)
        training.device, self.heard = self, set()
        self.probe = DeviceProbe(training, lambda _, kind, since: self.heard.add(kind))
        self.probe.start()

    def on_boundary(self, boundary):
        self.in_backward = boundary[0] == kinds.END_BACKWARD
        if boundary[0] in self.heard and boundary[0] != kinds.RELEASED:
            self.probe.after(boundary, None)

    def run(self, *steps):
        self.loop.run("".join(steps))

    @property
    def appended(self):
        return len(self.loop.boundaries)

    def boundaries_from(self, first):
        return self.loop.boundaries[first:]

    def table(self, name, columns):
        return lambda *row: self.rows.append(tuple(map(round, row[:6])))

    def is_capturing(self):
        return self.capturing

    def follow_stream(self):
        pass

    def stamp(self):
        assert not self.capturing
        work = self.loop.graph - self.seen + self.in_backward
        self.seen, self.in_use = self.loop.graph, self.in_use + 1
        self.free_at = max(self.free_at + 10 * work, self.loop.now // 10**9)
        return Event(self, self.free_at)

    def recycle(self, event):
        self.in_use -= 1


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
    return Device()


def test_device_times_are_collected_late_and_never_waited_for(device):
    device.run(*["DfB0"] * 4)
    assert device.rows == []
    device.reached = 62
    device.run("DfB0")
    device.probe.finish()
    assert device.rows == [(2, 0, 10, 10, 0, 0), (3, 0, 10, 10, 0, 0)]
    assert device.in_use == 0


def test_the_device_shows_a_wait_for_data_only_where_it_idles(device):
    device.reached = 10**6
    device.run("DfB0", "D" * 30 + "fB0")
    device.probe.finish()
    assert device.rows == [(2, 14, 10, 10, 0, 0)]  # It is idle from 20 s to 34 s.


def test_steps_during_graph_capture_are_left_untimed(device):
    device.reached = 10**6
    device.run("DfB0", "DfB0")
    device.capturing = True
    device.run("DfB0")
    device.capturing = False
    device.run("DfB0", "DfB0")
    device.probe.finish()
    assert [row[0] for row in device.rows] == [2, 5]


def test_a_step_of_two_optimizers_gets_one_row_from_the_device(device):
    device.reached = 10**6
    device.run(*["DfB0fB1"] * 3)
    device.probe.finish()
    assert device.rows == [(2, 0, 20, 20, 0, 0), (3, 0, 20, 20, 0, 0)]


def test_a_device_that_is_far_behind_holds_a_bounded_number_of_events(device):
    device.run(*["DfB0"] * 2000)
    assert device.in_use <= 4097
    device.reached = 10**6
    device.run(*["DfB0"] * 3)
    device.probe.finish()
    assert device.rows[-1] == (2003, 0, 10, 10, 0, 0)


@pytest.mark.parametrize("step", ["(fB)", "fB0!"], ids=["by hand", "a new optimizer each time"])
def test_the_device_numbers_its_steps_as_the_host_does(device, step):
    device.reached = 10**6
    device.run(step * 2, step.replace("f", "ff"), step)
    device.probe.finish()
    assert [(row[0], row[2]) for row in device.rows] == [(2, 10), (3, 20), (4, 10)]
