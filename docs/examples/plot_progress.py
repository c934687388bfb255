"""
See when a run will end, and what it waits for
==============================================

The loader here is slower than the model. Each epoch's line says so, and gives the time left for
all the epochs. On a terminal, leave out ``mode`` and ``file`` to get live bars.
"""

import sys
import time

import torch
from ignite.engine import create_supervised_trainer
from torch import nn

from stepscope.progress import ProgressBar, bar


class SlowLoader:
    def __len__(self):
        return 30

    def __iter__(self):
        for _ in range(len(self)):
            time.sleep(0.015)  # Stands for decoding images.
            x = torch.randn(256, 64)
            yield x, x.sum(dim=1, keepdim=True)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.002)
to_page = {"mode": "lines", "file": sys.stdout}

# %%
# A plain loop. ``set`` takes the tensor, and reads it only when a line is printed.

for epoch in bar(range(3), desc="run", **to_page):
    for x, y in (b := bar(SlowLoader(), desc=f"epoch {epoch}", **to_page)):
        loss = nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        b.set(loss=loss)

# %%
# The same with ignite. The trainer's output stays a tensor too: by default it would call
# ``loss.item()`` on every step.

trainer = create_supervised_trainer(
    model, optimizer, nn.MSELoss(), output_transform=lambda x, y, y_pred, loss: loss.detach()
)
ProgressBar(file=sys.stdout, mode="lines").attach(trainer, output_transform=lambda x: {"loss": x})
state = trainer.run(SlowLoader(), max_epochs=3)
