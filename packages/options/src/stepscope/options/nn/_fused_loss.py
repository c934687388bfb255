"""A linear layer's summed cross-entropy, with its gradients worked out in the same pass.

Recomputing the logits in backward costs one more product, and autograd holds two gradients of the
weight while it adds the chunks'. torch's own chunked loss avoids both too, but allows no function
between the product and the loss, ignores autocast, and rounds otherwise than `cross_entropy`.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from stepscope.options.nn._plan import COLUMNS, DEPTH, WEIGHT_PIECES, Chunking, split_evenly
from stepscope.options.nn._precision import Precision, without_autocast
from stepscope.options.nn._product import product

Function = Callable[[Tensor], Tensor]


class FusedLoss(NamedTuple):
    """How to compute the loss. `precision.result` is the type of the logits.

    `with_autograd` gives the same loss from the same arguments, and serves second derivatives.
    """

    functions: list[Function]
    class_weight: Tensor | None
    ignore_index: int
    chunks: int
    precision: Precision
    with_autograd: Callable[..., Tensor]

    def __call__(self, input: Tensor, head: Tensor, bias: Tensor | None, target: Tensor) -> Tensor:
        loss: Tensor = _Fused.apply(self, input, head, bias, target)  # type: ignore[no-untyped-call]
        return loss


def _loss_and_gradient(log_probabilities: Tensor, target: Tensor, how: FusedLoss) -> Tensor:
    """Returns the summed loss, and leaves its gradient for the logits in `log_probabilities`."""
    weight = None if how.class_weight is None else how.class_weight.to(log_probabilities.dtype)
    loss = functional.nll_loss(
        log_probabilities, target, weight, ignore_index=how.ignore_index, reduction="sum"
    )
    counted = (target != how.ignore_index).unsqueeze(1)
    labels = target.unsqueeze(1) * counted
    shares = (counted if weight is None else weight[labels] * counted).to(log_probabilities.dtype)
    log_probabilities.exp_().mul_(shares).scatter_add_(1, labels, -shares)
    return loss


def _through_functions(logits: Tensor, target: Tensor, how: FusedLoss) -> tuple[Tensor, Tensor]:
    """The summed loss of one chunk, and its gradient for `logits`."""
    if not how.functions:
        gradient = logits.log_softmax(1)
        return _loss_and_gradient(gradient, target, how), gradient
    # These hooks keep a checkpoint around the model from taking this graph's saved tensors.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x):
        values = logits.requires_grad_()
        for function in how.functions:
            values = function(values)
    gradient = values.log_softmax(1, dtype=logits.dtype)
    loss = _loss_and_gradient(gradient, target, how)
    return loss, torch.autograd.grad(values, logits, gradient.to(values.dtype))[0]


def _add_product(total: Tensor, left: Tensor, right: Tensor, multiply: torch.dtype) -> None:
    """`total += left @ right`, with no temporary as large as `total`."""
    left, right = left.to(multiply), right.to(multiply)
    if total.dtype == multiply:
        total.addmm_(left, right)
        return
    for rows, part in zip(total.chunk(WEIGHT_PIECES), left.chunk(WEIGHT_PIECES), strict=True):
        rows.add_(part @ right)


def _sweep(
    how: FusedLoss,
    needs: list[bool],
    input: Tensor,
    head: Tensor,
    bias: Tensor | None,
    target: Tensor,
) -> tuple[Tensor, list[Tensor | None]]:
    """The loss, and its gradients for those of `input`, `head` and `bias` that `needs` marks."""
    precision = how.precision
    pieces = 1 if head.dtype == precision.multiply else WEIGHT_PIECES
    losses, of_input = [], []
    of_head = head.new_zeros(head.shape, dtype=precision.total) if needs[1] else None
    of_bias = head.new_zeros(len(head), dtype=precision.result) if needs[2] else None
    chunks = zip(split_evenly(input, how.chunks), split_evenly(target, how.chunks), strict=True)
    with without_autocast(input.device):
        for rows, labels in chunks:
            logits = product(rows, head.t(), bias, Chunking(COLUMNS, pieces, None), precision)
            loss, gradient = _through_functions(logits, labels, how)
            del logits
            losses.append(loss)
            if needs[0]:
                chunking = Chunking(DEPTH, pieces, None)
                of_input.append(product(gradient, head, None, chunking, precision))
            if of_head is not None:
                _add_product(of_head, gradient.t(), rows, precision.multiply)
            if of_bias is not None:
                of_bias += gradient.sum(0)
            del gradient
    return torch.stack(losses).sum(), [torch.cat(of_input) if needs[0] else None, of_head, of_bias]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: FusedLoss, *inputs: Any) -> Tensor:
        ctx.save_for_backward(*inputs)
        ctx.how = how
        loss, ctx.gradients = _sweep(how, ctx.needs_input_grad[1:], *inputs)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():  # The caller asked for `create_graph`.
            # Views, or a tied weight would also get the gradient that reaches it through `input`.
            inputs = [each if each is None else each[...] for each in ctx.saved_tensors]
            wanted: list[Any] = list(itertools.compress(inputs, needs))
            loss = ctx.how.with_autograd(*inputs)
            found = iter(torch.autograd.grad(loss, wanted, grad, create_graph=True))
            return None, *[next(found) if needed else None for needed in needs]
        # The gradients are scaled in place and given away, so a second backward starts over.
        gradients = ctx.gradients or _sweep(ctx.how, needs, *ctx.saved_tensors)[1]
        ctx.gradients = None
        return None, *[each if each is None else each.mul_(grad) for each in gradients], None
