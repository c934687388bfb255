"""
Fit a language model's step in less memory
==========================================

Two parts of this small model hold most of its memory: the feed-forward block's hidden
activations, and the logits. Under a budget, both run a few tokens at a time, and the loss stays
the same.
"""

import itertools

import torch
from torch import nn
from torch.nn import functional

from stepscope.options import REGISTRY, OptionsScope
from stepscope.options.nn import chunked, linear_cross_entropy

torch.manual_seed(0)
block = nn.Sequential(nn.Linear(64, 1024), nn.GELU(), nn.Linear(1024, 64))
head = nn.Linear(64, 4000, bias=False)
tokens, labels = torch.randn(2048, 64), torch.randint(4000, (2048,))


def report(step):
    """Run forward and backward, and print the loss and the peak of torch's allocations."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        loss = step()
        torch.autograd.grad(loss, [*block.parameters(), head.weight])
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    print(f"loss {loss.item():.4f}, peak {max(itertools.accumulate(changes)) / 2**20:.1f} MiB")


# %%
# Plain PyTorch holds every token's activations and logits at once.

report(lambda: functional.cross_entropy(head(block(tokens)), labels))

# %%
# With a budget, each operation works out its own chunks.

with OptionsScope(memory_budget="4 MiB"):
    report(lambda: linear_cross_entropy(chunked(block)(tokens), head.weight, labels))
    print("budget in bytes:", REGISTRY.get("memory_budget"))
