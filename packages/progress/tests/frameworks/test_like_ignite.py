"""Side by side with ignite's own bar."""

import re
import warnings
from collections import namedtuple

import pytest
import torch
from ignite.engine import Engine, Events
from ignite.handlers import ProgressBar as IgniteBar
from ignite.metrics import RunningAverage
from tqdm import tqdm

from stepscope.progress import ProgressBar

Pair = namedtuple("Pair", "low high")
OUTPUT = {
    "int": 123456,
    "float": 0.000012345,
    "flag": True,
    "text": " warm ",
    "scalar": torch.tensor(0.5, requires_grad=True),
    "vector": torch.tensor([1.25, float("nan")]),
    "nested": {"a": {"b": torch.tensor(3)}, "list": [1, {"c": 2}], "pair": Pair(0.1, 0.2)},
}


pytestmark = pytest.mark.usefixtures("one_clock")


def run(progress, attach, epochs=2):
    engine = Engine(lambda engine, batch: batch / 3)
    engine.state.alpha = torch.tensor([0.25, 4.0])
    RunningAverage(output_transform=float).attach(engine, "loss")
    RunningAverage(output_transform=lambda x: x * 2).attach(engine, "double")
    progress.attach(engine, **attach)
    engine.run(range(4), max_epochs=epochs)


def last_frames(output):
    """Each frame that stays on the screen, without its times and what follows them."""
    lines = [line.split("\r")[-1] for line in output.getvalue().split("\n")[:-1]]
    return [
        re.sub(r"\[00:00<.*?(it/s|\]).*?(, \w+=.*\])?( run.*)?$", r"\2", x.rstrip()) for x in lines
    ]


@pytest.mark.parametrize("epochs", [1, 3])
@pytest.mark.parametrize(
    ("options", "attach"),
    [
        ({}, {}),
        ({"desc": "Predictions"}, {"metric_names": ["loss"]}),
        ({}, {"metric_names": "all", "state_attributes": ["alpha"]}),
        ({}, {"output_transform": lambda x: x}),
        ({}, {"output_transform": lambda x: OUTPUT}),
        ({"bar_format": None}, {"metric_names": ["loss"]}),
        ({"bar_format": "{desc}{n}{postfix}"}, {"metric_names": ["loss"]}),
        ({}, {"metric_names": ["loss"], "event_name": Events.ITERATION_COMPLETED(every=2)}),
        ({}, {"event_name": Events.ITERATION_STARTED}),
        ({}, {"event_name": Events.EPOCH_COMPLETED, "closing_event_name": Events.COMPLETED}),
        ({}, {"event_name": Events.EPOCH_STARTED, "closing_event_name": Events.COMPLETED}),
        ({}, {"event_name": Events.STARTED, "closing_event_name": Events.COMPLETED}),
        ({}, {"metric_names": ["loss"], "closing_event_name": Events.COMPLETED}),
    ],
)
def test_the_frames_that_stay_are_the_same(out, other_out, options, attach, epochs):
    run(ProgressBar(True, file=out, mode="bar", **options), attach, epochs)
    run(IgniteBar(True, file=other_out, **options), attach, epochs)
    assert last_frames(out)
    assert last_frames(out) == last_frames(other_out)


@pytest.mark.parametrize(
    "attach",
    [
        {"metric_names": "loss"},
        {"metric_names": ("loss",)},
        {"output_transform": "loss"},
        {"event_name": namedtuple("Event", "name")("UNKNOWN")},
        {"closing_event_name": Events.EPOCH_COMPLETED(every=2)},
        {"event_name": Events.EPOCH_COMPLETED},
        {"event_name": Events.COMPLETED},
        {"closing_event_name": Events.EPOCH_STARTED},
    ],
)
def test_the_errors_are_the_same(attach):
    with pytest.raises((TypeError, ValueError)) as theirs:
        run(IgniteBar(), attach)
    with pytest.raises(theirs.type) as ours:
        run(ProgressBar(), attach)
    assert str(ours.value) == str(theirs.value)


