"""`cross_entropy` of deferred logits."""

from typing import Any

import torch
from torch import Tensor

from stepscope.options.nn._cross_entropy import Criterion, loss_of_any_head, loss_of_linear_head
from stepscope.options.nn._fused_loss import Function
from stepscope.options.nn._precision import is_autocasting
from stepscope.options.nn._save_memory.head_call import HeadCall, Step


def chunked_cross_entropy(
    call: HeadCall,
    rows: Tensor,
    steps: tuple[Step, ...],
    dtype: torch.dtype,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor | None:
    """The loss of `call`'s head on `rows`, after `steps`. The other arguments are torch's.

    Returns None for a rare form of the call, or a bad one, which is torch's to judge.
    """
    if (
        rows.dim() != 2
        or target.dtype != torch.int64
        or target.shape != rows.shape[:1]
        or is_autocasting(rows.device) != call.autocast
        or size_average is not None
        or reduce is not None
        or reduction not in ("mean", "sum", "none")
    ):
        return None
    call.check_weights_are_here()
    call.has_loss = True
    head: Any = call.head
    criterion = Criterion(weight, ignore_index, label_smoothing)
    functions: list[Function]
    if call.is_linear:
        # Each chunk's logits are contiguous and at least float32 already.
        functions = [step.run for step in steps if step.method not in ("float", "contiguous")]
        # Ours rounds as the model's own loss does. torch's is one opaque operation to the compiler.
        torchs_own = torch.compiler.is_compiling() and rows.dtype == torch.float32
        operands = rows, head.weight, head.bias
        loss = loss_of_linear_head(*operands, functions, target, criterion, reduction, torchs_own)
    else:
        functions = [call.forward, *[step.run for step in steps]]
        loss = loss_of_any_head(
            rows, functions, call.sample.shape[-1], target, criterion, reduction
        )
    return loss if call.autocast else loss.to(dtype)
