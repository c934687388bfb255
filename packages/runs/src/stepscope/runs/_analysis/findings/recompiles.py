"""`recompiles`: torch.compile compiles the same function again and again."""

import collections
from collections.abc import Iterator

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.model import Finding, Rank, Run, Stack, worst_of_ranks
from stepscope.runs._analysis.wording import at, duration, listed


def _in_rank(rank: Rank) -> Finding | None:
    by_function: dict[str, dict[int, Stack]] = collections.defaultdict(dict)
    for each in rank.compiles:
        function, _, version = each.id.rpartition("/")
        if each.step > 1 and version.partition("_")[0] not in ("", "0"):
            by_function[function][each.step] = each.stack
    stacks = max(by_function.values(), key=len, default={})
    if len(stacks) < thresholds.RECOMPILES:
        return None
    lost = sum(each.seconds for each in rank.compiles if each.step in stacks)
    line = stacks[max(stacks)].culprit
    return Finding(
        "recompiles",
        f"torch.compile compiled the call{at(line)} again in {listed('step', sorted(stacks))}, "
        f"which took {duration(lost)}.",
        "Run with TORCH_LOGS=recompiles to see what changed. Pad inputs to a few shapes or pass "
        "dynamic=True, and pass numbers that change as tensors.",
        rank=rank.rank,
        step=min(stacks),
        line=line,
        lost_s=lost,
        evidence={"count": len(stacks), "steps": sorted(stacks)},
    )


def find(run: Run) -> Iterator[Finding]:
    return worst_of_ranks(run, map(_in_rank, run.ranks))


DETECTOR = Detector("recompiles", find, needs=("updates", "compilations"))
