import linecache

import pytest
import torch

from stepscope.core.plugin import context, provide_context
from stepscope.tracker import draw_model
from stepscope.tracker._torch import ranges, recorder


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def draw(drawing, tmp_path):
    return lambda *args, **kwargs: drawing(draw_model(*args, path=tmp_path / "m.dot", **kwargs))


@pytest.fixture
def line():
    """The source text at the location of an origin or an operation."""

    def read(found):
        path, _, number = found.location.rpartition(":")
        return linecache.getline(path, int(number)).strip()

    return read


@pytest.fixture
def options(monkeypatch):
    """A dict that core's context publishes as the overrides in force."""
    from stepscope.core._logging import context as _context

    # A copy, so that the options package, if it is loaded, gets its own provider back.
    monkeypatch.setattr(_context, "_providers", dict(_context._providers))
    overrides = {}
    provide_context("options", lambda: overrides or None)
    assert "options" not in context()
    return overrides


@pytest.fixture
def asynchronous(monkeypatch):
    """Has the CPU treated as an accelerator is, whose results cannot be read at once."""
    for module in ranges, recorder:
        monkeypatch.setattr(module, "is_synchronous", lambda tensor: False)


@pytest.fixture
def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    def build(**changes):
        small = {"n_embd": 16, "n_head": 2, "n_layer": 2, "vocab_size": 50, "use_cache": False}
        return GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **small | changes))

    return build
