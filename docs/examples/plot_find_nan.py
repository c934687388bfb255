"""
Find the line that made a NaN
=============================

This model's loss is finite, and its gradients are not. One row of the batch is padding, so its
length is the square root of 0, whose slope is infinite.
"""

import torch
from torch import nn

from stepscope.tracker import track


class Normalise(nn.Module):
    def forward(self, x):
        length = x.square().sum(-1, keepdim=True).sqrt()
        return x / (length + 1e-6)


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(10, 8, padding_idx=0), nn.Linear(8, 8, bias=False), Normalise())
tokens = torch.tensor([3, 7, 0])

with track(model) as graph:
    loss = model(tokens).sum()
    loss.backward()

print(f"loss: {loss.item():.3f}")
print(graph.find_nan(loss, *(weight.grad for weight in model.parameters())))

# %%
# The cure is to add the small number before the root is taken, as ``nn.RMSNorm`` does.

model[2] = nn.RMSNorm(8, eps=1e-6)
model.zero_grad()
with track(model) as graph:
    loss = model(tokens).sum()
    loss.backward()

print(graph.find_nan(loss, *(weight.grad for weight in model.parameters())))