def test_an_event_with_no_place_in_a_run_is_refused():
    with pytest.raises(ValueError, match="TERMINATE should be a custom event, or one of STARTED"):
        run(ProgressBar(), {"event_name": Events.TERMINATE})


@pytest.mark.parametrize(
    "attach",
    [
        {"metric_names": ["loss", "missing"]},
        {"output_transform": lambda x: torch.zeros(2, 2)},
        {"output_transform": lambda x: {"a": object(), "b": 1}},
        {"state_attributes": ["missing"]},
    ],
)
def test_the_warnings_are_the_same(out, other_out, attach):
    said = []
    for progress in (ProgressBar(True, file=out, mode="bar"), IgniteBar(True, file=other_out)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            run(progress, attach)
        said.append({(warning.category, str(warning.message)) for warning in caught})
    assert len(said[0]) == 1
    assert said[0] == said[1]
    assert last_frames(out) == last_frames(other_out)


def test_log_message_goes_to_the_same_place(out, capsys):
    for kind in (ProgressBar, IgniteBar):
        with kind() as progress:
            progress.log_message("to standard output")
        kind(file=out).log_message("to the file")
    assert capsys.readouterr() == ("to standard output\n" * 2, "")
    assert out.getvalue() == "to the file\n" * 2


def test_it_has_every_public_member_of_ignites():
    assert {name for name in dir(IgniteBar()) if not name.startswith("_")} <= {*dir(ProgressBar())}


def with_both(out, other_out, program):
    """What `program(progress, engine)` returns and leaves on the screen, for each bar."""
    outcomes = []
    for progress, output in (
        (ProgressBar(True, file=out, mode="bar"), out),
        (IgniteBar(True, file=other_out), other_out),
    ):
        engine = Engine(lambda engine, batch: batch)
        progress.attach(engine)
        result = program(progress, engine)
        engine.run(range(4), max_epochs=2)
        outcomes.append((result, progress.pbar, last_frames(output)))
    assert outcomes[0] == outcomes[1]
    return outcomes[0]


def test_pbar_is_the_open_bar(out, other_out):
    def program(progress, engine):
        seen = [progress.pbar]

        @engine.on(Events.ITERATION_COMPLETED)
        def look():
            bar = progress.pbar
            seen.append((bar.n, bar.total, bar.leave, bar.format_dict["n"], len(bar)))
            assert isinstance(bar, tqdm)
            bar.set_description("Mine")
            bar.set_postfix(lr=0.001234)
            bar.colour = "green"
            bar.refresh()

        return seen

    seen, _, lines = with_both(out, other_out, program)
    assert seen[1] == (1, 4, True, 1, 4)
    assert "lr=0.00123" in lines[-1]
    assert "\x1b[32m" in lines[-1]


@pytest.mark.parametrize(
    "change",
    [
        lambda progress: setattr(progress, "persist", False),
        lambda progress: setattr(progress, "bar_format", "{desc}{n}"),
        lambda progress: progress.tqdm_kwargs.update(ascii=" >="),
        lambda progress: setattr(progress, "pbar_cls", tqdm),
        lambda progress: setattr(progress, "pbar_cls", Shouting),
    ],
)
def test_an_assigned_attribute_applies_to_the_next_bar(out, other_out, change):
    def program(progress, engine):
        engine.add_event_handler(Events.EPOCH_COMPLETED(once=1), lambda: change(progress))
        return progress.persist, progress.bar_format, [*progress.tqdm_kwargs]

    assert with_both(out, other_out, program)[2]


class Shouting(tqdm):
    @staticmethod
    def format_meter(**fields):
        return tqdm.format_meter(**fields | {"prefix": fields["prefix"].upper()})


def test_attach_opt_params_handler_does_nothing(out, other_out):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)

    def program(progress, engine):
        return progress.attach_opt_params_handler(engine, Events.ITERATION_STARTED, optimizer)

    assert with_both(out, other_out, program)[0] is None
