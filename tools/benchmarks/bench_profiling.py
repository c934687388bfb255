"""Annotations and traces.

Annotations are the best of 15 rounds of 100,000, less the empty loop, taking turns with nvtx in one
process that has not imported torch. The tool is an NVTX injection library that does nothing. A
decorated call includes the function's own call. `annotate_modules` is what a forward and backward
pass through 100 tiny `Linear` layers gains for each, beside torch's four module hooks calling
nvtx. Each export or summary is one run over nested ranges on the local disk, in a process of its
own, whose peak memory is given.
"""

import contextlib
import functools
import importlib.metadata
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import Row, best_seconds

import stepscope.profiling as ours
from stepscope.core import record

CALLS = 100_000
LAYERS = 100
TOOL_SOURCE = Path(__file__).parents[2] / "packages" / "profiling" / "tests" / "nvtx_tool.c"
FORMS = {
    "with": 'with annotate("x"): pass',
    "keywords": 'with annotate("x", color="green", domain="lib"): pass',
    "decorated": "decorated(1, 2)",
    "push": 'push_range("x"); pop_range()',
    "mark": 'mark("x")',
}


def add(a: int, b: int) -> int:
    return a + b


def time_forms(directory: str) -> dict[str, float]:
    """Nanoseconds by library and form. With a directory, ours are recorded."""
    nvtx = importlib.import_module("nvtx")

    timers = {"loop": timeit.Timer("pass")}
    for name, module in (("ours", ours), ("nvtx", nvtx)):
        names = {**vars(module), "decorated": module.annotate()(add)}
        timers |= {f"{name} {form}": timeit.Timer(FORMS[form], globals=names) for form in FORMS}
    rivals = {name: lambda timer=timer: timer.timeit(CALLS) for name, timer in timers.items()}
    with record(directory) if directory else contextlib.nullcontext():
        best = best_seconds(rivals)
    return {name: (seconds - best["loop"]) / CALLS * 1e9 for name, seconds in best.items()}


def time_modules(directory: str) -> dict[str, float]:
    """Nanoseconds that each layer gains, by library. With a directory, ours are recorded."""
    import torch

    nvtx = importlib.import_module("nvtx")
    torch.set_num_threads(1)
    models = {
        name: torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(LAYERS)))
        for name in ("plain", "ours", "nvtx")
    }
    for path, layer in models["nvtx"].named_modules():
        layer.register_forward_pre_hook(lambda *_, path=path: nvtx.push_range(path))
        layer.register_forward_hook(lambda *_: nvtx.pop_range())
        layer.register_full_backward_pre_hook(lambda *_, path=path: nvtx.push_range(path))
        layer.register_full_backward_hook(lambda *_: nvtx.pop_range())

    def one_pass(name: str) -> None:
        models[name](torch.ones(1, 4, requires_grad=True)).sum().backward()

    best = dict.fromkeys(models, float("inf"))
    with record(directory) if directory else contextlib.nullcontext():
        for name in [*models] * 30:
            if name == "ours":  # While it is annotated, the other models' calls are checked too.
                ours.annotate_modules(models[name])
            took = best_seconds({name: functools.partial(one_pass, name)}, rounds=5)[name]
            best[name] = min(best[name], took)
            ours.remove_annotations(models[name])
    return {name: (seconds - best["plain"]) / LAYERS * 1e9 for name, seconds in best.items()}


def time_reading(directory: str, output: str) -> dict[str, float]:
    start = time.perf_counter()
    if output:
        ours.write_trace(directory, output)
    else:
        ours.summarize(directory)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def in_child(function: Any, *arguments: str, **variables: str) -> Any:
    command = [sys.executable, __file__, function.__name__, *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def build_tool(scratch: str) -> str:
    files = importlib.metadata.files("nvidia-nvtx") or []
    header = next(Path(file.locate()) for file in files if file.name == "nvToolsExt.h")
    flags = ["-O2", "-shared", "-fPIC", f"-I{header.parents[1]}"]
    subprocess.run(["cc", *flags, str(TOOL_SOURCE), "-o", f"{scratch}/tool.so"], check=True)
    return f"{scratch}/tool.so"


def compare(what: str, ns: float, peer: str, peer_ns: float, least: float | None = None) -> Row:
    figure = f"{ns:.0f} ns ({peer_ns / ns:.1f}× as fast)"
    target, met = (f"{least}×", peer_ns / ns >= least) if least else ("", None)
    return Row(what, figure, f"nvtx, {peer}: {peer_ns:,.0f} ns", target, met)


def annotation_rows(scratch: str) -> Iterator[Row]:
    tool = {"NVTX_INJECTION64_PATH": build_tool(scratch)}
    idle, recording = in_child(time_forms, ""), in_child(time_forms, f"{scratch}/forms")
    attached = in_child(time_forms, "", **tool)
    for what, form, mine, theirs, least in (
        ('`with annotate("x"):`, nothing listening', "with", idle, idle, 6),
        ("the same, recording", "with", recording, recording, 3.5),
        ("the same, with a tool", "with", attached, attached, 2.5),
        ("with `color=` and `domain=`, recording", "keywords", recording, recording, 2.5),
        ("a decorated call, nothing listening", "decorated", idle, idle, None),
        ("a decorated call, recording", "decorated", recording, attached, 1.0),
        ("`push_range` and `pop_range`, recording", "push", recording, recording, None),
        ("`mark`, recording", "mark", recording, recording, None),
    ):
        peer = "with the tool" if theirs is attached else "no tool"
        yield compare(what, mine[f"ours {form}"], peer, theirs[f"nvtx {form}"], least)
    for what, peer, took in (
        ("`annotate_modules`, nothing listening", "no tool", in_child(time_modules, "")),
        ("the same, recording", "no tool", in_child(time_modules, f"{scratch}/modules")),
        ("the same, with a tool", "with the tool", in_child(time_modules, "", **tool)),
    ):
        beside = f"hooks and nvtx, {peer}: {took['nvtx'] / 1e3:.1f} µs"
        yield Row(what, f"{max(took['ours'], 0) / 1e3:.1f} µs a module", beside)


def reading_rows(scratch: str, millions: int, jobs: dict[str, str]) -> Iterator[Row]:
    with record(f"{scratch}/{millions}") as directory:
        for _ in range(millions * 250_000):
            with ours.annotate("step"):
                for name in ("load", "compute", "store"):
                    with ours.annotate(name):
                        pass
    for what, output in jobs.items():
        took = in_child(time_reading, directory, output and f"{scratch}/{output}")
        each = took["seconds"] / millions
        figure = f"{each:.2f} µs a range, {took['mib']:.0f} MiB"
        target, met = ("4 µs", each <= 4) if output else ("", None)
        yield Row(f"{what}, {millions} million ranges", figure, "", target, met)


def run() -> Iterator[Row]:
    gzipped = {"`write_trace`, gzipped": "trace.json.gz"}
    with tempfile.TemporaryDirectory() as scratch:
        yield from annotation_rows(scratch)
        yield from reading_rows(scratch, 1, {"`write_trace`": "trace.json", **gzipped})
        yield from reading_rows(scratch, 10, {**gzipped, "`summarize`": ""})


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
