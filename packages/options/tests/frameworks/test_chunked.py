import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from stepscope.options import OptionsScope
from stepscope.options.nn import chunked


def feed_forward(width=4, hidden=8):
    return nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))


@pytest.mark.parametrize("shape", [(4,), (0, 4), (1, 4), (7, 4), (2, 5, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("options", [{}, {"serial_factor": 3}, {"memory_budget": 500}])
def test_output_and_gradients_match_the_block(outcome, shape, options):
    block, x = feed_forward(), torch.randn(shape, requires_grad=True)
    with OptionsScope(**options):
        ours = chunked(block)(x)
    inputs = (x, *block.parameters())
    assert_close(outcome(ours, *inputs), outcome(block(x), *inputs))


def test_it_passes_gradcheck():
    x = torch.randn(5, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(chunked(feed_forward().double()), x)


@pytest.mark.parametrize(("mode", "rows"), [(None, [3, 3, 4]), ("none", [10])])
def test_tokens_are_cut_as_the_options_say(products, mode, rows):
    with OptionsScope(serial_factor=3, serial_mode=mode), products() as seen:
        chunked(nn.Linear(4, 4))(torch.randn(2, 5, 4))
    assert [size[0] for size in seen.sizes] == rows


def test_hidden_activations_are_not_kept(peak_bytes):
    block, x = feed_forward(16, 256), torch.randn(2048, 16)
    whole = peak_bytes(lambda: block(x).sum().backward())
    with OptionsScope(memory_budget=whole // 8):
        assert peak_bytes(lambda: chunked(block)(x).sum().backward()) < whole / 4


def test_recomputation_drops_the_same_units():
    x = torch.ones(64, 4, requires_grad=True)
    output = chunked(nn.Dropout())(x)
    output.sum().backward()
    assert torch.equal(x.grad, output)


def test_autocast_and_inference_mode(outcome):
    block, x = feed_forward(), torch.randn(6, 4, requires_grad=True)
    with torch.autocast("cpu"):
        ours, theirs = chunked(block)(x), block(x)
    assert_close(outcome(ours, x), outcome(theirs, x), rtol=0.02, atol=0.02)
    with torch.inference_mode():
        assert_close(chunked(block)(x), block(x))


def test_it_stands_in_for_the_block_also_when_copied():
    block = nn.Linear(4, 4)
    model = nn.Sequential(chunked(block))
    assert (
        list(model.state_dict()) == list(dict(model.named_parameters())) == ["0.weight", "0.bias"]
    )
    assert model[0].in_features == 4
    assert not model.eval()[0].training
    assert not block.training
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.load_state_dict({"0.weight": torch.zeros(4, 4), "0.bias": torch.ones(4)}, assign=True)
        assert torch.equal(twin(torch.randn(3, 4)), torch.ones(3, 4))
    assert block.weight.any()


def test_a_child_called_block_keeps_its_name():
    block = nn.Sequential()
    block.add_module("block", nn.Linear(4, 4))
    assert chunked(block).get_parameter("block.weight") is block.block.weight


def test_the_blocks_extra_state_and_state_hooks_are_kept():
    class Scaled(nn.Linear):
        scale = 1

        def get_extra_state(self):
            return self.scale

        def set_extra_state(self, scale):
            self.scale = scale

    saved, loaded, calls = Scaled(4, 4), Scaled(4, 4), []
    saved.scale = 3
    saved.register_state_dict_pre_hook(lambda *_: calls.append("saving"))
    saved.register_state_dict_post_hook(lambda *_: calls.append("saved"))
    loaded.register_load_state_dict_pre_hook(lambda *_: calls.append("loading"))
    loaded.register_load_state_dict_post_hook(lambda *_: calls.append("loaded"))
    nn.Sequential(chunked(loaded)).load_state_dict(nn.Sequential(chunked(saved)).state_dict())
    assert (loaded.scale, calls) == (3, ["saving", "saved", "loading", "loaded"])


def test_positional_tensors_are_cut_with_the_input_and_keywords_are_not():
    class Gate(nn.Module):
        def forward(self, x, gate, scale):
            return x * gate.unsqueeze(-1) * scale

    x, gate, scale = torch.randn(2, 3, 4), torch.randn(2, 3), torch.randn(4)
    assert_close(chunked(Gate())(x, gate, scale=scale), Gate()(x, gate, scale))
    with pytest.raises(ValueError, match="Pass it by keyword"):
        chunked(Gate())(x, gate, scale)


def test_a_block_that_does_not_return_its_tokens_is_refused():
    with pytest.raises(ValueError, match="GRU returned tuple"):
        chunked(nn.GRU(4, 4))(torch.randn(6, 4))
