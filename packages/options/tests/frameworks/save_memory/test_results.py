"""The loss and gradients are those of the unmodified model."""

import contextlib

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from stepscope.options import OptionsScope
from stepscope.options.nn import apply, save_memory

FAMILIES = [
    ("gpt2", {}),
    ("llama", {}),
    ("llama", {"tie_word_embeddings": True, "mlp_bias": True}),
    ("qwen2", {}),
    ("qwen3", {}),
    ("mistral", {}),
    ("gemma", {}),
    ("gemma2", {"final_logit_softcapping": 2.0}),
    ("gemma3_text", {"final_logit_softcapping": 2.0}),
    ("cohere", {"logit_scale": 0.25}),
    ("granite", {"logits_scaling": 3.0}),
    ("phi", {}),  # Its head has a bias.
    ("bloom", {}),  # Its MLP takes the residual too.
]


@pytest.mark.parametrize(("family", "settings"), FAMILIES)
def test_each_family_gets_its_own_results(tiny, same_step, batch, family, settings):
    ours, plain = tiny(family, **settings), tiny(family, **settings)
    for model in (ours, plain):
        if model.lm_head.bias is not None:
            model.lm_head.bias.data = torch.arange(101).sin()
    assert len(save_memory(ours).layers) == 3
    with OptionsScope(serial_factor=4):
        same_step(ours, plain, batch)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
@pytest.mark.parametrize(
    "change",
    [
        lambda labels: {"num_items_in_batch": 70},
        lambda labels: {"num_items_in_batch": torch.tensor(70)},
        lambda labels: {"shift_labels": labels.flip(1)},
        lambda labels: {"labels": labels.clamp(min=7), "ignore_index": 7},
        lambda labels: {"labels": torch.full_like(labels, -100)},
        lambda labels: {"labels": torch.full_like(labels, -100), "num_items_in_batch": 5},
        lambda labels: {"labels": labels[:, -4:], "logits_to_keep": 4},
        lambda labels: {"return_dict": False},
        lambda labels: {"attention_mask": labels.ge(0).long()},
        lambda labels: {"input_ids": labels[1:2, :1], "labels": labels[1:2, :1]},
    ],
)
def test_the_arguments_of_the_loss_keep_their_meaning(pair, same_step, batch, family, change):
    same_step(*pair(family), batch | change(batch["labels"]))


def test_labels_may_be_positional(pair, is_deferred, batch):
    ours, plain = pair()
    arguments = batch["input_ids"], None, None, None, None, batch["labels"]
    output = ours(*arguments)
    assert is_deferred(output.logits)
    assert_close(output.loss, plain(*arguments).loss)


def test_bad_labels_raise_as_before(pair, batch):
    ours, _ = pair()
    for wrong in (101, -1):
        with pytest.raises(IndexError, match="out of bounds"):
            ours(batch["input_ids"], labels=torch.full((3, 11), wrong))
    with pytest.raises(ValueError, match="batch_size"):
        ours(batch["input_ids"], labels=batch["labels"][:, :5])
    assert type(ours(batch["input_ids"]).logits) is torch.Tensor


def test_a_later_change_of_the_config_is_followed(pair, same_step, batch):
    ours, plain = pair("gemma2", final_logit_softcapping=None)
    ours.config.final_logit_softcapping = plain.config.final_logit_softcapping = 1.5
    same_step(ours, plain, batch)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_a_loss_function_of_your_own_is_chunked_too(pair, same_step, batch, reduction, smoothing):
    criterion = nn.CrossEntropyLoss(torch.rand(101), reduction=reduction, label_smoothing=smoothing)

    def loss(logits, labels, **_):
        shifted = (logits[..., :-1, :] / 2).contiguous().flatten(0, 1)
        return criterion(shifted, labels[:, 1:].flatten()).square().mean()

    ours, plain = pair()
    ours.loss_function = plain.loss_function = loss
    same_step(ours, plain, batch)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda logits: logits - logits.mean(1, keepdim=True),
        lambda logits: logits[..., :-1],
        lambda logits: logits.view(3, 101, 11).transpose(1, 2),
        lambda logits: (logits * 2, logits.view(-1, 101).mul_(3))[0] + logits,
    ],
)
def test_a_loss_that_needs_all_logits_is_right_and_says_so(pair, same_step, batch, caplog, prepare):
    def loss(logits, labels, **_):
        return functional.cross_entropy(prepare(logits).flatten(0, 1), labels.flatten() % 100)

    ours, plain = pair()
    ours.loss_function = plain.loss_function = loss
    same_step(ours, plain, batch, deferred=False)
    assert "logits were computed in full" in caplog.text


def test_a_mixture_of_experts_keeps_its_router_loss(pair, same_step, batch):
    settings = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
    ours, plain = pair(
        "qwen2_moe", shared_expert_intermediate_size=8, router_aux_loss_coef=1.0, **settings
    )
    actual, expected = (model(**batch, output_router_logits=True) for model in (ours, plain))
    assert_close((actual.loss, actual.aux_loss), (expected.loss, expected.aux_loss))
    same_step(ours, plain, batch)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(pair, tiny, is_deferred, same_gradients, batch, family, autocast, dtype):
    model = tiny(family)
    ours, plain = pair(model if autocast else model.to(dtype))
    with torch.autocast("cpu", dtype, enabled=autocast):
        actual, expected = ours(**batch), plain(**batch)
    actual.loss.backward()
    expected.loss.backward()
    assert is_deferred(actual.logits)
    assert_close(actual.loss, expected.loss, rtol=1e-3, atol=0)
    assert_close(actual.logits, expected.logits, rtol=0.02, atol=0.02)
    same_gradients(ours, plain, 0.05)


