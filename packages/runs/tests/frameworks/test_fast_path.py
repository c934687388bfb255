"""Plain steps take a fast path. Whatever ends it, the record is what the timeline would write."""

import contextlib
import io
import itertools

import pytest
import torch

from stepscope.core import Phase, read
from stepscope.runs import monitor
from stepscope.runs._analysis.load import load
from stepscope.runs._capture.cruise import CRUISE

PLACES = ["fetch", "forward", "backward", "update", "between"]


def train(directory, monkeypatch, loader, surprise, place):
    """Trains on a clock that ticks only where this says. Returns the steps on the fast path."""
    clock, fast, steps = [10**12], [], itertools.count(1)
    monkeypatch.setattr("stepscope.runs._capture.cruise._clock", lambda: clock[0])
    defaults = "stepscope.runs._capture.timeline.Timeline.__init__.__defaults__"
    monkeypatch.setattr(defaults, (lambda: clock[0],))
    monkeypatch.setattr(
        "stepscope.runs._capture.loss.LossProbe.look", lambda s: setattr(s, "due", 10**18)
    )
    step = next(steps)

    def spend(here):
        clock[0] += 10**6 * (1 + PLACES.index(here))
        if here == "forward" and CRUISE.at:
            fast.append(step)
        if (here, step) == (place, 6):
            surprise()

    weight = torch.ones(1, requires_grad=True)
    weight.register_hook(lambda _: spend("backward"))
    optimizer = torch.optim.SGD([weight])
    optimizer.register_step_pre_hook(lambda *_: spend("update"))
    batches = range(12)
    if loader:
        batches = torch.utils.data.DataLoader(batches, collate_fn=lambda _: spend("fetch"))
    with monitor(directory), contextlib.suppress(ZeroDivisionError):
        for _ in batches:
            loss = weight * 2
            spend("forward")
            loss.backward()
            optimizer.step()
            step = next(steps)
            spend("between")
    return fast


def recorded(directory):
    recording = read(directory)
    rank = load(recording).ranks[0]
    phases = [phase.label.name for phase in recording.processes[0].events(Phase)]
    return rank.steps.phases.tolist(), rank.steps.end.tolist(), phases


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("loader", [True, False])
@pytest.mark.parametrize("surprise", [lambda: torch.save(0, io.BytesIO()), lambda: 1 / 0])
def test_the_fast_path_changes_nothing(tmp_path, monkeypatch, loader, surprise, place):
    assert 5 in train(tmp_path / "fast", monkeypatch, loader, surprise, place)
    monkeypatch.setattr(CRUISE, "engage", lambda *_: None)
    assert train(tmp_path / "slow", monkeypatch, loader, surprise, place) == []
    assert recorded(tmp_path / "fast") == recorded(tmp_path / "slow")
