"""`NanSearch` in real training loops, wired as ``stepscope run`` wires it."""

import contextlib
import gc
import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn
from torch.optim import optimizer as optimizers
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from stepscope.core.plugin import Patch
from stepscope.tracker._model.history import Op, Value
from stepscope.tracker.plugin import NanSearch


class Found(Exception):
    pass


class Watch(contextlib.ExitStack):
    """Searches from the end of update `after`, and ends the block at the first origin."""

    def __init__(self, after=0, scaled=False):
        super().__init__()
        self.search, self.after, self.scaled = NanSearch(), after, scaled
        self.updates, self.origin = 0, None

    def __enter__(self):
        (patch := Patch(torch.autograd, "backward", self.wrap)).apply()
        self.callback(patch.undo)
        self.callback(optimizers.register_optimizer_step_pre_hook(self.before).remove)
        self.callback(optimizers.register_optimizer_step_post_hook(self.updated).remove)
        self.callback(self.search.stop)
        self.enter_context(contextlib.suppress(Found))
        if not self.after:
            self.search.start()
        return self

    def wrap(self, backward):
        def checked(tensors, *args, **kwargs):
            self.report(self.search.before_backward(tensors, scaled=self.scaled))
            return backward(tensors, *args, **kwargs)

        return checked

    def before(self, optimizer, *_):
        self.report(self.search.before_update(optimizer))

    def updated(self, *_):
        self.updates += 1
        self.search.next_step()
        if self.updates == self.after:
            self.search.start()

    def report(self, origin):
        if origin is not None:
            self.origin = origin
            raise Found


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(2, 2), nn.Linear(2, 1)

    def forward(self, x):
        return self.last(self.first(x.log())).square().mean()


def batches(bad_at=None, count=6):
    return [torch.full((4, 2), -1.0 if n == bad_at else 2.0 + n) for n in range(1, count + 1)]


def train(model, data, every=1, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for number, batch in enumerate(data, 1):
        model(batch).backward()
        if number % every == 0:
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize(("every", "after", "updates"), [(1, 0, 3), (2, 0, 1), (1, 2, 3)])
def test_stops_at_the_first_bad_loss(every, after, updates, tmp_path):
    with Watch(after) as watch:
        train(Net(), batches(bad_at=4), every)
    assert (watch.updates, watch.origin.op, watch.origin.module) == (updates, "log", "")
    assert "first–last → pow, mean → the loss" in str(watch.origin)
    assert "made by log" in watch.origin.draw(tmp_path / "nan.dot").read_text(encoding="utf-8")


def test_a_healthy_run_is_unchanged():
    plain, watched = Net(), Net()
    watched.load_state_dict(plain.state_dict())
    train(plain, batches())
    with Watch() as watch:
        train(watched, batches())
    assert (watch.updates, watch.origin) == (6, None)
    assert torch.equal(plain.first.weight, watched.first.weight)


@pytest.mark.parametrize("foreach", [False, True])
def test_a_bad_gradient_is_traced_through_accumulation_and_clipping(foreach, line):
    model = nn.Sequential(nn.Linear(2, 1))
    with Watch() as watch:
        for scale in 0.0, 1.0:
            (model(torch.ones(2)).abs() * scale).sqrt().sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=foreach)
        torch.optim.SGD(model.parameters()).step()
    assert (watch.origin.op, watch.origin.phase) == ("sqrt", "backward")
    assert "* scale).sqrt()" in line(watch.origin)
    assert "the gradient of 0.weight" in str(watch.origin)


@pytest.mark.parametrize("kernel", [{}, {"foreach": True}, {"fused": True}])
def test_names_the_weight_that_the_last_update_made_bad(kernel, line):
    model = Net()
    model.first.bias.register_hook(torch.zeros_like)
    with Watch() as watch:
        train(model, batches(), optimizer=torch.optim.Adam(model.parameters(), eps=0, **kernel))
    origin = watch.origin
    assert (watch.updates, origin.phase, origin.module) == (1, "optimizer", "first")
    assert line(origin) == "optimizer.step()"
    assert "written into the weight first.bias" in str(origin)


def test_memory_stays_flat_even_while_a_bad_value_lives_on():
    def nodes():
        return sum(type(each) in (Op, Value) for each in gc.get_objects())

    model, counts = Net(), []
    gc.collect()
    with Watch() as watch:
        metric = torch.zeros(()).log()
        for _ in range(2):
            for batch in batches():
                metric = metric + 1
                train(model, [batch])
            counts.append(nodes())
        metric.requires_grad_().backward()
    assert counts[0] == counts[1]
    assert watch.origin.op == "log"


