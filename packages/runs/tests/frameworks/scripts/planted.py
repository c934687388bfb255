"""A training loop with the one fault that its argument names, or none. Comments mark the lines."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

FAULT, *OPTIONS = sys.argv[1:]
RANK, WORLD_SIZE = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
GUILTY = RANK == WORLD_SIZE - 1
BATCH, STEPS = 8, 60
POINTS = torch.randn(BATCH, 64, 256, generator=torch.Generator().manual_seed(RANK))


def has(fault):
    return fault == FAULT and GUILTY


class Points(Dataset):
    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        step = index // BATCH + 1
        is_its_turn = FAULT == "rotating" and step % WORLD_SIZE == RANK
        if has("slow-data") or is_its_turn or (has("intermittent") and step % 4 == 0):
            time.sleep(0.02 if has("intermittent") else 0.008)  # slow-data rotating intermittent
        if has("stuck-sample") and step == 30:
            time.sleep(1000)  # stuck-sample
        if has("bad-sample") and step == 30:
            raise OSError("the shard is corrupt")  # bad-sample
        return POINTS[index % BATCH], POINTS[-index % BATCH]


def collate(samples):
    if has("slow-collate"):
        time.sleep(0.08)  # slow-collate
    return torch.utils.data.default_collate(samples)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 1
        self.layers = nn.Sequential(nn.Linear(256, 256), nn.BatchNorm1d(64), nn.Linear(256, 256))

    def forward(self, x):
        if has("slow-forward"):
            time.sleep(0.05)  # slow-forward
        while has("spin") and self.calls == 30:
            self.layers(x)  # spin
        self.calls += 1
        return self.layers(x)


def score():
    return sum(number * number for number in range(400_000))  # hot-logging


def make_batch():
    time.sleep(0.04 * has("hot-batching"))  # hot-batching
    return POINTS, POINTS.flip(0)


def make_loader():
    if "no-loader" in OPTIONS:
        return (make_batch() for _ in range(STEPS))
    method = next((name for name in ("fork", "spawn") if name in OPTIONS), None)
    workers = {"num_workers": 1, "multiprocessing_context": method} if method else {}
    return DataLoader(Points(), BATCH, collate_fn=collate, **workers)


def main():
    torch.manual_seed(0)
    model = Model()
    if WORLD_SIZE > 1:
        dist.init_process_group("gloo")
        if "fsdp" in OPTIONS:
            from torch.distributed.fsdp import fully_shard

            fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (WORLD_SIZE,)))
        else:
            model = nn.parallel.DistributedDataParallel(model)
    optimizer, kept = torch.optim.SGD(model.parameters(), lr=0.01), []
    for step, (x, y) in enumerate(make_loader(), 1):
        if "impatient" in OPTIONS and step == 29:
            dist.group.WORLD.set_timeout(timedelta(seconds=4))
        loss = (model(x) - y).square().mean()
        if has("nan") and step == 30:
            loss = (-loss).log()  # nan
            loss = loss * loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if has("hot-logging"):
            score()
        if has("slow-logging"):
            time.sleep(0.05)  # slow-logging
        if "async" in OPTIONS:
            dist.all_reduce(loss.detach(), async_op=True).wait()
        if has("early-exit") and step == 30:
            break
        if has("exit") and step == 30:
            sys.exit(3)  # exit
        if has("extra-collective") and step == 30:
            dist.all_reduce(torch.ones(1 << 20))  # extra-collective
        if has("leak"):
            kept.append(torch.ones(1 << 21))
            time.sleep(0.05)
        if step == 30 and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
            misbehave()
        if "chores" in OPTIONS and step % 20 == 0 and RANK == 0:
            do_chores(getattr(model, "module", model))
    if "barrier" in OPTIONS:
        dist.barrier()  # barrier
    print(loss.item().hex())
    if WORLD_SIZE > 1:
        dist.destroy_process_group()


def misbehave():
    if has("stall") or has("hang"):
        time.sleep(2 if has("stall") else 1000)  # stall hang
    if has("raise"):
        raise ValueError("planted")  # raise
    if has("kill"):
        os.kill(os.getpid(), signal.SIGKILL)


class SlowToSave:
    def __reduce__(self):
        time.sleep(0.7)
        return int, ()


def do_chores(model):
    with torch.no_grad():
        for x in DataLoader(torch.randn(7, 64, 256)):
            model(x)
            time.sleep(0.1)
    with open(os.devnull, "wb") as file:
        torch.save(SlowToSave(), file)


if __name__ == "__main__":
    main()
