"""
The parts together
==================

An ignite trainer with a progress bar, an annotated block, an options scope and ordinary logging.
Run it under Stepscope, and write a trace::

    stepscope run --out out docs/examples/plot_whole_toolkit.py
    stepscope trace out -o trace.json.gz

In Perfetto, the steps and phases, the ranges, the scope's values, the loss and the log lines then
stand on one timeline.
"""

import logging

import torch
from ignite.engine import Engine, Events
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stepscope
from stepscope.options.nn import linear

logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
logging.getLogger("ignite").setLevel(logging.WARNING)
log = logging.getLogger("train")

torch.manual_seed(0)
points = torch.randn(4096, 64)
loader = DataLoader(TensorDataset(points, points[:, :10].argmax(dim=1)), batch_size=128)
encoder = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU())
head = nn.Linear(1024, 10)
optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()])


def train_step(engine, batch):
    with stepscope.annotate("encode"):
        hidden = encoder(batch[0])
    with stepscope.OptionsScope(serial_factor=4, serial_mode="reducing_dim"):
        logits = linear(hidden, head.weight, head.bias)
    loss = nn.functional.cross_entropy(logits, batch[1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return {"loss": loss.detach()}


trainer = Engine(train_step)
stepscope.ProgressBar(persist=True).attach(trainer, output_transform=lambda output: output)


@trainer.on(Events.ITERATION_COMPLETED(every=20))
def report(engine):
    log.info("the loss at step %d is %.3f", engine.state.iteration, engine.state.output["loss"])


state = trainer.run(loader, max_epochs=2)
print(f"final loss: {state.output['loss']:.3f}")
