"""What a kill leaves in the buffer gives the steps that the process itself would have written."""

import os
import shutil

import pytest
import torch

from stepscope.core import read
from stepscope.runs import monitor
from stepscope.runs._load.run import load


def plain(model, optimizers, batches):
    model(next(batches)).sum().backward()
    optimizers[0].step()


def accumulating(model, optimizers, batches):
    model(next(batches)).sum().backward()
    plain(model, optimizers, batches)


def two_optimizers_with_a_batch_each(model, optimizers, batches):
    plain(model, optimizers, batches)
    plain(model, optimizers[1:], batches)


def saving(model, optimizers, batches):
    torch.save(0, os.devnull)
    plain(model, optimizers, batches)


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Trains with no timed batches. Returns the rank as a kill would leave it, and as it ended."""
    monkeypatch.setattr("stepscope.runs._capture.sampling.sampler.Sampler.start", lambda *_: None)
    monkeypatch.setattr("stepscope.runs._capture.step_recorder._BATCH_NS", 2**62)
    monkeypatch.setattr("stepscope.runs._capture.probes.pacing.Pacing.next_look", lambda *_: 2**62)

    def run(step, count, damage=None):
        model = torch.nn.Linear(1, 1)
        optimizers = [torch.optim.SGD([each]) for each in model.parameters()]
        with monitor(tmp_path / "ended"):
            batches = iter(torch.utils.data.DataLoader(torch.ones(1000, 1)))
            for _ in range(count):
                step(model, optimizers, batches)
            shutil.copytree(tmp_path / "ended", tmp_path / "killed")
        if damage:
            (path,) = tmp_path.glob("killed/processes/*/*.boundaries")
            path.write_bytes(damage(path.read_bytes()))
        assert len(list(read(tmp_path / "killed").processes[0].steps())) < count
        assert list(tmp_path.glob("ended/processes/*/*.boundaries")) == []
        return (load(read(tmp_path / name)).ranks[0] for name in ("killed", "ended"))

    return run


@pytest.mark.parametrize("count", [7, 300], ids=["short", "after the ring has wrapped"])
@pytest.mark.parametrize("step", [plain, accumulating, two_optimizers_with_a_batch_each, saving])
def test_no_step_is_lost(snapshot, step, count):
    killed, ended = snapshot(step, count)
    assert killed.steps.number.tolist() == list(range(1, count + 1))
    for column in ("end", "seconds", "phases", "queued", "flags"):
        assert getattr(killed.steps, column).tolist() == getattr(ended.steps, column).tolist()
    assert killed.outside["checkpoint"].tolist() == ended.outside["checkpoint"].tolist()
    assert killed.phase == ended.phase


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:999],
        lambda data: data[:256] + b"\xff" * (len(data) - 256),
    ],
    ids=["empty", "cut", "overwritten"],
)
def test_a_damaged_buffer_costs_only_its_own_steps(snapshot, damage):
    killed, ended = snapshot(plain, 300, damage)
    assert 200 < killed.completed < 300
    assert killed.steps.end.tolist() == ended.steps.end[: killed.completed].tolist()
