"""Training on an accelerator, with 10 ms of forward and 20 ms of backward work in each step.

The first argument is the type of device. The others choose what the loop does. A line that a word
is about ends with a comment that holds the word.
"""

import gc
import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

kind, words = sys.argv[1], sys.argv[2:]
rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
if kind == "simgpu":
    import simgpu

    work = simgpu.work
else:

    def work(ms):
        torch.cuda._sleep(int(ms * cycles_per_ms))

    cycles_per_ms = 10**6
    start, end = torch.Event(enable_timing=True), torch.Event(enable_timing=True)
    work(100), start.record(), work(100), end.record(), end.synchronize()
    cycles_per_ms *= 100 / start.elapsed_time(end)


class Work(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        work(10)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if "stuck-in-backward" in words and (rank, step) == (ranks - 1, 20):
            time.sleep(1000)  # stuck-in-backward
        work(20)
        return gradient


class Model(nn.Linear):
    def forward(self, x):
        return Work.apply(super().forward(x))


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 20 if {"workers", "backlog"} & {*words} else 80

    def __getitem__(self, index):
        if "stall" in words and (rank, index) == (ranks - 1, 45):
            time.sleep(2)  # stall
        if "stuck-in-data" in words and (rank, index) == (ranks - 1, 25):
            time.sleep(1000)  # stuck-in-data
        return torch.ones(4), 9 if "bad-label" in words and index == 25 else 1


def under_a_side_stream(batches):
    """Fetches as TorchRec does: with another stream current, and work of its own on that."""
    side, batches = torch.Stream(device), iter(batches)
    while True:
        with side:
            batch = next(batches, None)
            work(8)
        if batch is None:
            return
        yield batch


torch.accelerator.set_device_index(rank)
device = torch.device(kind, rank)
model = Model(4, 3).to(device)
if "RANK" in os.environ:
    timeout = timedelta(seconds=4 if "impatient" in words else 600)
    dist.init_process_group({"simgpu": "simccl", "cuda": "nccl"}[kind], timeout=timeout)
    model = nn.parallel.DistributedDataParallel(model, device_ids=[rank])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(Samples(), num_workers="workers" in words, pin_memory=True)

step = 0
if "backlog" in words:  # Whatever waits for the device in the loop now waits for this.
    work(4000)
    (backlog := torch.Event(device)).record()
for _ in range(3 if "workers" in words else 1):
    for batch in under_a_side_stream(loader) if "side-stream" in words else loader:
        step += 1
        x, y = (each.to(device, non_blocking=True) for each in batch)
        loss = nn.functional.cross_entropy(model(x), y)
        if "check" in words and not loss.isfinite():
            break
        optimizer.zero_grad()
        (loss * (torch.nan if "nan" in words and step == 30 else 1)).backward()
        optimizer.step()
        if "skip-collective" in words and (rank, step) != (1, 20):
            dist.all_reduce(loss.detach())
        if "ema" in words:
            work(20)
        if "backlog" not in words and ("item" in words or step % 20 == 0):
            value = loss.item()
        if "logging" in words:
            time.sleep(0.025)  # logging
if "backlog" in words:
    print("The device is", "done." if backlog.query() else "still busy.")
torch.accelerator.synchronize()
if "workers" in words:
    if os.fork() == 0:
        gc.collect()
        sys.exit()
    assert os.wait()[1] == 0
if dist.is_initialized():
    dist.destroy_process_group()
