import asyncio
import json

import pytest
import torch
from torch.profiler import profile, schedule
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler (clears events|won't be using warmup)")


def ours(profiler):
    return [event.name for event in profiler.events() if event.is_user_annotation]


def test_annotations_appear_while_a_profiler_is_active(nvtx, recorded):
    double = nvtx.annotate("decorated")(lambda x: x * 2)
    nvtx.mark("before")
    with recorded() as events, profile() as profiler, nvtx.annotate("block", payload=1):
        double(torch.ones(1))
        nvtx.push_range("pushed"), nvtx.pop_range(), nvtx.mark("mark")
        nvtx.end_range(nvtx.start_range("started"))
    assert ours(profiler) == ["block", "decorated", "pushed", "mark", "started"]
    product = next(event for event in profiler.events() if event.name == "aten::mul")
    assert (product.cpu_parent.name, product.cpu_parent.cpu_parent.name) == ("decorated", "block")
    assert len(events) == 5


def test_a_range_that_outlives_its_profiler_ends_with_it(nvtx):
    original, seen = torch.autograd.profiler._disable_profiler, []
    every_step = schedule(wait=0, warmup=0, active=1)
    with profile(schedule=every_step, on_trace_ready=lambda p: seen.append(ours(p))) as profiler:
        for number in range(3):
            with nvtx.annotate(f"step {number}"):
                profiler.step()
    assert [names[1:] for names in seen[:3]] == [["step 0"], ["step 1"], ["step 2"]]
    assert torch.autograd.profiler._disable_profiler is original


def test_tasks_and_odd_names_give_a_trace_that_parses(nvtx, tmp_path):
    async def work(name):
        with nvtx.annotate(name):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(work('a "b"\n'), work("\ud800"))

    with profile() as profiler:
        asyncio.run(main())
    profiler.export_chrome_trace(str(tmp_path / "torch.json"))
    events = json.loads((tmp_path / "torch.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "user_annotation" for event in events) == 2


def test_a_dispatch_mode_sees_no_operator_of_ours(nvtx):
    seen = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    with profile(), Spy(), nvtx.annotate("block"):
        torch.ones(1)
    assert seen == [torch.ops.aten.ones.default]


def test_under_emit_nvtx_torch_does_not_repeat_our_ranges(nvtx, monkeypatch):
    # emit_nvtx needs a build with CUDA, so only its answer to this question is put in place.
    kind = torch._C._profiler.ActiveProfilerType.NVTX
    with profile() as profiler:
        nvtx.mark("under profile")
        with monkeypatch.context() as patch:
            patch.setattr(torch._C._autograd, "_profiler_type", lambda: kind)
            nvtx.mark("under emit_nvtx")
    assert ours(profiler) == ["under profile"]


def test_tensors_serve_as_counters_and_payloads(nvtx, recorded):
    loss = torch.ones((), requires_grad=True) * 2
    with recorded() as events:
        nvtx.counter("loss", loss), nvtx.mark("m", payload=loss)
        nvtx.mark("m", payload=loss.to("meta"))
    assert [event.value for event in events] == [2, 2, "<Tensor>"]
    with pytest.raises(TypeError, match=r"shape \(2,\)"):
        nvtx.counter("loss", torch.ones(2))
