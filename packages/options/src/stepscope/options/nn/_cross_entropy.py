"""A classifier's last layer and its loss, a few rows of logits at a time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from stepscope.options.nn._checkpoint import checkpoint
from stepscope.options.nn._fused_loss import Function, FusedLoss
from stepscope.options.nn._native_loss import has_native_loss, native_loss
from stepscope.options.nn._plan import COLUMNS, WEIGHT_PIECES, Chunking, split_evenly, token_chunks
from stepscope.options.nn._precision import (
    Precision,
    choose_precision,
    is_autocasting,
    without_autocast,
)
from stepscope.options.nn._product import product
from stepscope.options.nn._request import Request, read_request

# Recomputation holds the logits, their log-softmax, and a gradient for each.
_COPIES_OF_LOGITS = 4
# A function between the product and the loss, such as soft-capping, keeps about two more.
_COPIES_WITH_A_FUNCTION = 6


class Criterion(NamedTuple):
    """The arguments of `cross_entropy` that say how much each label counts."""

    weight: Tensor | None
    ignore_index: int
    label_smoothing: float


def _check(
    input: Tensor, linear_weight: Tensor, bias: Tensor | None, target: Tensor, reduction: str
) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if linear_weight.dim() != 2 or input.shape[-1:] != linear_weight.shape[1:]:
        raise ValueError(
            "input must be (..., features) and linear_weight (classes, features), "
            f"not {tuple(input.shape)} and {tuple(linear_weight.shape)}"
        )
    if bias is not None and bias.shape != linear_weight.shape[:1]:
        raise ValueError(
            f"linear_bias must have shape {tuple(linear_weight.shape[:1])}, not {tuple(bias.shape)}"
        )
    classes = linear_weight.shape[:1] if target.is_floating_point() else ()
    if target.shape != (wanted := (*input.shape[:-1], *classes)):
        kind = "probabilities" if classes else "class indices"
        raise ValueError(f"target, as {kind}, must have shape {wanted}, not {tuple(target.shape)}")


def _suits_torchs_own(
    input: Tensor,
    head: Tensor,
    bias: Tensor | None,
    target: Tensor,
    criterion: Criterion,
    precision: Precision,
) -> bool:
    if not has_native_loss() or len(input) == 0:
        return False
    if target.is_floating_point() or criterion.label_smoothing:
        return False  # It would hold the full logits.
    if input.dtype == torch.float16:
        return False  # It works gradients out before any loss scale is known, so they underflow.
    # It has one way with types, and ignores autocast.
    return (
        not is_autocasting(input.device)
        and all(
            each is None or each.dtype == input.dtype for each in (head, bias, criterion.weight)
        )
        and precision.multiply == precision.result
        and precision.total == _widened(precision.result)
    )


def _suits_the_fused_loss(
    operands: tuple[Tensor | None, ...], target: Tensor, criterion: Criterion, precision: Precision
) -> bool:
    return (
        torch.is_grad_enabled()
        and any(each is not None and each.requires_grad for each in operands)
        and all(each is None or each.numel() > 0 for each in operands)
        and not torch.compiler.is_compiling()
        and not (target.is_floating_point() or criterion.label_smoothing)
        and precision.multiply != torch.float16  # Without the loss scale, gradients underflow.
    )


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _linear_logits(head: Tensor, bias: Tensor | None, precision: Precision) -> Function:
    """The function from a chunk of tokens to its logits, in at least float32."""
    wide = _widened(precision.result)
    # Autograd sums the chunks' gradients in the type of the tensor that they belong to.
    if head.requires_grad and torch.is_grad_enabled():
        head = head.to(torch.promote_types(head.dtype, precision.total))
    bias = None if bias is None else bias.to(wide)
    chunking = Chunking(COLUMNS, 1 if head.dtype == precision.multiply else WEIGHT_PIECES, None)
    precision = Precision(precision.multiply, precision.total, wide)

    def logits(input: Tensor) -> Tensor:
        with without_autocast(input.device):
            if input.numel() == 0:
                return input.to(wide) @ head.to(wide).t()
            return product(input, head.t(), bias, chunking, precision)

    return logits


def _chunk_count(tokens: int, bytes_per_token: int, request: Request, least: int = 0) -> int:
    usual_size = min(max(tokens // 16, 32, least), 1024)
    return token_chunks(tokens, bytes_per_token, request, usual_size)


def _mean(total: Tensor, target: Tensor, criterion: Criterion) -> Tensor:
    """The mean as `cross_entropy` has it: with nothing to count, NaN with gradients of zero."""
    if target.is_floating_point():
        return total / len(target)
    counted, weight = target != criterion.ignore_index, criterion.weight
    shares = counted if weight is None else weight[target * counted] * counted
    divisor = shares.sum(dtype=total.dtype)
    return torch.where(divisor == 0, torch.nan, total / torch.where(divisor == 0, 1, divisor))


def _reduce(losses: Tensor, target: Tensor, criterion: Criterion, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    total = losses.sum(dtype=_widened(losses.dtype))
    return _mean(total, target, criterion) if reduction == "mean" else total


def _recomputed_losses(
    functions: list[Function], input: Tensor, target: Tensor, criterion: Criterion, count: int
) -> Tensor:
    """Each token's loss, from `count` checkpointed chunks. `functions` in turn give the logits."""
    weight, ignore_index, label_smoothing = criterion

    def losses(values: Tensor, target: Tensor) -> Tensor:
        for function in functions:
            values = function(values)
        wide = _widened(values.dtype)
        return functional.cross_entropy(
            values.to(wide),
            target,
            None if weight is None else weight.to(wide),
            ignore_index=ignore_index,
            reduction="none",
            label_smoothing=label_smoothing,
        )

    chunks = zip(split_evenly(input, count), split_evenly(target, count), strict=True)
    return torch.cat([checkpoint(losses, *chunk) for chunk in chunks])


