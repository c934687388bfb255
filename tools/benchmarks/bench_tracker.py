"""Tracker.

One CPU thread, with NaN checks on: GPT-2 small on 2 × 128 tokens, ResNet-50 on 4 images of
224 × 224, and ViT-base, which has many weights for its work, on one of 128 × 128. All are built
from transformers' configs. Times are multiples of the plain pass, and the best of three turns (nine
for ViT's forward and backward). Forward and backward together are set beside
`torch.autograd.detect_anomaly`, which does the same job. torchlens finds NaNs in the forward pass,
so there both tools run that alone; torchlens checks each result and saves none. Memory is the peak
resident size of a process that runs one pass, less its size after the imports, with glibc's mmap
threshold fixed. Bytes a node are Python's allocations that a GPT-2 graph keeps. A picture's time
includes the model's call (on 32 tokens, or one image) and the layout of the SVG.
"""

import functools
import gc
import importlib
import os
import subprocess
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
import transformers
from measure import Row, best_seconds

from stepscope.tracker import Tracker, Variable, draw_model, track, view_tracker

ROUNDS = {"GPT-2": 3, "ResNet-50": 3, "ViT-base": 9}
WATCHERS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "plain": nullcontext,
    "ours": track,
    "detect_anomaly": lambda: torch.autograd.set_detect_anomaly(True),
}


def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.set_num_threads(1)
    hf: Any = transformers
    if name == "GPT-2":
        return hf.GPT2LMHeadModel(hf.GPT2Config(use_cache=False)), torch.randint(50257, (2, 128))
    if name == "ViT-base":
        config = hf.ViTConfig(image_size=128)
        return hf.ViTForImageClassification(config), torch.randn(1, 3, 128, 128)
    model = hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=1000))
    return model, torch.randn(4, 3, 224, 224)


def one_pass(model: torch.nn.Module, x: torch.Tensor, watcher: str) -> Any:
    model.zero_grad()
    with WATCHERS[watcher]() as graph:
        model(x).logits.square().mean().backward()
    return graph


def peak_memory(name: str, watcher: str) -> int:
    # With its sliding threshold, what glibc happens to keep moves the peak by a tenth either way.
    steady = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}
    return int(subprocess.check_output([sys.executable, __file__, name, watcher], env=steady))


def training_time(name: str, model: torch.nn.Module, x: torch.Tensor) -> Row:
    passes = {watcher: functools.partial(one_pass, model, x, watcher) for watcher in WATCHERS}
    took = best_seconds(passes, ROUNDS[name])
    ours, anomaly = (took[watcher] / took["plain"] for watcher in ("ours", "detect_anomaly"))
    peer = f"`detect_anomaly` {anomaly:.2f}×"
    return Row(f"{name}, forward and backward", f"{ours:.2f}×", peer, "≤ 1.35×", ours <= 1.35)


def forward_time(name: str, model: torch.nn.Module, x: torch.Tensor) -> Row:
    torchlens = importlib.import_module("torchlens")
    options = importlib.import_module("torchlens.options")
    wrappers = importlib.import_module("torchlens.backends.torch.wrappers")

    def tracked() -> None:
        with track():
            model(x)

    took = best_seconds({"plain": lambda: model(x), "ours": tracked}, rounds=3)
    # It wraps every torch function on its first run, so it cannot take turns with the others.
    capture = options.CaptureOptions(track_nonfinite=True, layers_to_save="none")
    took |= best_seconds({"lens": lambda: torchlens.trace(model, x, capture=capture)}, rounds=3)
    wrappers.unwrap_torch()
    ours, lens = (took[watcher] / took["plain"] for watcher in ("ours", "lens"))
    return Row(f"{name}, forward alone", f"{ours:.2f}×", f"torchlens {lens:.2f}×")


def memory(name: str) -> Row:
    ratio = peak_memory(name, "ours") / peak_memory(name, "plain")
    return Row(f"{name}, peak memory", f"{ratio:.2f}×", "", "≤ 1.1×", ratio <= 1.1)


def picture(name: str, model: torch.nn.Module, x: torch.Tensor, folder: Path) -> Row:
    torchview = importlib.import_module("torchview")

    rivals = {
        "ours": lambda: draw_model(model, x, path=folder / "model.svg"),
        "torchview": lambda: torchview.draw_graph(model, x).visual_graph.pipe(format="svg"),
    }
    ours, peer = best_seconds(rivals, rounds=2).values()
    return Row(f"{name}, picture", f"{ours:.2f} s", f"torchview {peer:.2f} s", "≤ 1 s", ours <= 1)


def node_size(model: torch.nn.Module, x: torch.Tensor) -> Row:
    tracemalloc.start()
    graph = one_pass(model, x, "ours")
    model.zero_grad()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0] / len(graph)
    tracemalloc.stop()
    return Row("Memory for a node", f"{size:.0f} B", "", "≤ 500 B", size <= 500)


def large_dot(folder: Path) -> Row:
    chain = [Variable(0), Variable(1)]
    while len(chain) < 100_000:
        chain.append(Variable(len(chain), Tracker(chain[-2:])))
    [took] = best_seconds({"": lambda: view_tracker(chain[-1:], folder / "g", "dot")}, 1).values()
    return Row("DOT for 100,000 variables", f"{took:.1f} s", "", "≤ 5 s", took <= 5)


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        yield large_dot(Path(scratch))
        for name in ROUNDS:
            model, x = build(name)
            if name == "GPT-2":
                one_pass(model, x[:1, :8], "ours")  # Imports and caches are no part of a node.
                yield node_size(model, x[:1, :8])
            yield training_time(name, model.train(), x)
            yield forward_time(name, model, x)
            if name != "ViT-base":
                yield memory(name)
                yield picture(name, model, x[:1, :32] if name == "GPT-2" else x[:1], Path(scratch))


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


if __name__ == "__main__":
    transformers.GPT2Model, transformers.ResNetModel  # noqa: B018 (transformers imports lazily)
    before = resident("VmRSS")
    one_pass(*build(sys.argv[1]), sys.argv[2])
    print(resident("VmHWM") - before)
