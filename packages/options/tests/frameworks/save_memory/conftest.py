import copy

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

from stepscope.options.nn import save_memory
from stepscope.options.nn._save_memory import forwards

SMALL = {
    "vocab_size": 101,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
    "initializer_range": 0.3,  # Large enough for soft-capping and scaling to matter.
}
NO_DROPOUT = {"gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}}


@pytest.fixture(autouse=True)
def _no_warning_given_yet():
    forwards._warn_once.cache_clear()


@pytest.fixture(scope="session")
def tiny():
    """A function that builds a tiny model of a family, in training mode."""

    def build(family="llama", **settings):
        settings = SMALL | NO_DROPOUT.get(family, {}) | settings
        config = transformers.AutoConfig.for_model(family, **settings)
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config).train()

    return build


@pytest.fixture(scope="session")
def pair(tiny):
    """A function that gives a model under `save_memory`, and an unmodified twin."""

    def build(family="llama", **settings):
        plain = tiny(family, **settings) if isinstance(family, str) else family
        ours = copy.deepcopy(plain)
        save_memory(ours)
        return ours, plain

    return build


@pytest.fixture(scope="session")
def lora():
    def add(model, targets=("q_proj", "up_proj"), **settings):
        torch.manual_seed(1)
        settings = {"r": 2, "init_lora_weights": False, "task_type": "CAUSAL_LM"} | settings
        return peft.get_peft_model(model, peft.LoraConfig(target_modules=list(targets), **settings))

    return add


@pytest.fixture
def batch():
    ids = torch.randint(3, 101, (3, 11), generator=torch.Generator().manual_seed(2))
    labels = ids.clone()
    labels[0, :4] = -100
    return {"input_ids": ids, "labels": labels}


@pytest.fixture(scope="session")
def is_deferred():
    """A function that tells whether logits have never been computed in full."""
    return lambda logits: type(logits) is not torch.Tensor and not logits._call.values


@pytest.fixture(scope="session")
def same_gradients():
    def check(ours, plain, error=1e-5):
        pairs = list(zip(ours.parameters(), plain.parameters(), strict=True))
        assert any(theirs.grad is not None for _, theirs in pairs)
        for mine, theirs in pairs:
            assert (mine.grad is None) == (theirs.grad is None)
            if theirs.grad is not None:
                difference = (mine.grad - theirs.grad).float().norm()
                assert difference <= error * theirs.grad.float().norm() + 1e-6

    return check


@pytest.fixture(scope="session")
def same_step(is_deferred, same_gradients):
    """A function that asserts equal losses, gradients and logits, and that ours were deferred."""

    def check(ours, plain, inputs, error=1e-5, deferred=True):
        ours.zero_grad()
        plain.zero_grad()
        actual, expected = ours(**inputs), plain(**inputs)
        actual[0].backward()
        expected[0].backward()
        assert is_deferred(actual[1]) == deferred
        assert_close(actual[:2], expected[:2], rtol=error, atol=error, equal_nan=True)
        same_gradients(ours, plain, error)

    return check
