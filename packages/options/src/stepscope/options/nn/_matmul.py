"""`matmul` and `linear`: torch's shape rules around the chunked product."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from stepscope.options.nn._plan import AXIS_OF_MODE, Chunking
from stepscope.options.nn._precision import choose_precision
from stepscope.options.nn._product import chunk_counts, product
from stepscope.options.nn._request import Request, read_request


def _is_dense(tensor: Tensor) -> bool:
    """Whether slices mean what they usually do. Sharded and quantised subclasses are not ours."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and tensor.dim() > 0
    )


def _obey(a: Tensor, b: Tensor, bias: Tensor | None, request: Request) -> Tensor | None:
    """`a @ b + bias` as requested, or None where torch's own does the same or names the fault."""
    if a.shape[-1] != b.shape[-2 if b.dim() > 1 else 0]:
        return None
    left = a.unsqueeze(0) if a.dim() == 1 else a
    right = b.unsqueeze(1) if b.dim() == 1 else b
    precision = choose_precision(a, b, request.partialtype)
    if a.numel() == 0 or b.numel() == 0:
        empty = a.to(precision.result) @ b.to(precision.result)
        return empty if bias is None else empty + bias.to(precision.result)
    if right.dim() == 2:
        left = left.flatten(0, -2)
    else:
        left = left.reshape((1,) * (right.dim() - left.dim()) + left.shape)
        right = right.reshape((1,) * (left.dim() - right.dim()) + right.shape)

    if request.mode == "none":
        chunking = Chunking(None, 1, None)
    else:
        axis = None if request.mode is None else AXIS_OF_MODE[request.mode]
        chunking = Chunking(axis, request.factor or 1, request.budget)
    if (
        a.dtype == b.dtype == precision.multiply == precision.result
        and (bias is None or bias.dtype == a.dtype)
        and chunk_counts(left, right, chunking, precision) == [1, 1, 1]
    ):
        return None

    output = product(left, right, bias, chunking, precision)
    if right.dim() == 2:
        return output.view(a.shape[:-1] + b.shape[1:])
    return output.squeeze(-2) if a.dim() == 1 else output


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """`torch.matmul`, in the chunks and the precision that the options ask for.

    While any built-in option is set, the operands may differ in type. With none set, this is
    `torch.matmul` itself.
    """
    request = read_request(input.device)
    if not request.is_empty() and _is_dense(input) and _is_dense(other):
        output = _obey(input, other, None, request)
        if output is not None:
            return output
    return torch.matmul(input, other)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, in the chunks and the precision that the options ask for.

    While any built-in option is set, `weight` may have a lower precision than `input`, such as
    bfloat16 or int8, and is converted a chunk at a time. With none set, this is torch's own.
    """
    request = read_request(input.device)
    if not request.is_empty() and _is_dense(input) and _is_dense(weight) and weight.dim() <= 2:
        fused = bias is None or (weight.dim() == 2 and bias.shape == weight.shape[:1])
        output = _obey(input, weight.t(), bias if fused else None, request)
        if output is not None:
            return output if fused or bias is None else output.add_(bias)
    return functional.linear(input, weight, bias)
