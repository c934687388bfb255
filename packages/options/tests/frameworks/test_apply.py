import copy
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from stepscope.options import OptionError, OptionsScope
from stepscope.options.nn import apply

COLUMNS = OptionsScope(serial_factor=4, serial_mode="output_channels")
DEPTH = OptionsScope(serial_factor=2, serial_mode="reducing_dim")


@pytest.fixture(params=["gpt2", "llama"])
def model(request):
    tokens = {"vocab_size": 52, "bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
    if request.param == "gpt2":
        config = transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, n_positions=8, **tokens)
        return transformers.GPT2LMHeadModel(config).eval()
    config = transformers.LlamaConfig(
        hidden_size=16,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
        **tokens,
    )
    return transformers.LlamaForCausalLM(config).eval()


def loss(model):
    torch.manual_seed(1)
    ids = torch.arange(10).view(2, 5)
    return model(ids, labels=ids).loss


def test_an_unmodified_model_obeys_and_computes_the_same(model, outcome, products):
    with products() as before:
        expected = loss(model)
    with apply(model, {"lm_head": COLUMNS, "*.mlp.*": DEPTH}), products() as during:
        actual = loss(model)
    with products() as after:
        loss(model)
    assert during.sizes.count((10, 16, 13)) == during.sizes.count((10, 32, 16)) == 4
    assert after.sizes == before.sizes
    assert not any("forward" in vars(module) for module in model.modules())
    assert_close(outcome(actual, *model.parameters()), outcome(expected, *model.parameters()))


def test_state_ties_and_copies_are_unaffected(model, products):
    keys, expected = list(model.state_dict()), loss(model)
    apply(model, {"lm_head": COLUMNS, "*.mlp": DEPTH})
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert list(model.state_dict()) == keys
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    for twin in twins:
        assert twin.lm_head.weight is twin.get_input_embeddings().weight
        with products() as seen:
            assert_close(loss(twin), expected)
        assert seen.sizes.count((10, 16, 13)) == 4


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_hugging_faces_checkpointing_with_backward_outside_the_scope(model, outcome):
    expected = outcome(loss(model.train()), *model.parameters())
    model.gradient_checkpointing_enable()
    apply(model, {"*": OptionsScope()})
    with DEPTH:
        actual = loss(model)
    assert_close(outcome(actual, *model.parameters()), expected)


def test_overlapping_scopes_nest_and_are_undone_in_any_order(products):
    model = nn.Sequential(nn.Linear(8, 12))

    def sizes():
        with products() as seen:
            model(torch.randn(3, 8))
        return seen.sizes

    first, second = apply(model, {"*": COLUMNS}), apply(model, {"0": OptionsScope(serial_factor=2)})
    assert (first.layers, sizes()) == (("0",), [(3, 8, 6)] * 2)
    first.undo()
    first.undo()
    assert len(sizes()) == 2
    second.undo()
    assert sizes() == [(3, 8, 12)]


def test_a_pattern_that_matches_nothing_changes_nothing():
    model = nn.ModuleDict({"lm_head": nn.Linear(2, 2), "norm": nn.LayerNorm(2)})
    with pytest.raises(OptionError, match="Did you mean 'lm_head'"):
        apply(model, {"*": DEPTH, "lmhead": DEPTH})
    with pytest.raises(OptionError, match="'norm' matches no linear layer"):
        apply(model, {"norm": DEPTH})
    with pytest.raises(TypeError, match="OptionsScopes"):
        apply(model, {"*": {"serial_factor": 2}})
    assert "forward" not in vars(model.lm_head)


def test_a_layer_with_its_own_forward_is_refused():
    class Scaled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.raises(OptionError, match="'0', a Scaled with its own forward"):
        apply(nn.Sequential(Scaled(2, 2)), {"*": DEPTH})


def test_an_encoder_layer_obeys_where_it_would_take_its_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 3, 8)
    with torch.no_grad():
        expected = layer(x)
        with apply(layer, {"*": OptionsScope(partialtype="half")}) as applied:
            assert applied.layers == ("linear1", "linear2")
            assert 1e-6 < (layer(x) - expected).abs().max() < 1e-2
        assert torch.equal(layer(x), expected)


def test_arguments_of_the_wrong_kind_are_named():
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, not <built-in function abs>"):
        apply(abs, {"*": DEPTH})
    with pytest.raises(TypeError, match="takes a dict such as"):
        apply(nn.Linear(2, 2), OptionsScope(amp=0.5))
