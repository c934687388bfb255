"""
A slow input pipeline
=====================

A small network learns handwritten digits. It knows nothing of Stepscope, and has a common fault:
it distorts each image by itself, in Python, on the training process. To be told so, run::

    stepscope run docs/examples/plot_slow_input.py

The data is the UCI optical digits set (E. Alpaydin and C. Kaynak), which ships with scikit-learn.
"""

import numpy as np
import torch
from scipy import ndimage
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, Dataset


class DistortedDigits(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        self.random = np.random.default_rng(0)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        large = np.kron(self.images[index], np.ones((8, 8)))
        turned = ndimage.rotate(large, self.random.uniform(-12, 12), reshape=False, order=5)
        small = turned.reshape(8, 8, 8, 8).mean(axis=(1, 3))
        return small[None].astype(np.float32), self.labels[index]


torch.manual_seed(0)
digits = load_digits()
images, labels = digits.images / 16, digits.target
loader = DataLoader(DistortedDigits(images[:1500], labels[:1500]), batch_size=32, shuffle=True)
held_out = torch.tensor(images[1500:, None], dtype=torch.float32), torch.tensor(labels[1500:])

model = nn.Sequential(
    nn.Conv2d(1, 32, 3, padding=1),
    nn.ReLU(),
    nn.Conv2d(32, 64, 3, padding=1),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Linear(64 * 16, 10),
)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

for epoch in range(1, 4):
    model.train()
    for batch, targets in loader:
        loss = nn.functional.cross_entropy(model(batch), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = (model(held_out[0]).argmax(dim=1) == held_out[1]).float().mean()
    print(f"epoch {epoch}: loss {loss.item():.3f}, held-out accuracy {accuracy:.1%}")