def test_validation_between_steps_is_not_kept():
    model = Net()
    gc.collect()
    with Watch(), torch.no_grad():
        for batch in batches(count=50):
            model(batch)
        assert sum(type(each) is Op for each in gc.get_objects()) < 100


def test_a_bad_checkpoint_is_named_as_a_weight(tmp_path):
    torch.save(Net().state_dict() | {"last.bias": torch.tensor([torch.nan])}, tmp_path / "saved")
    with Watch() as watch:
        (model := Net()).load_state_dict(torch.load(tmp_path / "saved"))
        train(model, batches())
    assert str(watch.origin).startswith("NaN was already in the weight last.bias\n")


def test_grad_scalers_routine_overflows_are_no_failure_but_a_bad_loss_is():
    model, scaler = Net(), torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2**-60)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    with Watch(scaled=True) as watch:
        for batch in batches(bad_at=6):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(batch) + 10
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert (watch.updates, watch.origin.op) == (3, "log")


def test_the_inner_backward_of_checkpointing_is_not_taken_for_a_loss():
    def mask(x):
        return x.masked_fill(x < 0, -torch.inf)

    x = torch.tensor([1.0, -1.0], requires_grad=True)
    with Watch() as watch:
        checkpoint(mask, x, use_reentrant=True).softmax(0)[0].backward()
    assert watch.origin is None


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        assert _get_current_dispatch_mode_stack() == []
        assert nn.Module.__call__ is nn.Module._wrapped_call_impl
        return torch.full((2,), torch.nan if index == 2 else 2.0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_are_not_tracked_and_their_bad_batch_is_an_input():
    with Watch() as watch:
        train(Net(), DataLoader(Rows(), num_workers=1, multiprocessing_context="fork"))
    assert (watch.updates, watch.origin.op) == (2, "input")


def test_a_model_that_has_run_compiled_is_searched_and_runs_compiled_again():
    runs = []
    model = torch.compile(Net(), backend=lambda graph, _: lambda *a: runs.append(1) or graph(*a))
    with Watch(after=2) as watch:
        train(model, batches(bad_at=4))
    assert (len(runs), watch.origin.op) == (2, "log")
    train(model, batches(count=1))
    assert len(runs) == 3


def test_stops_from_under_a_later_mode():
    class Other(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **kwargs or {})

    (search := NanSearch()).start()
    with Other() as other:
        search.stop()
        assert _get_current_dispatch_mode_stack() == [other]
    assert _get_current_dispatch_mode_stack() == []
    assert search.before_backward(torch.tensor(torch.nan)) is None


DDP = """
    import os, sys, torch, torch.distributed as dist
    from stepscope.tracker.plugin import NanSearch

    search = NanSearch()
    rank = int(os.fork() == 0)
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=2)
    search.start()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters())
    for step in range(4):
        optimizer.zero_grad()
        (model(torch.ones(2)).abs() * (step + rank != 4)).sqrt().sum().backward()
        if origin := search.before_update(optimizer):
            os.write(1, f"{rank} {step} {origin.op} {'another rank' in str(origin)}\\n".encode())
        optimizer.step()
        search.next_step()
    dist.barrier()
    rank or os.wait()
    os._exit(0)
"""


def test_ddp_blames_the_operation_on_its_rank_and_the_all_reduce_on_the_other(tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(DDP), tmp_path / "store"]
    lines = subprocess.check_output(command, text=True, timeout=200).splitlines()
    assert sorted(line for line in lines if line[:1].isdigit()) == [
        "0 3 c10d::allreduce_ True",
        "1 3 sqrt False",
    ]


def test_a_search_can_start_and_stop_inside_a_compiled_step():
    search, keys = NanSearch(), torch._C._dispatch_tls_local_include_set()
    last_act = torch._dynamo.eval_frame._maybe_set_eval_frame

    @torch.compile(backend="eager")
    def step(hook):
        hook()

    step(torch.compiler.disable(search.start))
    try:
        origin = search.before_backward(torch.zeros(1).log())
    finally:
        step(torch.compiler.disable(search.stop))
    assert origin.op == "log"
    assert torch._C._dispatch_tls_local_include_set() == keys
    assert torch._dynamo.eval_frame._maybe_set_eval_frame is last_act
