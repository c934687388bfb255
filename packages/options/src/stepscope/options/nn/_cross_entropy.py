"""A classifier's last layer and its loss, a few rows of logits at a time."""

from typing import NamedTuple

import torch
import torch.utils.checkpoint
from torch import Tensor
from torch.nn import functional

from stepscope.options.nn._native_loss import has_native_loss, native_loss
from stepscope.options.nn._plan import COLUMNS, WEIGHT_PIECES, Chunking, split_evenly, token_chunks
from stepscope.options.nn._precision import (
    Precision,
    choose_precision,
    is_autocasting,
    without_autocast,
)
from stepscope.options.nn._product import product
from stepscope.options.nn._request import read_request

# Recomputation holds the logits, their log-softmax, and a gradient for each.
_COPIES_OF_LOGITS = 4


class _Criterion(NamedTuple):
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
    criterion: _Criterion,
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


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _token_losses(
    input: Tensor,
    target: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    criterion: _Criterion,
    precision: Precision,
) -> Tensor:
    weight, ignore_index, label_smoothing = criterion
    pieces = 1 if linear_weight.dtype == precision.multiply else WEIGHT_PIECES
    with without_autocast(input.device):
        if input.numel() == 0:
            logits = input.to(precision.result) @ linear_weight.to(precision.result).t()
        else:
            chunking = Chunking(COLUMNS, pieces, None)
            logits = product(input, linear_weight.t(), linear_bias, chunking, precision)
        return functional.cross_entropy(
            logits,
            target,
            None if weight is None else weight.to(logits.dtype),
            ignore_index=ignore_index,
            reduction="none",
            label_smoothing=label_smoothing,
        )


def _mean(total: Tensor, target: Tensor, criterion: _Criterion) -> Tensor:
    """The mean as `cross_entropy` has it: with nothing to count, NaN with gradients of zero."""
    if target.is_floating_point():
        return total / len(target)
    counted, weight = target != criterion.ignore_index, criterion.weight
    shares = counted if weight is None else weight[target * counted] * counted
    divisor = shares.sum(dtype=total.dtype)
    return torch.where(divisor == 0, torch.nan, total / torch.where(divisor == 0, 1, divisor))


def _recomputed_losses(
    input: Tensor,
    head: Tensor,
    bias: Tensor | None,
    target: Tensor,
    criterion: _Criterion,
    precision: Precision,
    count: int,
) -> Tensor:
    """Each token's loss, from `count` checkpointed chunks."""
    wide = _widened(precision.result)
    # Autograd sums the chunks' gradients in the type of the tensor that they belong to.
    if head.requires_grad and torch.is_grad_enabled():
        head = head.to(torch.promote_types(head.dtype, precision.total))
    bias = None if bias is None else bias.to(wide)
    shared = head, bias, criterion, Precision(precision.multiply, precision.total, wide)
    run = torch.utils.checkpoint.checkpoint
    chunks = zip(split_evenly(input, count), split_evenly(target, count), strict=True)
    return torch.cat([run(_token_losses, *chunk, *shared, use_reentrant=False) for chunk in chunks])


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
    request = read_request(input.device)
    criterion = _Criterion(weight, ignore_index, label_smoothing)
    precision = choose_precision(input, linear_weight, request.partialtype)
    wide = _widened(precision.result)
    token_shape = input.shape[:-1]
    tokens, classes = token_shape.numel(), linear_weight.shape[0]
    input = input.reshape(tokens, input.shape[-1])
    soft = target.is_floating_point()
    target = target.reshape(tokens, classes) if soft else target.reshape(tokens).long()
    per_token = classes * wide.itemsize * _COPIES_OF_LOGITS
    count = token_chunks(tokens, per_token, request, usual_size=min(max(tokens // 16, 32), 1024))

    operands = input, linear_weight, linear_bias, target
    if _suits_torchs_own(*operands, criterion, precision):
        rows, summed = (tokens + count - 1) // count, reduction != "none"
        loss = native_loss(*operands, rows, summed, weight=weight, ignore_index=ignore_index)
    else:
        loss = _recomputed_losses(*operands, criterion, precision, count)

    loss = loss.reshape(token_shape) if reduction == "none" else loss.sum(dtype=wide)
    if reduction == "mean":
        loss = _mean(loss, target, criterion)
    return loss if is_autocasting(input.device) else loss.to(precision.result)
