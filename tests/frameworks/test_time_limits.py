"""A signal handler's exception reaches the program, even from code that guards against errors."""

import io
import signal

import pytest
import torch

import stepscope
from stepscope.progress import tqdm


@pytest.fixture
def expire():
    def expired(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, expired)
    yield lambda *_: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


def test_from_the_tracker(expire, monkeypatch):
    monkeypatch.setattr("stepscope.tracker._torch.recorder.Recorder.begin", expire)
    with pytest.raises(TimeoutError), stepscope.track():
        torch.ones(1)


def test_from_a_bar_that_reads_a_value(expire, monkeypatch):
    monkeypatch.setattr("stepscope.progress._latest.flatten", expire)
    with tqdm(total=1, file=io.StringIO()) as progress:
        with pytest.raises(TimeoutError):  # noqa: PT012
            progress.set_postfix(loss=torch.ones(1))
            str(progress)
        monkeypatch.undo()
