"""Tracker.

A forward and backward pass on one CPU thread, with NaN checks on: GPT-2 small on 2 × 128 tokens,
and ResNet-50 on 4 images of 224 × 224, both built from transformers' configs. Times are the best of
three turns, as multiples of the plain pass; torchlens runs once, with its defaults, and records
the forward pass alone, so it is set against a plain forward. Memory is the peak resident size of a
process that runs one pass, less its size after the imports, with glibc's mmap threshold fixed.
Bytes a node are Python's allocations that a GPT-2 graph keeps. A picture's time includes the
model's call (on 32 tokens, or one image) and the layout of the SVG.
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

MODELS = ("GPT-2", "ResNet-50")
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


def overhead(name: str, model: torch.nn.Module, x: torch.Tensor) -> Iterator[Row]:
    torchlens = importlib.import_module("torchlens")
    wrappers = importlib.import_module("torchlens.backends.torch.wrappers")

    took = best_seconds({w: functools.partial(one_pass, model, x, w) for w in WATCHERS}, rounds=3)
    forward = best_seconds({"plain": lambda: model(x)}, rounds=2)["plain"]
    lens = best_seconds({"lens": lambda: torchlens.trace(model, x)}, rounds=1)["lens"]
    wrappers.unwrap_torch()  # It leaves every torch function wrapped.
    ours, anomaly = (took[watcher] / took["plain"] for watcher in ("ours", "detect_anomaly"))
    peers = f"torchlens {lens / forward:.1f}×, `detect_anomaly` {anomaly:.2f}×"
    yield Row(f"{name}, time", f"{ours:.2f}×", peers, "≤ 1.35×", ours <= 1.35)
    memory = peak_memory(name, "ours") / peak_memory(name, "plain")
    yield Row(f"{name}, peak memory", f"{memory:.2f}×", "", "≤ 1.1×", memory <= 1.1)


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
        for name in MODELS:
            model, x = build(name)
            if name == "GPT-2":
                one_pass(model, x[:1, :8], "ours")  # Imports and caches are no part of a node.
                yield node_size(model, x[:1, :8])
            yield picture(name, model, x[:1, :32] if name == "GPT-2" else x[:1], Path(scratch))
            yield from overhead(name, model.train(), x)


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


if __name__ == "__main__":
    transformers.GPT2Model, transformers.ResNetModel  # noqa: B018 (transformers imports lazily)
    before = resident("VmRSS")
    one_pass(*build(sys.argv[1]), sys.argv[2])
    print(resident("VmHWM") - before)
