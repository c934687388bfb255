"""The chunked matrix product, and its derivative, which is two more of the same."""

import math
from typing import Any

import torch
from torch import Tensor

from stepscope.options.nn._plan import COLUMNS, DEPTH, ROWS, Chunking, Footprint, product_chunks
from stepscope.options.nn._precision import Precision, without_autocast


def chunk_counts(a: Tensor, b: Tensor, chunking: Chunking, precision: Precision) -> list[int]:
    """The number of chunks along each axis of `a @ b`."""
    batch = math.prod([max(a.shape[axis], b.shape[axis]) for axis in range(a.dim() - 2)])
    element = batch * precision.multiply.itemsize
    # A chunk is a free view unless it is converted, or torch copies it to broadcast a batch.
    footprint = Footprint(
        (a.shape[-2], a.shape[-1], b.shape[-1]),
        left=element if a.dtype != precision.multiply or batch > 1 else 0,
        right=element if b.dtype != precision.multiply or batch > 1 else 0,
        partial=element,
        total=batch
        * precision.total.itemsize
        * (1 if precision.total == precision.multiply else 2),
    )
    return product_chunks(footprint, chunking)


def _spans(size: int, count: int) -> list[slice]:
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def _block(a: Tensor, b: Tensor, bias: Tensor | None, steps: int, precision: Precision) -> Tensor:
    """One block of the output, summed over `steps` chunks of the depth."""
    multiply = precision.multiply
    if steps == 1 and bias is not None:
        return torch.addmm(bias.to(multiply), a.to(multiply), b.to(multiply))
    if steps == 1:
        return a.to(multiply) @ b.to(multiply)
    first, *rest = _spans(a.shape[-1], steps)
    total = _block(a[..., first], b[..., first, :], bias, 1, precision).to(precision.total)
    for depth in rest:
        total += _block(a[..., depth], b[..., depth, :], None, 1, precision)
    return total


def _multiply(
    a: Tensor, b: Tensor, bias: Tensor | None, counts: list[int], precision: Precision
) -> Tensor:
    if counts[ROWS] == counts[COLUMNS] == 1:
        return _block(a, b, bias, counts[DEPTH], precision).to(precision.result)
    # What several blocks share is converted once. Each `del` frees a chunk before the next exists.
    if counts[ROWS] == counts[DEPTH] == 1:
        a = a.to(precision.multiply)
    output = None
    for columns in _spans(b.shape[-1], counts[COLUMNS]):
        strip = b[..., columns].to(precision.multiply if counts[DEPTH] == 1 else b.dtype)
        offset = None if bias is None else bias[columns]
        for rows in _spans(a.shape[-2], counts[ROWS]):
            block = _block(a[..., rows, :], strip, offset, counts[DEPTH], precision)
            if output is None:
                shape = (*block.shape[:-2], a.shape[-2], b.shape[-1])
                output = block.new_empty(shape, dtype=precision.result)
            output[..., rows, columns] = block
            del block
        del strip
    assert output is not None
    return output


def _gradient(
    left: Tensor, right: Tensor, operand: Tensor, chunking: Chunking, precision: Precision
) -> Tensor:
    """`left @ right`, in the shape and type of `operand`."""
    shape, dtype = operand.shape, operand.dtype
    broadcast = left.shape[:-2] != shape[:-2] or right.shape[:-2] != shape[:-2]
    result = precision.total if broadcast else dtype
    whole = product(left, right, None, chunking, Precision(*precision[:2], result))
    return whole.sum_to_size(shape).to(dtype)


def _turned(chunking: Chunking, axes: tuple[int, int, int]) -> Chunking:
    """`chunking` for a product whose rows, depth and columns are the forward product's `axes`."""
    axis, factor, budget = chunking
    return Chunking(None if axis is None else axes.index(axis), factor, budget)


def _saved(operand: Tensor, needed: bool) -> Tensor:
    """`operand`, or one element that stands for its shape and type."""
    return operand if needed else operand.new_empty(()).expand(operand.shape)


class _Product(torch.autograd.Function):
    """Saves the operands as they came. Autograd alone would keep every converted chunk."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        a: Tensor, b: Tensor, bias: Tensor | None, chunking: Chunking, precision: Precision
    ) -> Tensor:
        with without_autocast(a.device):
            return _multiply(a, b, bias, chunk_counts(a, b, chunking, precision), precision)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, bias, ctx.chunking, ctx.precision = inputs
        ctx.bias_dtype = None if bias is None else bias.dtype
        ctx.b_is_transposed = b.stride(-2) == 1
        # Each operand is kept only for the other's gradient, so a frozen layer keeps no input.
        needs = ctx.needs_input_grad
        ctx.save_for_backward(_saved(a, needs[1]), _saved(b, needs[0]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        grad_a = grad_b = grad_bias = None
        if ctx.needs_input_grad[0]:
            chunking = _turned(ctx.chunking, (ROWS, COLUMNS, DEPTH))
            grad_a = _gradient(grad, b.mH, a, chunking, ctx.precision)
        if ctx.needs_input_grad[1] and ctx.b_is_transposed:
            # In the layout of a linear layer's weight, or autograd would copy it into that.
            chunking = _turned(ctx.chunking, (COLUMNS, ROWS, DEPTH))
            grad_b = _gradient(grad.mT, a.conj(), b.mT, chunking, ctx.precision).mT
        elif ctx.needs_input_grad[1]:
            chunking = _turned(ctx.chunking, (DEPTH, ROWS, COLUMNS))
            grad_b = _gradient(a.mH, grad, b, chunking, ctx.precision)
        if ctx.needs_input_grad[2]:
            grad_bias = grad.sum(0).to(ctx.bias_dtype)
        return grad_a, grad_b, grad_bias, None, None


def product(
    a: Tensor, b: Tensor, bias: Tensor | None, chunking: Chunking, precision: Precision
) -> Tensor:
    """`a @ b + bias`, for matrices, or batches of equal rank. Only matrices may have a bias."""
    output: Tensor = _Product.apply(a, b, bias, chunking, precision)  # type: ignore[no-untyped-call]
    return output
