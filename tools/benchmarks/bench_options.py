"""Options.

Times are the best of several turns, taken in alternation, on one thread. Reads and scopes are
timed in loops of 20,000, with torch imported; a scope is made, entered and left each time. Peak
memory is the most that torch's CPU allocator held beyond the inputs, as its profiler reports it,
with outputs and gradients counted. The weight is converted in 32 chunks; the loss and the
feed-forward block choose their own. In float32 the loss wraps torch's own chunked one, so that
stands beside it, with the same 128 rows a chunk. Each ratio is to torch without chunks.
"""

import itertools
import timeit
from collections.abc import Callable, Iterator, Mapping

import sklearn  # type: ignore[import-untyped]
import torch
from measure import Row, best_seconds
from torch import Tensor, nn
from torch.nn import functional

from stepscope.options import REGISTRY, OptionsScope
from stepscope.options.nn import chunked, linear, linear_cross_entropy

Call = Callable[[], object]
LOOPS = 20_000


def peak_mib(call: Call) -> float:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return float(max(itertools.accumulate(event.nbytes() for event in events))) / 2**20


def overhead(what: str, ours: str, theirs: str, faster: int) -> Row:
    names = {"REGISTRY": REGISTRY, "OptionsScope": OptionsScope, **vars(sklearn)}
    our_timer, their_timer = (timeit.Timer(code, globals=names) for code in (ours, theirs))
    best = best_seconds(
        {"ours": lambda: our_timer.timeit(LOOPS), "theirs": lambda: their_timer.timeit(LOOPS)}
    )
    ratio = best["theirs"] / best["ours"]
    return Row(
        what,
        f"{best['ours'] / LOOPS * 1e9:,.0f} ns ({ratio:.1f}× faster)",
        f"sklearn: {best['theirs'] / LOOPS * 1e9:,.0f} ns",
        f"{faster}× faster",
        ratio >= faster,
    )


def saving(
    what: str,
    ours: Call,
    plain: Call,
    less: float,
    slower: float,
    rounds: int,
    peers: Mapping[str, Call] | None = None,
) -> Row:
    rivals = {"ours": ours, "plain": plain, **(peers or {})}
    peak = {name: peak_mib(call) for name, call in rivals.items()}
    best = best_seconds(rivals, rounds)

    def figures(name: str) -> str:
        return (
            f"{peak[name]:,.1f} MiB ({peak['plain'] / peak[name]:.1f}× less), "
            f"{best[name] * 1e3:,.0f} ms ({best[name] / best['plain']:.2f}×)"
        )

    beside = [f"without chunks: {peak['plain']:,.1f} MiB, {best['plain'] * 1e3:,.0f} ms"]
    return Row(
        what,
        figures("ours"),
        "; ".join(beside + [f"{name}: {figures(name)}" for name in peers or {}]),
        f"{less}× less, {slower}× the time",
        peak["plain"] / peak["ours"] >= less and best["ours"] / best["plain"] <= slower,
    )


def low_precision_weight(dtype: torch.dtype) -> Row:
    x, weight = torch.randn(128, 2048), (torch.randn(8192, 2048) * 20).to(dtype)
    scope = OptionsScope(partialtype="float", serial_factor=32, serial_mode="output_channels")
    return saving(
        f"{str(dtype).removeprefix('torch.')} weight 8192×2048, 128 tokens, float partials",
        scope(lambda: linear(x, weight)),
        lambda: functional.linear(x, weight.float()),
        less=8,
        slower=1.1,
        rounds=10,
    )


def training(loss: Callable[[], Tensor], *inputs: Tensor) -> Call:
    return lambda: torch.autograd.grad(loss(), inputs)


def head_and_loss() -> Row:
    x, head = torch.randn(2048, 256, requires_grad=True), nn.Linear(256, 32000).weight
    target = torch.randint(32000, (2048,))
    options = nn.LinearCrossEntropyOptions(batch_chunk_size=128)

    def torchs_own() -> Tensor:
        return functional.linear_cross_entropy(x, head, target, options=options)

    return saving(
        "LM head and loss 2048×256×32000, forward and backward",
        training(lambda: linear_cross_entropy(x, head, target), x, head),
        training(lambda: functional.cross_entropy(functional.linear(x, head), target), x, head),
        less=10,
        slower=1.1,
        rounds=4,
        peers={"torch's own chunked loss": training(torchs_own, x, head)},
    )


def feed_forward() -> Row:
    block = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
    x, in_chunks = torch.randn(8192, 256, requires_grad=True), chunked(block)
    return saving(
        "Feed-forward 8192×256×1024, forward and backward",
        training(lambda: in_chunks(x).sum(), x, *block.parameters()),
        training(lambda: block(x).sum(), x, *block.parameters()),
        less=2.5,
        slower=1.35,
        rounds=8,
    )


def run() -> Iterator[Row]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    reads = "REGISTRY.get('amp')", "get_config()['assume_finite']"
    yield overhead("Read an option", *reads, 3)
    with OptionsScope(amp=0.5):
        in_scope = overhead("Read an option that a scope set", *reads, 3)
    yield in_scope
    yield overhead(
        "Enter and leave a scope",
        "with OptionsScope(serial_factor=6): pass",
        "with config_context(assume_finite=True): pass",
        2,
    )
    yield low_precision_weight(torch.bfloat16)
    yield low_precision_weight(torch.int8)
    yield head_and_loss()
    yield feed_forward()
