"""Options on an unmodified Hugging Face model.

One forward and backward pass of the pretrained distilgpt2 in float32, on 4 × 256 random tokens, on
one thread, with no options set. Dropout and the key-value cache are off. LoRA has rank 8 on the
attention's input. Peak memory is the most that torch's CPU allocator held beyond the weights, with
gradients counted. Times are the best of two further turns, taken in alternation. Each ratio is to
the unmodified model. The gradient error is the largest relative error, in the Euclidean norm, of
any parameter's gradient.
"""

import copy
from collections.abc import Iterator
from typing import Any

import peft
import torch
import transformers
from bench_options import Call, saving
from measure import Row

from stepscope.options.nn import save_memory

MOST_TIME, MOST_ERROR = 1.25, 1e-5


def distilgpt2() -> Any:
    without = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0, "use_cache": False}
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", **without
    )
    return model.train()


def with_lora(model: Any) -> Any:
    config = peft.LoraConfig(
        r=8, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(model, config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:  # It starts at zero, and then lora_A would have no gradient to check.
            torch.nn.init.normal_(weight, std=0.01)
    return model


def step(model: Any, ids: torch.Tensor) -> Call:
    def call() -> None:
        model.zero_grad()
        model(input_ids=ids, labels=ids).loss.backward()

    return call


def compare(what: str, plain: Any, less: float) -> Iterator[Row]:
    ids = torch.randint(50257, (4, 256), generator=torch.Generator().manual_seed(1))
    ours, checkpointed = copy.deepcopy(plain), copy.deepcopy(plain)
    save_memory(ours)
    checkpointed.activation_checkpointing_enable({"use_reentrant": False})
    peers = {"Hugging Face's gradient checkpointing": step(checkpointed, ids)}
    yield saving(what, step(ours, ids), step(plain, ids), less, MOST_TIME, rounds=2, peers=peers)
    error = max(
        float((mine.grad - theirs.grad).norm() / theirs.grad.norm())
        for mine, theirs in zip(ours.parameters(), plain.parameters(), strict=True)
        if theirs.requires_grad
    )
    yield Row(
        f"{what}: gradient error", f"{error:.1e}", "", f"{MOST_ERROR:.0e}", error <= MOST_ERROR
    )


def run() -> Iterator[Row]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield from compare("`save_memory`, all weights train", distilgpt2(), less=2.3)
    yield from compare("`save_memory`, LoRA", with_lora(distilgpt2()), less=5.5)
