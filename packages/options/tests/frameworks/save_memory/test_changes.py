"""What `save_memory` changes, refuses and undoes, and what happens to the model afterwards."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from stepscope.core import StepscopeError
from stepscope.options import OptionError
from stepscope.options.nn import chunked, save_memory


def attributes(model):
    return [sorted(vars(module)) for module in model.modules()]


def test_it_says_what_it_changed(tiny):
    saved = save_memory(tiny())
    assert saved.layers == ("model.layers.0.mlp", "model.layers.1.mlp", "lm_head")
    assert str(saved).splitlines()[:3] == [
        "save_memory changed LlamaForCausalLM:",
        "  chunked loss: lm_head",
        "  chunked MLPs: 2 (model.layers.*.mlp)",
    ]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_check_leaves_no_trace(tiny, mode):
    model = tiny("gpt2", resid_pdrop=0.5)
    model.transformer.h[1].eval()
    before = copy.deepcopy(model.state_dict()), [each.training for each in model.modules()]
    random_state = torch.get_rng_state()
    with mode():
        assert len(save_memory(model).layers) == 3
    assert_close((model.state_dict(), [each.training for each in model.modules()]), before)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("calls", [1, 2])
def test_undo_restores_the_model_however_often_it_was_changed(tiny, same_step, batch, calls):
    ours, plain = tiny(), tiny()
    results = [save_memory(ours) for _ in range(calls)]
    assert results[0].layers == results[-1].layers
    same_step(ours, plain, batch)
    results[-1].undo()
    assert attributes(ours) == attributes(plain)
    same_step(ours, plain, batch, error=0, deferred=False)
    results[0].undo()


def test_undo_between_forward_and_backward_loses_nothing(tiny, same_gradients, batch):
    ours, plain = tiny(), tiny()
    with save_memory(ours):
        actual = ours(**batch)
    actual.loss.backward()
    (expected := plain(**batch)).loss.backward()
    same_gradients(ours, plain)
    assert_close(actual.logits, expected.logits)


def test_undo_keeps_a_wrapper_that_came_later(tiny, same_step, batch):
    ours, plain, calls = tiny(), tiny(), []
    saved, forward = save_memory(ours), ours.forward
    ours.forward = lambda **inputs: calls.append(1) or forward(**inputs)
    saved.undo()
    same_step(ours, plain, batch, error=0, deferred=False)
    assert calls == [1]
    save_memory(ours)
    same_step(ours, plain, batch)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_saves_memory_with_its_own_weights(pair, same_step, batch, clone):
    ours, plain = pair("gpt2")
    twin = clone(ours)
    for weight in ours.parameters():
        weight.data.zero_()
    same_step(twin, plain, batch)
    save_memory(twin).undo()
    assert attributes(twin) == attributes(plain)


def test_checkpoints_are_those_of_the_unmodified_model(pair, batch, tmp_path):
    ours, plain = pair("gpt2")
    assert_close(ours.state_dict(), plain.state_dict())
    assert inspect.signature(ours.forward) == inspect.signature(plain.forward)
    for name, model in (("ours", ours), ("plain", plain)):
        model.save_pretrained(tmp_path / name)
    for file in (tmp_path / "plain").iterdir():
        assert (tmp_path / "ours" / file.name).read_bytes() == file.read_bytes()


def test_loaded_weights_and_a_resized_head_are_used(pair, same_step, batch):
    ours, plain = pair()
    plain.resize_token_embeddings(120, mean_resizing=False)
    ours.resize_token_embeddings(120, mean_resizing=False)
    ours.load_state_dict(copy.deepcopy(plain.state_dict()), assign=True)
    same_step(ours, plain, batch)


def test_a_head_of_an_unchecked_kind_runs_whole(pair, same_step, batch, caplog):
    ours, plain = pair()
    for model in (ours, plain):
        model.lm_head = nn.Sequential(model.lm_head, nn.Softmax(1))
    same_step(ours, plain, batch, deferred=False)
    assert "The head was replaced" in caplog.text


class OddMLP(nn.Linear):
    def __init__(self, oddity):
        super().__init__(16, 16)
        self.oddity = oddity
        self.norm = nn.BatchNorm1d(16)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return self.oddity(self, super().forward(x))


def keeps_a_loss(mlp, x):
    if mlp.training:
        mlp.penalty = x.square().mean()
    return x


@pytest.mark.parametrize(
    ("oddity", "reason"),
    [
        (lambda mlp, x: x + 1e-3 * x.roll(1, 1), "does not treat each token alone"),
        (lambda mlp, x: x * torch.arange(x.shape[1])[:, None], "does not treat each token alone"),
        (lambda mlp, x: mlp.norm(x.mT).mT, "does not treat each token alone"),
        (keeps_a_loss, "keeps state"),
        (lambda mlp, x: x + 0 * mlp.calls.add_(int(mlp.training)), "keeps state"),
        (lambda mlp, x: x.view(-1, 2, x.shape[1], 16).view_as(x) if len(x) < 3 else x, "fails on"),
    ],
)
def test_an_mlp_that_is_not_token_wise_is_left_whole(tiny, same_step, batch, oddity, reason):
    plain = tiny()
    plain.model.layers[0].mlp = OddMLP(oddity)
    ours = copy.deepcopy(plain)
    saved = save_memory(ours)
    assert saved.layers == ("model.layers.1.mlp", "lm_head")
    assert f"left whole: model.layers.0.mlp, which {reason}" in str(saved)
    assert_close(ours.state_dict(), plain.state_dict())
    same_step(ours, plain, batch)


def test_an_mlp_that_is_chunked_already_stays_right(tiny, same_step, batch):
    ours = tiny()
    ours.model.layers[0].mlp = chunked(ours.model.layers[0].mlp)
    save_memory(ours)
    same_step(ours, tiny(), batch)


def test_a_hook_inside_an_mlp_sees_all_tokens_once(pair, same_gradients, batch, caplog):
    ours, plain = pair()
    shapes = []

    def steer(layer, args, output):
        shapes.append(output.shape)
        return output + 1

    for model in (ours, plain):
        with model.model.layers[0].mlp.up_proj.register_forward_hook(steer):
            loss = model(**batch).loss
        loss.backward()
    same_gradients(ours, plain)
    assert shapes == [(3, 11, 24)] * 2
    assert "LlamaMLP runs whole" in caplog.text


def test_backward_is_refused_if_it_would_recompute_something_else(pair, batch):
    ours, _ = pair("gpt2", resid_pdrop=0.5)
    others = {
        name: (2 * weight).detach().requires_grad_() for name, weight in ours.named_parameters()
    }
    loss = torch.func.functional_call(ours, others, (), batch).loss
    with pytest.raises(StepscopeError, match="Call backward"):
        loss.backward()
    loss = ours(**batch).loss
    ours.eval()
    with pytest.raises(StepscopeError, match="Call backward"):
        loss.backward()


class ZLoss(transformers.LlamaForCausalLM):
    def forward(self, input_ids, labels):
        output = super().forward(input_ids, labels=labels)
        return output.loss + output.logits.logsumexp(-1).square().mean(), output.logits


class TypeDependent(transformers.LlamaForCausalLM):
    def forward(self, input_ids, labels):
        output = super().forward(input_ids, labels=labels)
        return output.loss * (2 if type(output.logits) is torch.Tensor else 1), output.logits


class NeedsPixels(transformers.LlamaForCausalLM):
    def forward(self, input_ids, pixels, labels):
        raise AssertionError


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (ZLoss, "needs the full logits"),
        (TypeDependent, "chunks change its loss"),
        (NeedsPixels, "cannot be checked .*pixels"),
    ],
)
def test_an_architecture_that_fails_the_check_is_left_as_it_was(tiny, kind, reason):
    model = kind(tiny().config)
    before = attributes(model)
    with pytest.raises(OptionError, match=reason):
        save_memory(model)
    assert attributes(model) == before
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())


def test_what_is_no_language_model_is_refused(tiny):
    classifier = transformers.LlamaForSequenceClassification(tiny().config)
    for model in (nn.Linear(2, 2), tiny().model, classifier):
        with pytest.raises(OptionError, match="language-model head"):
            save_memory(model)
    with pytest.raises(TypeError, match="not 'gpt2'"):
        save_memory("gpt2")
    with pytest.raises(OptionError, match="cannot be checked"):
        save_memory(tiny().to("meta"))


def test_data_parallel_is_refused(pair):
    assert "_replicate_for_data_parallel" in inspect.getsource(nn.parallel.replicate)
    with pytest.raises(StepscopeError, match="torchrun"):
        pair()[0]._replicate_for_data_parallel()