def test_small_float16_gradients_survive_with_a_loss_scale(pair, same_gradients, batch):
    ours, plain = pair()
    for model in (ours, plain):
        with torch.autocast("cpu", torch.float16):
            loss = model(**batch, num_items_in_batch=10**7).loss
        (loss * 2**20).backward()
    same_gradients(ours, plain, 0.01)


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_dropout_is_recomputed_with_the_same_units(tiny, batch, reentrant):
    """The gradient must be the slope of the loss that the same random numbers give."""
    model = tiny("gpt2", resid_pdrop=0.5).double()
    save_memory(model)
    if reentrant is not None:
        model.activation_checkpointing_enable({"use_reentrant": reentrant})
    model.loss_function = lambda logits, labels, **_: functional.cross_entropy(
        logits.view(-1, 101), labels.view(-1)
    )

    def loss():
        torch.manual_seed(3)
        return model(**batch).loss

    weight = model.transformer.h[0].mlp.c_fc.weight
    direction, start = torch.randn_like(weight), loss()
    start.backward()
    weight.data += 1e-7 * direction
    assert_close((loss() - start) / 1e-7, (weight.grad * direction).sum(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_hugging_faces_checkpointing_combines_with_it(pair, same_gradients, batch, reentrant):
    ours, plain = pair("gemma2")
    ours.activation_checkpointing_enable({"use_reentrant": reentrant})
    with OptionsScope(serial_factor=5):
        loss = ours(**batch).loss
    loss.backward()
    plain(**batch).loss.backward()
    same_gradients(ours, plain)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_the_whole_model(pair, same_gradients, batch, reentrant):
    ours, plain = pair("gemma2")
    for model in (ours, plain):

        def run(embedded, model=model):
            return model(inputs_embeds=embedded, labels=batch["labels"])[:2]

        embedded = model.get_input_embeddings()(batch["input_ids"])
        loss, logits = torch.utils.checkpoint.checkpoint(run, embedded, use_reentrant=reentrant)
        (loss + logits.square().mean()).backward()
    same_gradients(ours, plain)


def test_gradients_accumulate_and_a_graph_can_be_used_twice(pair, same_gradients, batch):
    ours, plain = pair("gemma2")
    for model in (ours, plain):
        loss = model(**batch).loss + 2 * model(batch["input_ids"], labels=batch["input_ids"]).loss
        loss.backward(retain_graph=True)
        (3 * loss).backward()
    same_gradients(ours, plain)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_second_derivatives(pair, same_gradients, batch, family):
    ours, plain = pair(family, attn_implementation="eager")
    for model in (ours, plain):
        gradients = torch.autograd.grad(model(**batch).loss, model.parameters(), create_graph=True)
        sum(gradient.square().sum() for gradient in gradients).backward()
    same_gradients(ours, plain, 1e-4)


@pytest.mark.parametrize("trains", ["lm_head", "embed_tokens", "layers.1.mlp"])
def test_only_the_weights_that_train_get_gradients(tiny, pair, same_step, batch, trains):
    model = tiny()
    for name, weight in model.named_parameters():
        weight.requires_grad_(trains in name)
    same_step(*pair(model), batch)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(pair, is_deferred, batch, mode):
    ours, plain = (model.eval() for model in pair("gemma2"))
    with mode():
        actual, expected = ours(**batch), plain(**batch)
    assert is_deferred(actual.logits)
    assert_close(actual.loss, expected.loss)
    assert torch.equal(actual.logits, expected.logits)
    assert not actual.logits.requires_grad


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
@pytest.mark.parametrize("beams", [1, 2])
def test_generation_is_the_same_to_the_bit(pair, batch, family, beams):
    settings = {"max_new_tokens": 4, "num_beams": beams, "use_cache": True, "output_logits": True}
    actual, expected = (
        model.eval().generate(batch["input_ids"], return_dict_in_generate=True, **settings)
        for model in pair(family)
    )
    assert_close(
        (actual.sequences, actual.logits), (expected.sequences, expected.logits), rtol=0, atol=0
    )


def test_it_follows_apply(tiny, same_step, batch):
    ours, plain = tiny(), tiny()
    apply(ours, {"*": OptionsScope(serial_factor=2)})
    with save_memory(ours):
        same_step(ours, plain, batch)
    same_step(ours, plain, batch, deferred=False)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad])
def test_the_full_logits_are_never_held(pair, peak_bytes, family, mode):
    ours, _ = pair(family, vocab_size=4000)
    ids = torch.randint(4000, (16, 32))

    def step():
        with mode():
            loss = ours(ids, labels=ids).loss
        if loss.requires_grad:
            loss.backward()

    assert peak_bytes(step) < 16 * 32 * 4000 * 4 * 0.7


@pytest.mark.parametrize("budget", [20_000, 80_000])
@pytest.mark.parametrize("training", [False, True])
def test_the_budget_bounds_the_chunks_of_the_head_and_mlps(pair, products, budget, training):
    ours, _ = pair(intermediate_size=200)
    ids = torch.randint(101, (8, 32))
    with OptionsScope(memory_budget=budget), products() as seen, torch.set_grad_enabled(training):
        ours.train(training)(ids, labels=ids)
    for width in (101, 200):
        largest = max(
            rows for rows, depth, columns in seen.sizes if (depth, columns) == (16, width)
        )
        assert budget / 16 < largest * width * 4 <= budget / 4
