"""How many chunks to cut, and along what."""

import operator
from typing import NamedTuple

import torch

from stepscope.options._registry import REGISTRY
from stepscope.options.nn._request import Request

# The axes of A(rows × depth) · B(depth × columns).
ROWS, DEPTH, COLUMNS = 0, 1, 2
AXIS_OF_MODE = {"input_channels": ROWS, "reducing_dim": DEPTH, "output_channels": COLUMNS}

# A budget cuts no finer than this, or a mistyped one would look like a hang.
MOST_CHUNKS = 4096
# The pieces in which a weight is converted when every chunk needs all of it.
WEIGHT_PIECES = 16


class Chunking(NamedTuple):
    """At least `factor` chunks along `axis` (None: any), and as many more as `budget` needs."""

    axis: int | None
    factor: int
    budget: int | None


class Footprint(NamedTuple):
    """A product's three sizes, and the temporary bytes that each element of a chunk costs."""

    sizes: tuple[int, int, int]
    left: int
    right: int
    partial: int
    total: int

    def temporaries(self, counts: list[int]) -> int:
        rows, depth, columns = (_ceil(self.sizes[axis], counts[axis]) for axis in range(3))
        output = self.partial + (self.total if counts[DEPTH] > 1 else 0)
        return rows * depth * self.left + depth * columns * self.right + rows * columns * output


def _ceil(size: int, count: int) -> int:
    return (size + count - 1) // count


def _cut(footprint: Footprint, counts: list[int], axis: int, times: int) -> list[int]:
    finer = list(counts)
    finer[axis] = min(counts[axis] * times, footprint.sizes[axis])
    return finer


def _best_cut(footprint: Footprint, counts: list[int], times: int) -> list[int]:
    """The cut that leaves the least memory in temporaries. Ties go to the axis tried first."""
    best = counts
    for axis in (COLUMNS, ROWS, DEPTH):
        finer = _cut(footprint, counts, axis, times)
        if finer != counts and (
            best == counts or footprint.temporaries(finer) < footprint.temporaries(best)
        ):
            best = finer
    return best


def _fit(footprint: Footprint, counts: list[int], axis: int | None, budget: int) -> list[int]:
    if axis is not None:
        finest = _cut(footprint, counts, axis, MOST_CHUNKS)
        if footprint.temporaries(finest) > budget:
            axis = None  # That axis alone cannot meet the budget.
    while footprint.temporaries(counts) > budget:
        finer = (
            _best_cut(footprint, counts, 2) if axis is None else _cut(footprint, counts, axis, 2)
        )
        if finer == counts or finer[ROWS] * finer[DEPTH] * finer[COLUMNS] > MOST_CHUNKS:
            _warn_over_budget(budget, footprint.temporaries(counts))
            break
        counts = finer
    return counts


def product_chunks(footprint: Footprint, chunking: Chunking) -> list[int]:
    """The number of chunks along each axis of a product with no empty side."""
    axis, factor, budget = chunking
    rows, depth, columns = footprint.sizes
    if axis is None:
        counts = _best_cut(footprint, [1, 1, 1], factor)
    else:
        counts = _cut(footprint, [1, 1, 1], axis, factor)
    if counts[ROWS] > 1 and footprint.right and rows < min(depth, columns):
        counts = _cut(footprint, counts, COLUMNS, min(factor, WEIGHT_PIECES))
    return counts if budget is None else _fit(footprint, counts, axis, budget)


def token_chunks(tokens: int, bytes_per_token: int, request: Request, usual_size: int) -> int:
    """The number of chunks for a token-wise operation. Without a factor, they have `usual_size`."""
    if request.mode == "none" or tokens < 2:
        return 1
    count = request.factor or max(2, _ceil(tokens, usual_size))
    if request.budget is not None:
        needed = _ceil(tokens, max(1, request.budget // max(1, bytes_per_token)))
        count = max(count, min(needed, MOST_CHUNKS))
        if (used := _ceil(tokens, count) * bytes_per_token) > request.budget:
            _warn_over_budget(request.budget, used)
    return operator.index(min(count, tokens))


def split_evenly(tokens: torch.Tensor, count: int) -> tuple[torch.Tensor, ...]:
    """`count` runs of rows. Slices would each allocate a whole `tokens` in backward."""
    return torch.split(tokens, [(len(tokens) + i) // count for i in range(count)])


_warned: set[int] = set()


def _warn_over_budget(budget: int, used: int) -> None:
    if not torch.compiler.is_dynamo_compiling() and budget not in _warned:
        _warned.add(budget)
        REGISTRY.get("logger").warning(
            "A budget of %d bytes is too small: the finest chunks take %d, and run over it. "
            "Raise amp or memory_budget.",
            budget,
            used,
        )
