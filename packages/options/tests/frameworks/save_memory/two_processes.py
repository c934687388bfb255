"""Run by torchrun: each rank's gradients must be the unmodified model's, averaged over ranks."""

import copy
import sys

import pytest
import torch
import torch.distributed
import transformers
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from stepscope.core import StepscopeError
from stepscope.options.nn import linear_cross_entropy, save_memory

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "vocab_size": 101}
plain = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(**sizes, num_attention_heads=2, use_cache=False)
)
both = torch.randint(101, (2, 3, 9))
ids = both[torch.distributed.get_rank()]
plain(both.flatten(0, 1), labels=both.flatten(0, 1)).loss.backward()
expected = [weight.grad for weight in plain.parameters()]
plain.zero_grad()


def saving():
    model = copy.deepcopy(plain)
    save_memory(model)
    return model


def check(model):
    for _ in range(2):
        model.zero_grad()
        output = model(ids, labels=ids)
        output.loss.backward()
        assert not output.logits._call.values
        gradients = [weight.grad for weight in model.parameters()]
        assert_close([getattr(each, "full_tensor", each.clone)() for each in gradients], expected)
    return output


class WithLoss(nn.Module):
    """The manual's recipe for a model of your own."""

    def __init__(self, model):
        super().__init__()
        self.body, self.lm_head = model.model, model.lm_head

    def forward(self, ids):
        hidden = self.body(ids).last_hidden_state
        return linear_cross_entropy(hidden[:, :-1], self.lm_head.weight, ids[:, 1:])


if sys.argv[1] == "ddp":
    for settings in ({}, {"find_unused_parameters": True}, {"static_graph": True}):
        assert_close(check(DistributedDataParallel(saving(), **settings)).logits, plain(ids).logits)
    model = DistributedDataParallel(copy.deepcopy(plain), find_unused_parameters=True)
    save_memory(model)
    check(model)
    model = DistributedDataParallel(saving(), find_unused_parameters=True)
    model.module.register_forward_hook(lambda _, args, output: print(output.logits.max()))
    logits = model(ids, labels=ids).logits  # The hook has read them by the time DDP clones them.
    functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()).backward()
    assert_close([weight.grad for weight in model.parameters()], expected)
    model = DistributedDataParallel(WithLoss(copy.deepcopy(plain)))
    model(ids).backward()
    assert_close([weight.grad for weight in model.parameters()], expected)
else:
    model = saving()
    for layer in model.model.layers:
        fully_shard(layer)
    check(fully_shard(model))
    for original in (False, True):
        settings = {"use_orig_params": original, "device_id": torch.device("cpu")}
        policy = ModuleWrapPolicy({type(plain.model.layers[0])})
        gradients = []
        for model in (saving(), copy.deepcopy(plain)):
            sharded = FullyShardedDataParallel(model, auto_wrap_policy=policy, **settings)
            sharded(ids, labels=ids).loss.backward()
            gradients.append([weight.grad for weight in sharded.parameters()])
        assert_close(*gradients)
    model = saving()
    fully_shard(model.lm_head)
    with pytest.raises(StepscopeError, match="head on its own"):
        fully_shard(model)(ids, labels=ids)

print("gradients agree")
torch.distributed.destroy_process_group()