def loss_of_any_head(
    input: Tensor,
    functions: list[Function],
    classes: int,
    target: Tensor,
    criterion: Criterion,
    reduction: str,
) -> Tensor:
    """The loss of the logits that token-wise `functions` make of `input`, (tokens, features)."""
    per_token = classes * _widened(input.dtype).itemsize * _COPIES_WITH_A_FUNCTION
    count = _chunk_count(len(input), per_token, read_request(input.device))
    losses = _recomputed_losses(functions, input, target, criterion, count)
    return _reduce(losses, target, criterion, reduction)


def loss_of_linear_head(
    input: Tensor,
    head: Tensor,
    bias: Tensor | None,
    functions: list[Function],
    target: Tensor,
    criterion: Criterion,
    reduction: str,
    prefer_torchs_own: bool,
) -> Tensor:
    """The loss of a linear layer's output on (tokens, features), after token-wise `functions`."""
    request = read_request(input.device)
    precision = choose_precision(input, head, request.partialtype)
    wide, summed = _widened(precision.result), reduction != "none"
    copies = _COPIES_WITH_A_FUNCTION if functions else _COPIES_OF_LOGITS
    # Each chunk rewrites the head's whole gradient, so fewer are faster. With this many rows, the
    # fused loss's two copies of the logits take half as much memory as that gradient.
    trains = head.requires_grad and torch.is_grad_enabled()
    least = head.shape[1] // 4 if trains and not (functions or prefer_torchs_own) else 0
    count = _chunk_count(len(input), len(head) * wide.itemsize * copies, request, least)
    weight, ignore_index, _ = criterion

    def recomputed(input: Tensor, head: Tensor, bias: Tensor | None, target: Tensor) -> Tensor:
        to_logits = [_linear_logits(head, bias, precision), *functions]
        losses = _recomputed_losses(to_logits, input, target, criterion, count)
        return losses.sum() if summed else losses

    if (
        prefer_torchs_own
        and not functions
        and _suits_torchs_own(input, head, bias, target, criterion, precision)
    ):
        rows = (len(input) + count - 1) // count
        losses = native_loss(
            input, head, bias, target, rows, summed, weight=weight, ignore_index=ignore_index
        )
    elif summed and _suits_the_fused_loss((input, head, bias), target, criterion, precision):
        types = precision._replace(result=wide)
        fused = FusedLoss(functions, weight, ignore_index, count, types, recomputed)
        losses = fused(input, head, bias, target)
    else:
        losses = recomputed(input, head, bias, target)
    return _reduce(losses, target, criterion, reduction)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`cross_entropy(linear(input, linear_weight, linear_bias), target)`, without the full logits.

    `input` is (..., features). `target` holds class indices (...), or probabilities
    (..., classes). `weight` weighs the classes, as in torch. Tokens are cut into chunks even with
    no options set; only `serial_mode="none"` or a factor of 1 makes it one. There is no second
    derivative.
    """
    _check(input, linear_weight, linear_bias, target, reduction)
    criterion = Criterion(weight, ignore_index, label_smoothing)
    token_shape = input.shape[:-1]
    tokens, classes = token_shape.numel(), linear_weight.shape[0]
    input = input.reshape(tokens, input.shape[-1])
    soft = target.is_floating_point()
    target = target.reshape(tokens, classes) if soft else target.reshape(tokens).long()
    loss = loss_of_linear_head(
        input, linear_weight, linear_bias, [], target, criterion, reduction, prefer_torchs_own=True
    )
    if reduction == "none":
        loss = loss.reshape(token_shape)
    if is_autocasting(input.device):
        return loss
    return loss.to(choose_precision(input, linear_weight, None).result)
