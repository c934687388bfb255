"""torch's own chunked `linear_cross_entropy`, made to allow a second backward at no cost."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def has_native_loss() -> bool:
    return hasattr(functional, "linear_cross_entropy")


def _graph(loss: Callable[..., Tensor], inputs: Any, needs: Any) -> tuple[Tensor, list[Tensor]]:
    """The loss on a graph of its own, and that graph's leaves."""
    copies: list[Any] = [x if x is None else x.detach() for x in inputs]
    leaves = [x.requires_grad_() for x, needed in zip(copies, needs, strict=True) if needed]
    with torch.enable_grad():
        return loss(*copies), leaves


class _Repeatable(torch.autograd.Function):
    """torch's backward uses up the gradients that its forward left, so a second one starts over.

    torch's own remedy, `allow_retain_graph`, costs every call one more gradient of the weight.
    """

    @staticmethod
    def forward(ctx: Any, loss: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.loss, ctx.unused = loss, _graph(loss, inputs, ctx.needs_input_grad[1:])
        value: Tensor = ctx.unused[0].detach().clone()
        return value

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad
        value, leaves = ctx.unused or _graph(ctx.loss, ctx.saved_tensors, needs[1:])
        ctx.unused = None
        gradients = iter(torch.autograd.grad(value, leaves, grad))
        return tuple(next(gradients) if needed else None for needed in needs)


def native_loss(
    input: Tensor,
    head: Tensor,
    bias: Tensor | None,
    target: Tensor,
    rows: int,
    summed: bool,
    **keywords: Any,
) -> Tensor:
    """Each token's loss, or their sum, from `rows` rows of logits at a time."""
    compiling = torch.compiler.is_compiling()  # There torch insists on `allow_retain_graph`.
    options = torch.nn.LinearCrossEntropyOptions(
        batch_chunk_size=rows, allow_retain_graph=compiling
    )
    keywords |= {"options": options, "reduction": "sum" if summed else "none"}

    def loss(input: Tensor, head: Tensor, bias: Tensor | None, target: Tensor) -> Tensor:
        return functional.linear_cross_entropy(input, head, target, linear_bias=bias, **keywords)

    if compiling or not summed or not torch.is_grad_enabled():
        return loss(input, head, bias, target)
    total: Tensor = _Repeatable.apply(loss, input, head, bias, target)  # type: ignore[no-untyped-call]
    return total
